/* A checked job with every default filled in: all that the kernels are told. It knows no vector
 * type and no compute type, so checks, chunks and reductions exist once. */
#ifndef LOSS_PLAN_H
#define LOSS_PLAN_H

#include <float.h>

#include "loss.h"
#include "view.h"

/* What an array is for. Inputs come first. */
typedef enum role {
    PREDICTION,
    TARGET,
    PARAMETER, /* pos_weights or levels */
    DIRECTION,
    SAMPLE_WEIGHT,
    CLASS_WEIGHT,
    LABEL,
    GRADIENT,
    HESSIAN,
    TERMS,
    LOG_SUM_EXP,
    ARG_MAX,
    ROLES
} role;

#define ROLE_BIT(role) (1U << (role))
#define INPUT_ROLES (ROLE_BIT(GRADIENT) - 1)

/* Removes the lowest role from a set of them, and returns it. */
static inline role take_role(unsigned *roles)
{
    const role lowest = (role)__builtin_ctz(*roles);
    *roles &= *roles - 1;
    return lowest;
}

/* The values that an input may hold, besides NaN. */
typedef enum range { ANY, UNIT, NONNEGATIVE, POSITIVE, FINITE_NONNEGATIVE } range;

/* The ends of a range other than ANY, in a compute type. */
static inline double range_low(range r, int type)
{
    return r != POSITIVE ? 0 : type == LOSS_FLOAT32 ? FLT_MIN : DBL_MIN;
}

static inline double range_high(range r, int type)
{
    return r == UNIT                 ? 1
           : r != FINITE_NONNEGATIVE ? INFINITY
           : type == LOSS_FLOAT32    ? FLT_MAX
                                     : DBL_MAX;
}

/* How a batch is walked: flat, by each row's label, or a row at a time by one of the programs in
 * kernels/rows/. */
typedef enum program {
    BY_ELEMENTS,
    BY_LABELS,
    SEPARABLE_ROWS,
    SOFTMAX_COMPOSED,
    SOFTMAX_CROSS_ENTROPY,
    SOFTMAX_KL,
    SOFTMAX_FORWARD,
    SOFTMAX_BACKWARD,
    LOG_SOFTMAX_FORWARD,
    WEIGH_TARGETS /* the survey's: each row's weight in the divisor, given class weights */
} program;

/* A formula's place in the kernel table. No function has the number 0, which serves the sigmoid. */
#define FORMULA_INDEX(function, activation) (2 * (function) + (activation))
enum { SIGMOID_FORWARD, SIGMOID_BACKWARD };

typedef struct parameters {
    double smoothing;
    double log_floor, denominator_floor; /* 0: the compute type's smallest normal number decides */
    double least_probability;            /* exp(log_floor), or 0 */
    double softcap, inverse_temperature, z_loss;
    double parameter; /* the quantile's level or pos_weight, where there is no PARAMETER array */
    double delta, power, gamma;
    double alpha; /* negative: none */
    bool log_target;
} parameters;

typedef struct plan {
    const struct kernels *kernels;
    loss_parallel_for parallel_for;
    void *parallel_context;

    size_t rows, classes;
    size_t inner;      /* rows in a slab */
    unsigned roles;    /* the arrays that are present */
    unsigned in_place; /* the outputs that overwrite an input */
    view array[ROLES];

    program program;
    int formula;
    bool is_activation; /* by itself, with its own names for the arrays */
    bool term_per_row;
    bool masks_classes; /* whether a prediction of -inf is a masked class */
    range range[PARAMETER + 1];
    unsigned unchecked; /* the roles whose range the survey or the tiles have yet to check */
    parameters parameters;
    bool ignores;
    int64_t ignore_label;

    loss_reduction reduction;
    bool wants_sum, wants_total_weight;
    bool finds_divisor;  /* and so weights must not be negative */
    bool checks_first;   /* before any write, since a failure must leave the outputs alone */
    double divisor;      /* 1 for a sum; set by the survey if finds_divisor */
    bool streams;        /* the outputs are too large for the cache */
    double total_weight; /* set by the survey if finds_divisor or wants_total_weight */
    double gradient_scale;

    /* Without shards, first_class is 0 and the vocabulary is `classes`. */
    size_t first_class, vocabulary;
    double *scanned;        /* where a shard's scan leaves its statistics */
    const double *gathered; /* all shards' statistics, to finish from */
    size_t shards;
    bool scans_best_class;
} plan;

/* The multiplier that turns a sum into the reduced value. */
static inline double plan_reciprocal(const plan *p) { return p->divisor == 0 ? 0 : 1 / p->divisor; }

static inline bool plan_has(const plan *p, role r) { return p->roles & ROLE_BIT(r); }

/* Whether class weights enter a mean's divisor. */
static inline bool plan_divides_by_class_weights(const plan *p)
{
    return plan_has(p, CLASS_WEIGHT) && (p->term_per_row || p->reduction != LOSS_BATCH_MEAN);
}

static inline bool plan_weighs_elements(const plan *p)
{
    return plan_has(p, SAMPLE_WEIGHT) && p->array[SAMPLE_WEIGHT].class_stride != 0;
}

/* A row's mergeable softmax statistics, in the order in which shards exchange them. With m the
 * maximum, w the class weights and V the vocabulary: */
typedef enum statistic {
    MAXIMUM,
    REST,        /* sum of exp(z - m), less one maximal class's 1, which would swallow the rest */
    TARGET_MASS, /* sum of w t */
    TARGET_DISTANCE,  /* sum of w t (m - z) */
    UNIFORM_MASS,     /* sum of w over the unmasked classes */
    UNIFORM_DISTANCE, /* sum of w (m - z) / V over them */
    UNMASKED,         /* their number */
    TARGET_SUM,       /* sum of t */
    BEST_CLASS,       /* -1 if it was not asked for */
    /* What was scanned, for the finish to check. */
    SHARD_START,
    SHARD_END,
    SHARD_OPTIONS
} statistic;

_Static_assert(SHARD_OPTIONS + 1 == LOSS_SHARD_STATISTICS, "shards exchange every statistic");

static inline const double *gathered_record(const plan *p, size_t shard, size_t row)
{
    return p->gathered + (shard * p->rows + row) * LOSS_SHARD_STATISTICS;
}

#endif
