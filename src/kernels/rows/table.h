/* The kernels that take whole rows. */
#ifndef LOSS_KERNELS_ROWS_TABLE_H
#define LOSS_KERNELS_ROWS_TABLE_H

#include "core/kernels.h"
#include "core/roles.h"

typedef struct rows_kernels {
    /* These sum the weighted terms, and write the plan's outputs. */
    kernel *program[LOSS_COUNT]; /* for each PROGRAM of the catalogue */
    kernel *labelled;            /* a FORMULA that sees only the labelled class */
    kernel *separable;           /* a FORMULA where rows still matter */

    /* These sum the rows' weights in a mean, and write nothing. */
    kernel *survey_labels; /* which it checks, and the prediction if surveys_predictions */
    kernel *survey_targets;
} rows_kernels;

static inline bool sees_only_labels(const plan *p)
{
    return p->loss->family != ROWS_FAMILY && plan_has(p, LABEL) && has_row_terms(p) &&
           !smooths_rows(p);
}

/* Whether survey_labels checks the prediction. `labelled` can do so itself, and read it once. */
static inline bool surveys_predictions(const plan *p)
{
    return p->batch.roles & p->unchecked & ROLE_BIT(PREDICTION) &&
           (p->batch.checks_first || !sees_only_labels(p));
}

/* A row's softmax statistics, as shards exchange them. With m the maximum, w the class weights and
 * V the vocabulary: */
typedef struct shard_record {
    double maximum;
    double rest; /* sum of exp(z - m), less one maximal class's 1, which would swallow the rest */
    double target_mass;             /* sum of w t */
    double target_distance;         /* sum of w t (m - z) */
    double uniform_mass;            /* sum of w over the unmasked classes */
    double uniform_distance;        /* sum of w (m - z) / V over them */
    double unmasked;                /* their number */
    double target_sum;              /* sum of t */
    double best_class;              /* -1 if it was not asked for */
    double start, end, fingerprint; /* what was scanned, for the finish to check */
} shard_record;

_Static_assert(sizeof(shard_record) == LOSS_SHARD_STATISTICS * sizeof(double), "a row's block");

/* A shard's scan or its finish. */
typedef struct shard_state {
    shard_record *scanned;
    bool scans_best_class;
    const shard_record *gathered;
    size_t shards;
} shard_state;

static inline const shard_state *shard_of(const plan *p)
{
    static const shard_state none;
    return p->shard ? p->shard : &none;
}

static inline const shard_record *gathered_record(const plan *p, size_t shard, size_t row)
{
    return shard_of(p)->gathered + shard * p->batch.rows + row;
}

#endif
