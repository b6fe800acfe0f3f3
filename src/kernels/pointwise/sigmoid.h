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

/* -a log h - b log(1 - h) = (a + b) log1p(odds) + this. */
INLINE vec linear_entropy(vec z, vec a, vec b)
{
    return times(choose(is_positive(z), b, a), magnitude(z));
}

#endif
