/* Random linear models, laid out in memory and judged by the MPFR reference.
 *
 * Features and parameters are small multiples of a power of 2, so that scores are exact in any
 * order of summation, and the accuracy contract applies to them as they are. */
#ifndef TESTS_LINEAR_MODEL_H
#define TESTS_LINEAR_MODEL_H

#include "harness/suite.h"

/* The arrays that a linear job adds to a loss's: inputs, then outputs. */
typedef enum part {
    X,
    WEIGHT,
    BIAS,
    OFFSET,
    WEIGHT_DIRECTION,
    BIAS_DIRECTION,
    WEIGHT_GRADIENT,
    BIAS_GRADIENT,
    X_GRADIENT,
    WEIGHT_PRODUCT,
    BIAS_PRODUCT,
    WEIGHT_DIAGONAL,
    BIAS_DIAGONAL,
    FULL_HESSIAN,
    PARTS
} part;

#define SECOND_ORDER (BIT(WEIGHT_DIAGONAL) | BIT(BIAS_DIAGONAL) | BIT(FULL_HESSIAN))

typedef enum sparse_format { CSR, CSC, COO, CSR_AND_CSC } sparse_format;

typedef struct recipe {
    const objective *loss;
    loss_type type;
    size_t rows, features, outputs;
    feature_set options; /* the problem's features */
    unsigned absent;     /* BIT() of each part that is left out */
    arrangement arrangement[PARTS];
    loss_type indices; /* if set, X is sparse */
    bool accumulates, uses_gemm;
    bool spoils_idle_rows; /* the rows of weight 0 have NaN and infinite features */
    double l2;
    uint64_t seed;
    sparse_format format;
    loss_type x_type;      /* if it is not `type`, and no wider */
    bool centers;          /* a dense X is stored with an offset for each feature */
    bool second_order;     /* otherwise, the parts of SECOND_ORDER are absent */
    bool reuses_curvature; /* products come from a second call */
    bool keeps_scores;
} recipe;

typedef struct matrix {
    size_t rows, columns;
    double *values; /* row-major; for an output, those before the call */
    grid grid;
} matrix;

/* Its values are 0, and it has no memory until it is placed. */
matrix matrix_new(size_t rows, size_t columns);
void matrix_place(matrix *a, loss_type type, arrangement how);
void matrix_free(matrix *a);
double matrix_load(const matrix *a, size_t row, size_t column);

typedef struct compression {
    sparse_format format;
    loss_type indices, row_type; /* the latter if it differs */
    bool by_column;              /* is the order of COO */
    bool repeats;                /* every other entry is given as two halves */
} compression;

/* Gives a job a placed matrix as its sparse X, in arrays for the caller to free. Indices descend
 * within a line, and bools have no values. */
void compress(const matrix *x, compression how, void *arrays[4], loss_linear_job *job);

/* These count their calls in a size_t. The GEMM is as strict about its arguments as a BLAS, and the
 * loop runs its tasks backwards. */
int strict_gemm(void *calls, const loss_gemm_job *g);
void count_loops(void *calls, size_t count, loss_task task, void *context);

typedef struct linear_model {
    recipe recipe;
    problem problem;
    call *call; /* the loss's own arrays, and the options */
    matrix part[PARTS], scores;
    void *sparse[8];
    double *center;
    loss_linear_job job;
    size_t gemm_calls;
} linear_model;

linear_model *model_new(const recipe *given);
void model_free(linear_model *m);
loss_status model_run(linear_model *m);
bool models_have_same_bits(const linear_model *a, const linear_model *b);
/* Aborts the test unless every output of a model that has run is within the contract. */
void model_judge(linear_model *m);
/* Likewise, unless every derivative is as it was before the call. */
void require_nothing_added(const linear_model *m);
void verify_model(recipe r);

#endif
