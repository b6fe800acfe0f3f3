/* What the formulas on a logit share. */
#ifndef LOSS_KERNELS_SIGMOID_H
#define LOSS_KERNELS_SIGMOID_H

#include "kernels/pointwise/formula.h"
#include "simd/probability.h"

/* The odds of the less likely outcome, in [0, 1]. */
INLINE vec odds(element x, const parameters *p UNUSED) { return exp_nonpositive(-magnitude(x.z)); }

INLINE void stage_odds(formula_tile *e)
{
    if (!e->odds_staged)
        stage(e, 0, odds);
}

INLINE probability sigmoid(element x) { return sigmoid_of(x.z, x.staged[0]); }

/* `times`, for a factor that is 0 as often as a label is. Scalar code would mispredict a test of
 * the factor, and so first tests the product. */
INLINE vec times_target(vec c, vec x)
{
    return LANES == 1 && __builtin_expect(!any(is_nan(c * x)), 1) ? c * x : times(c, x);
}

/* -a log h - b log(1 - h) = (a + b) log1p(odds) + this. */
INLINE vec linear_entropy(vec z, vec a, vec b)
{
    return times_target(choose(is_positive(z), b, a), magnitude(z));
}

#endif
