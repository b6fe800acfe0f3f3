/* The arrays of loss_job and loss_activation_job. Dice has some of them too. */
#ifndef LOSS_ROLES_H
#define LOSS_ROLES_H

#include "core/plan.h"

typedef enum role {
    PREDICTION,
    TARGET,
    PARAMETER, /* pos_weights or levels */
    DIRECTION,
    UPSTREAM,
    SAMPLE_WEIGHT,
    CLASS_WEIGHT,
    ENTROPY_FACTOR,
    LABEL,
    ACTIVATION,
    GRADIENT,
    TARGET_GRADIENT,
    HESSIAN,
    TERMS,
    LOG_SUM_EXP,
    BEST_CLASS,
    ROW_ENTROPY,
    ROLES
} role;

_Static_assert(ROLES <= MOST_OPERANDS, "a batch has a view for each role");

/* Those that always have a value per element. */
#define ELEMENT_INPUTS                                                                     \
    (ROLE_BIT(PREDICTION) | ROLE_BIT(TARGET) | ROLE_BIT(PARAMETER) | ROLE_BIT(DIRECTION) | \
     ROLE_BIT(UPSTREAM))
#define ELEMENT_OUTPUTS \
    (ROLE_BIT(ACTIVATION) | ROLE_BIT(GRADIENT) | ROLE_BIT(TARGET_GRADIENT) | ROLE_BIT(HESSIAN))
/* The inputs that an output per element may be, exactly. */
#define OVERWRITABLE (ELEMENT_INPUTS & ~ROLE_BIT(PARAMETER))

/* Whether class weights enter a mean's divisor. */
static inline bool plan_divides_by_class_weights(const plan *p)
{
    return plan_has(p, CLASS_WEIGHT) && (has_row_terms(p) || p->reduction.kind != LOSS_BATCH_MEAN);
}

static inline bool plan_weighs_elements(const plan *p)
{
    return plan_has(p, SAMPLE_WEIGHT) && p->batch.array[SAMPLE_WEIGHT].class_stride != 0;
}

/* Smoothing that spreads over a row's classes. The binary cross-entropy's takes one at a time. */
static inline bool smooths_rows(const plan *p)
{
    return has_row_terms(p) && p->parameters.label_smoothing != 0;
}

#endif
