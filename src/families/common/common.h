/* What the pointwise and the row families share, since they take the same jobs. */
#ifndef LOSS_FAMILIES_COMMON_H
#define LOSS_FAMILIES_COMMON_H

#include "core/roles.h"
#include "families/family.h"

extern const operand loss_job_operands[ROLES], loss_activation_operands[ROLES];

/* The options that bring an array, or have a part in the survey. */
#define SURVEYED_OPTIONS                                                                     \
    (TAKES(sample_weight) | TAKES(class_weight) | TAKES(ignore_label) | TAKES(pos_weights) | \
     TAKES(levels) | TAKES(entropy_weight) | TAKES(divisor) | TAKES(gradient_scale))

/* The survey of a batch that has none of them. */
static inline void count_terms(plan *p)
{
    reduction *r = &p->reduction;
    const bool counts_rows = has_row_terms(p) || r->kind == LOSS_BATCH_MEAN;
    r->total_weight = (double)(int64_t)(p->batch.rows * (counts_rows ? 1 : p->batch.classes));
    r->divisor = r->finds_divisor ? r->total_weight : r->divisor;
}

loss_status loss_survey(plan *p);
/* Shifts the sample or the class weights, if they are there, need it and have no shift yet, and
 * says whether it did. */
bool loss_shift_weights(plan *p, role r);
loss_status loss_check_ranges(plan *p);
loss_status loss_diagnose(const plan *p, size_t first_row);

static inline const char *role_name(const plan *p, role r)
{
    return r == PARAMETER && p->loss->options & TAKES(levels) ? "levels"
                                                              : p->family->operands[r].name;
}

#endif
