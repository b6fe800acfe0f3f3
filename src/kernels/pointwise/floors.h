/* The floors under a probability that was given as input. */
#ifndef LOSS_KERNELS_FLOORS_H
#define LOSS_KERNELS_FLOORS_H

#include "core/plan.h"
#include "simd/math.h"

INLINE vec floored_log(vec log, const parameters *p)
{
    const double log_real_min = (BY_TYPE(FLT_MIN_EXP, DBL_MIN_EXP) - 1) * LN_2;
    return max(log, splat(p->log_floor < 0 ? p->log_floor : log_real_min));
}

INLINE vec floored_inverse(vec x, double floor)
{
    return 1 / max(x, splat(floor > REAL_MIN ? floor : REAL_MIN));
}

#endif
