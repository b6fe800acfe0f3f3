/* The loops of libloss.fitting over coordinates and over rows. kernels/ is compiled for each
 * instruction set, on the library's vector vocabulary. Nothing here knows Python. */
#ifndef LIBLOSS_SOLVERS_H
#define LIBLOSS_SOLVERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A matrix as lines, which are its rows or its columns. No index repeats in a line. */
typedef struct lines {
    size_t count, length;
    const double *values;
    const int64_t *starts;  /* count + 1 of them; NULL if the lines are dense */
    const int32_t *indices; /* likewise */
} lines;

typedef enum solver_status { SOLVED, UNFINISHED, INDEFINITE, NO_MEMORY } solver_status;

/* Minimise g'd + d'Hd / 2 + l1 |start + d|, and leave d in x, which holds zeros at first.
 * Coordinate j is output j % outputs of feature j / outputs. Those from `penalised` on are biases.
 */
typedef struct lasso_problem {
    size_t size, penalised;
    const double *gradient, *start;
    double *x;
    double l1;
    bool positive;

    /* H is a matrix, */
    const double *matrix;
    size_t pitch;

    /* or else X' C X + l2, where X is these columns and one of ones. A row's C is diag(c) or, given
     * a softmax's probabilities, diag(c) - c p'. These, and C's diagonal, are outputs x rows. */
    lines columns;
    size_t outputs;
    const double *curvature, *probability, *diagonal;
    double l2;

    /* It stops when what is left to gain is under `enough`, or that share of what was gained. */
    double enough, share;
    size_t most_passes; /* over H */

    size_t passes; /* the results */
    double gain;   /* the step's, to first order */
} lasso_problem;

/* What a row's loss has as its slope at the score z. */
typedef enum slope_form {
    CLIPPED_LINE, /* (z - knot) / compliance, within [low, high]. A compliance of 0 is a kink */
    SIGMOID,      /* mass sigmoid(z + offset) - target */
    SOFTMAX       /* mass softmax(z + offset) - target, for each output */
} slope_form;

/* Minimise the sum of the rows' losses + l2 |W|^2 / 2, by way of W = -X' slopes / l2. */
typedef struct dual_problem {
    lines rows; /* sparse */
    size_t outputs;
    slope_form form;
    const double *knot, *compliance, *low, *high; /* per row */
    const double *mass;                           /* per row */
    const double *target, *offset;                /* rows x outputs; the offset may be NULL */
    double l2;
    double bias_step; /* what a unit of slope takes from the bias; 0 for no intercept */
    size_t large;     /* columns, each of which was multiplied by its `shrink` */
    const int64_t *large_columns;
    const double *shrink;

    /* These carry on from call to call. The parameters are (features + 1) x outputs. */
    double *parameters, *slopes, *scores, *centres;
    uint64_t seed;

    /* It stops when the squared changes of the slopes in a pass sum to less than `enough`. */
    double enough, change;
    size_t most_passes, passes;
} dual_problem;

typedef solver_status lasso_solver(lasso_problem *p);
typedef solver_status dual_solver(dual_problem *p);

/* Adds X' diag(c) X v to `product`, where X is these sparse rows and a column of ones. Its sums are
 * plain ones, which serve conjugate gradients in a third of the time of loss_linear's. */
void multiply_by_rows(const lines *rows, const double *c, const double *v, double *product);

/* Folds the columns that only one row stores into one column for that row, and drops empty ones.
 * `place` gets each column's new number, or EMPTY or PRIVATE. The new rows go to `values`, `starts`
 * and `indices`. Returns the number of shared columns, after which each row has its own; or else -1
 * if an index repeats in a row. */
enum { EMPTY = -1, PRIVATE = -2 };
int64_t fold_private_columns(const lines *rows, int32_t *place, double *values, int64_t *starts,
                             int32_t *indices);

#endif
