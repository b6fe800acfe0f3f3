/* What libloss is timed against. textbook.c and limits.c are compiled per vector width and type. */
#ifndef BENCH_BASELINES_H
#define BENCH_BASELINES_H

#include <stddef.h>
#include <stdint.h>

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

/* Writes the gradient of the mean loss, with default parameters, and returns that mean. An
 * activation writes its output there instead, and its backward form reads `target` as upstream. */
typedef struct textbook_loop {
    const char *name;
    double (*run)(const batch *b);
} textbook_loop;

typedef struct sleef_calls {
    size_t exp, exp2, log, log1p;
} sleef_calls;

typedef struct baselines {
    const char *isa;
    size_t real_size;
    const textbook_loop *textbook; /* ends with a null name */

    void (*stream)(const batch *b); /* reads the inputs and writes the gradient */
    double (*read)(const void *reals, size_t count);
    double (*sleef)(sleef_calls elements); /* each function on so many elements, in L1 */
    double (*multiply_add)(size_t count);  /* in registers */
} baselines;

#endif
