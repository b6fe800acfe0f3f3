/* Hyperbolic functions of a >= 0, all from the one exponential e = exp(-a). */
#ifndef LOSS_KERNELS_HYPERBOLIC_H
#define LOSS_KERNELS_HYPERBOLIC_H

#include "simd/vec.h"

typedef struct hyperbolic {
    vec tanh, sech;
    mask small; /* a < 1, where 1 - e^2 would cancel */
    vec sinh;   /* only there */
} hyperbolic;

INLINE hyperbolic hyperbolic_of(vec a, vec e)
{
    /* (sinh a - a) / a^3 as Taylor's series in a^2; float needs its last four terms. */
    static const double series[] = {
        1 / 355687428096000.0, 1 / 1307674368000.0, 1 / 6227020800.0, 1 / 39916800.0,
        1 / 362880.0,          1 / 5040.0,          1 / 120.0,        1 / 6.0};
    const size_t terms = BY_TYPE(4, 8);
    const vec sinh = mul_add(a * a * polynomial(a * a, series + 8 - terms, terms), a, a);
    const vec inverse = 1 / mul_add(e, e, splat(1));
    const vec sech = 2 * e * inverse;
    const mask small = less(a, splat(1));
    return (hyperbolic){choose(small, sinh * sech, mul_add(-e, e, splat(1)) * inverse), sech, small,
                        sinh};
}

INLINE vec with_sign_of(vec x, vec size) { return choose(less(x, splat(0)), -size, size); }

#endif
