/* The sigmoid and its complement, each to full relative accuracy. */
#ifndef LOSS_KERNELS_SIGMOID_H
#define LOSS_KERNELS_SIGMOID_H

#include "kernels/pointwise/formula.h"

typedef struct probability {
    vec h, complement;
    vec rarer, slope; /* the smaller of the two, and their product */
} probability;

/* The odds of the less likely outcome, in [0, 1]. */
INLINE vec odds(element x, const parameters *p UNUSED) { return exp_nonpositive(-magnitude(x.z)); }

INLINE void stage_odds(formula_tile *e)
{
    if (!e->odds_staged)
        stage(e, 0, odds);
}

INLINE probability sigmoid(element x)
{
    const vec likelier = 1 / (1 + x.staged[0]);
    const vec rarer = x.staged[0] * likelier;
    const mask positive = is_positive(x.z);
    return (probability){choose(positive, likelier, rarer), choose(positive, rarer, likelier),
                         rarer, rarer * likelier};
}

/* -a log h - b log(1 - h) = (a + b) log1p(odds) + this. */
INLINE vec linear_entropy(vec z, vec a, vec b)
{
    return times(choose(is_positive(z), b, a), magnitude(z));
}

#endif
