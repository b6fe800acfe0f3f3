/* loss-bench times cells. In a cell, libloss and its rivals take turns on the same data. */
#ifndef BENCH_H
#define BENCH_H

#include "baselines.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum column {
    LIBLOSS,
    STREAM, /* the bytes alone: for a linear model, reading X once */
    TEXTBOOK_LOOP,
    SLEEF_CALLS,
    PLAIN,    /* libloss without the option, or on one thread */
    CALLBACK, /* libloss with OpenBLAS as its GEMM */
    UNFUSED,  /* OpenBLAS products round loss_evaluate */
    PEAK,     /* the multiply-adds alone */
    RELEASE,  /* another build of libloss */
    COLUMNS
} column;

typedef enum group { LOSSES, OPTIONS, LINEAR, GROUPS } group;

typedef struct cell {
    group group;
    char name[64], size[48];
    loss_type type;
    double ns[COLUMNS];    /* per element, or per call of a linear model; 0 if not timed */
    size_t bytes[COLUMNS]; /* that a call with an option moves, or a linear model's scratch */
} cell;

typedef struct contender {
    void (*run)(void *context); /* NULL leaves the column empty */
    void *context;
    double units; /* what the time of a run is divided by */
} contender;

/* main.c */
extern const char *const group_names[GROUPS];
extern double cell_seconds;
/* The entry points of the library that --release names, or NULL. */
extern __typeof__(loss_evaluate) *released_evaluate;
extern __typeof__(loss_activate) *released_activate;
bool selected(const cell *c);
const baselines *baselines_for(loss_type type);
void require(loss_status status);

/* timing.c: fills c->ns with each contender's best time. */
void race(cell *c, const contender contenders[COLUMNS]);

/* report.c */
void report_begin(bool json);
void report(const cell *c);
void report_end(void);

/* data.c */
typedef enum distribution {
    NOTHING,
    NORMAL, /* mean 0, deviation 2 */
    SATURATED,
    DISTANT, /* normal about -100, as GPT-2's logits are */
    MASKED,  /* normal, or one time in four -inf */
    UNIT,    /* uniform in (0, 1) */
    BINARY,
    POSITIVE,
    SIMPLEX, /* each row sums to 1 */
    LOG_SIMPLEX,
    LABELS
} distribution;

const char *type_name(loss_type type);
size_t type_size(loss_type type);

/* Memory that lasts until release_arrays, already paged in. */
void *new_array(size_t count, loss_type type);
void *random_array(size_t rows, size_t classes, loss_type type, distribution d);
void release_arrays(void);

/* Exits unless the largest difference is small against the largest expected value. */
void check_agreement(const cell *c, const char *what, const void *found, const void *expected,
                     size_t count, loss_type type);

/* losses.c, linear.c */
void time_losses(loss_type type);
void time_options(loss_type type);
void time_linear(loss_type type);

#endif
