/* What libloss is timed against. textbook.c and limits.c are compiled per vector width and type. */
#ifndef BENCH_BASELINES_H
#define BENCH_BASELINES_H

#include "catalogue/catalogue.h"

#ifdef BITS
#if BITS == 32
typedef float real;
#else
typedef double real;
#endif
#endif

/* A contiguous row-major batch, with a target or labels. */
typedef struct batch {
    size_t rows, classes;
    const void *prediction, *target;
    const int64_t *label;
    void *gradient;
    void *scratch; /* room for one row */
} batch;

typedef struct sleef_calls {
    size_t exp, exp2, log;
} sleef_calls;

/* The usual targets are labels or 0 and 1, where a loss takes those, and an activation has none.
 * The others are soft, or an activation's upstream gradient. */
typedef enum targets { USUAL_TARGETS, OTHER_TARGETS, TARGET_KINDS } targets;

/* Writes the gradient of the mean loss, with default parameters, and returns that mean. An
 * activation writes its output there instead, and its backward form reads `target` as upstream. */
typedef struct textbook_loop {
    double (*run)(const batch *b); /* NULL if the loss has none */
    sleef_calls calls; /* the fewest that an element needs, if only the total is wanted */
} textbook_loop;

typedef struct baselines {
    const char *isa;
    size_t real_size;
    const textbook_loop (*textbook)[TARGET_KINDS]; /* by loss_id */

    void (*stream)(const batch *b); /* reads the inputs and writes the gradient */
    double (*read)(const void *reals, size_t count);
    double (*sleef)(sleef_calls elements); /* each function on so many elements, in L1 */
    double (*multiply_add)(size_t count);  /* in registers */
} baselines;

#endif
