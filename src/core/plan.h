/* A checked job with every default filled in: all that the kernels are told. It knows no vector
 * type and no compute type, so checks, chunks and reductions exist once. */
#ifndef LOSS_PLAN_H
#define LOSS_PLAN_H

#include "catalogue/catalogue.h"
#include "core/view.h"

#define MOST_OPERANDS 17

/* A family numbers its arrays, and a set of them has a bit for each. */
#define ROLE_BIT(role) (1U << (role))

/* Removes the lowest role from a set of them, and returns it. */
static inline int take_role(unsigned *roles)
{
    const int lowest = __builtin_ctz(*roles);
    *roles &= *roles - 1;
    return lowest;
}

typedef struct lent_threads {
    loss_parallel_for parallel_for; /* NULL: the calling thread alone */
    void *context;
} lent_threads;

/* The caller's arrays, as matrices of rows by classes. */
typedef struct batch {
    size_t rows, classes, inner;
    size_t first_class, vocabulary; /* 0 and `classes`, but for a shard */
    unsigned roles;                 /* the arrays that are present */
    unsigned outputs;               /* those that would be written */
    unsigned in_place;              /* the outputs that overwrite an input */
    int leader;                     /* the array whose layout the walk follows */
    bool checks_first;              /* before any write, since a failure must change no input */
    bool streams;                   /* the outputs are too large for the cache */
    view array[MOST_OPERANDS];
} batch;

typedef struct reduction {
    loss_reduction kind;
    bool wants_sum, wants_total_weight;
    bool finds_divisor; /* and so weights must not be negative */
    bool ignores;
    int64_t ignore_label;
    /* The kernels see weights times 2^shift, which keeps them in the arithmetic's range. The sum,
     * the total weight and the divisor have that factor too. */
    int shift;
    double divisor;      /* 1 for a sum; set by the survey if finds_divisor */
    double total_weight; /* set by the survey if finds_divisor or wants_total_weight */
} reduction;

typedef struct parameters {
#define NUMBER(name, ...) double name;
#include "catalogue/options.def"
    double inverse_temperature;
    double least_probability; /* exp(log_floor), or 0 */
    double parameter;         /* level or pos_weight, whichever the loss takes */
    bool log_target;
} parameters;

typedef struct plan {
    const loss_entry *loss;
    uint64_t options; /* the TAKES bits of those that are set */
    const struct job_description *description;
    const struct family *family;
    const struct kernels *kernels;
    lent_threads threads;
    batch batch;
    reduction reduction;
    parameters parameters;
    uint8_t range[MOST_OPERANDS];    /* of each input */
    unsigned unchecked;              /* the inputs whose range has yet to be checked */
    const struct shard_state *shard; /* NULL unless the classes are a shard of a vocabulary */
    const void *job; /* of this version, with its defaults; for the fields that only it has */
    void *state;     /* the family's own */
} plan;

static inline bool plan_has(const plan *p, int role) { return p->batch.roles & ROLE_BIT(role); }
static inline bool has_row_terms(const plan *p) { return p->loss->traits & IS(per_row); }
static inline const view *leading_view(const plan *p) { return &p->batch.array[p->batch.leader]; }

/* The multiplier that turns a sum into the reduced value. */
static inline double plan_reciprocal(const plan *p)
{
    return p->reduction.divisor == 0 ? 0 : 1 / p->reduction.divisor;
}

/* Gives a plan an array, or another in its place. */
static inline void plan_set(plan *p, int role, view v)
{
    p->batch.array[role] = v;
    p->batch.roles |= ROLE_BIT(role);
}

#endif
