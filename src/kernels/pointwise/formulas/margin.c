/* Hinge losses, on the shortfall max(0, 1 - y z) of a score from its margin. */
#include "kernels/pointwise/formula.h"

/* A NaN target is kept. */
INLINE vec side(vec t)
{
    return choose(is_positive(t), splat(1), min(max(t, splat(-1)), splat(-1)));
}
INLINE vec shortfall(vec y, vec z) { return max(mul_add(-y, z, splat(1)), splat(0)); }

/* 1 where the shortfall is positive; otherwise it is 0 or NaN. */
INLINE vec is_short(vec gap) { return choose(is_positive(gap), splat(1), gap); }

INLINE term hinge(element x, const parameters *p UNUSED)
{
    const vec y = side(x.t);
    const vec gap = shortfall(y, x.z);
    return (term){.loss = gap, .gradient = choose(is_positive(gap), -y, gap)};
}

void KERNEL(hinge)(formula_tile *e) { evaluate(e, hinge, ARITHMETIC); }

INLINE term squared_hinge(element x, const parameters *p UNUSED)
{
    const vec y = side(x.t);
    const vec gap = shortfall(y, x.z);
    return (term){.loss = gap * gap, .gradient = -2 * y * gap, .hessian = 2 * is_short(gap)};
}

void KERNEL(squared_hinge)(formula_tile *e) { evaluate(e, squared_hinge, ARITHMETIC); }
