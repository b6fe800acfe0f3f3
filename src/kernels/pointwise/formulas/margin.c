/* Hinge losses, on the shortfall max(0, 1 - y z) of a score from its margin. */
#include "kernels/pointwise/formula.h"

/* -y: -1 for a positive target, and otherwise 1. A NaN is kept. */
INLINE vec wrong_side(vec t) { return choose(is_positive(t), splat(-1), at_least(t, 1)); }
INLINE vec shortfall(vec wrong, vec z) { return at_least(mul_add(wrong, z, splat(1)), 0); }

/* 1 where the shortfall is positive; otherwise it is 0 or NaN. */
INLINE vec is_short(vec gap) { return choose(is_positive(gap), splat(1), gap); }

INLINE term hinge(element x, const parameters *p UNUSED)
{
    const vec wrong = wrong_side(x.t);
    const vec gap = shortfall(wrong, x.z);
    return (term){.loss = gap, .gradient = choose(is_positive(gap), wrong, gap)};
}

void KERNEL(hinge)(formula_tile *e) { evaluate(e, hinge, ARITHMETIC); }

INLINE term squared_hinge(element x, const parameters *p UNUSED)
{
    const vec wrong = wrong_side(x.t);
    const vec gap = shortfall(wrong, x.z);
    return (term){.loss = gap * gap, .gradient = 2 * wrong * gap, .hessian = 2 * is_short(gap)};
}

void KERNEL(squared_hinge)(formula_tile *e) { evaluate(e, squared_hinge, ARITHMETIC); }
