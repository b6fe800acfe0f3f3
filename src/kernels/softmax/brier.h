#ifndef LOSS_KERNELS_SOFTMAX_BRIER_H
#define LOSS_KERNELS_SOFTMAX_BRIER_H

#include "core/routes.h"
#include "kernels/rows/sheet.h"

/* Whether a plan for a squared error of a softmax wants only its value and gradient, with at most a
 * weight per row. */
INLINE bool is_plain_brier(const plan *p)
{
    const unsigned known = ROLE_BIT(PREDICTION) | ROLE_BIT(TARGET) | ROLE_BIT(LABEL) |
                           ROLE_BIT(SAMPLE_WEIGHT) | ROLE_BIT(GRADIENT);
    return !(p->batch.roles & ~known) && !plan_weighs_elements(p) && takes_route(ROUTE_BRIER, true);
}

#define run_brier VARIANT(run_brier)
kernel run_brier;

#endif
