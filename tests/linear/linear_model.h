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
    PARTS,
    /* These are absent unless the recipe asks for them. */
    SCORES = PARTS,
    TEACHER_X,
    TEACHER_WEIGHT,
    TEACHER_BIAS,
    ALL_PARTS
} part;

#define SQUARED OBJECTIVE(mse)
#define NO_PRODUCTS (BIT(WEIGHT_PRODUCT) | BIT(BIAS_PRODUCT))
#define SECOND_ORDER (BIT(WEIGHT_DIAGONAL) | BIT(BIAS_DIAGONAL) | BIT(FULL_HESSIAN))

typedef enum sparse_format { CSR, CSC, COO, CSR_AND_CSC } sparse_format;

typedef struct recipe {
    const objective *loss;
    loss_type type;
    size_t rows, features, outputs;
    feature_set options; /* the problem's features */
    unsigned absent;     /* BIT() of each part that is left out */
    arrangement arrangement[ALL_PARTS];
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
    /* If set, the model is a language model's head. Its parameters have this type, each gradient
     * has the type of its input, and the data has a PERIOD. */
    loss_type weight_type;
    size_t teacher_features; /* if set, a teacher gives the target */
    bool summarises;         /* each row's log-sum-exp, arg max and entropy are wanted */
} recipe;

/* Any options, layouts and outputs. */
recipe random_recipe(const objective *l, size_t rows, size_t features, size_t outputs,
                     uint64_t seed);

typedef struct compression {
    sparse_format format;
    loss_type indices, row_type; /* the latter if it differs */
    bool by_column;              /* is the order of COO */
    bool repeats;                /* every other entry is given as two halves */
} compression;

/* Gives a job a placed grid as its sparse X. Indices descend within a line, and bools have no
 * values. */
void compress(const grid *x, compression how, loss_linear_job *job);
/* Changes an item of one of those arrays, or of any that is contiguous. */
void set_item(loss_input a, size_t item, double x);

/* A job without a target or outputs. W has the type of X. */
loss_linear_job linear_job_of(loss_function function, size_t rows, size_t features, size_t outputs,
                              loss_input x, const void *weight);

typedef struct linear_model {
    recipe recipe;
    problem problem;
    call *call; /* the loss's own arrays, and the options */
    grid part[ALL_PARTS];
    loss_linear_job job;
    size_t gemm_rows; /* that the GEMM has written */
} linear_model;

/* The model is the first of its allocations, for release_from. */
linear_model *model_new(const recipe *given);
/* Gives it exactly the scratch memory that it asks for, `gap` bytes before a guard page. */
loss_status lend_scratch(linear_model *m, size_t gap);
loss_status model_run(linear_model *m);
bool models_have_same_bits(const linear_model *a, const linear_model *b);

/* Aborts the test unless every output of a model that has run is within the contract. */
void model_judge(linear_model *m);
/* Likewise, unless every derivative is as it was before the call. */
void require_nothing_added(const linear_model *m);
/* Runs and judges a model, and releases it. Returns whether it used the GEMM. */
bool verify_model(recipe r);
/* Runs a job that has the model's scores, and judges its predictions. */
void verify_predictions(const linear_model *m, loss_linear_job job, const loss_options *options);

#endif
