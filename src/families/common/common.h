/* What the pointwise and the row families share, since they take the same jobs. */
#ifndef LOSS_FAMILIES_COMMON_H
#define LOSS_FAMILIES_COMMON_H

#include "core/roles.h"
#include "families/family.h"

extern const operand loss_job_operands[ROLES], loss_activation_operands[ROLES];

loss_status loss_survey(plan *p);
loss_status loss_check_ranges(plan *p);
loss_status loss_diagnose(const plan *p, size_t first_row);

static inline const char *role_name(const plan *p, role r)
{
    return r == PARAMETER && p->loss->options & TAKES(levels) ? "levels"
                                                              : p->family->operands[r].name;
}

#endif
