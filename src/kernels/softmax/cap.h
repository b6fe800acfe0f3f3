/* The soft cap u = c tanh(z / c) on logits, before a softmax. */
#ifndef LOSS_KERNELS_SOFTMAX_CAP_H
#define LOSS_KERNELS_SOFTMAX_CAP_H

#include "kernels/softmax/softmax.h"
#include "simd/hyperbolic.h"

enum { CAPPED = SOFTMAX_SPARE_MATRIX, SLOPE };

#define cap_logits VARIANT(cap_logits)
#define uncap_derivatives VARIANT(uncap_derivatives)

/* From here on, the softmax reads the capped logits, if the plan has a cap. */
void cap_logits(sheet *s, softmax *x);

/* Turns the GRADIENT and HESSIAN matrices by u into those by z. */
void uncap_derivatives(sheet *s);

/* Through the cap, the Hessian needs the gradient. */
INLINE unsigned cap_matrices(const plan *p)
{
    return p->parameters.softcap == 0 ? 0
                                      : ROLE_BIT(CAPPED) | ROLE_BIT(SLOPE) |
                                            (plan_has(p, HESSIAN) && !plan_has(p, GRADIENT)
                                                 ? ROLE_BIT(GRADIENT) | ROLE_BIT(EXPONENTIAL)
                                                 : 0);
}

typedef struct capped {
    vec logit, slope;
} capped;

/* exp(-|z| / c) is 2 to this power. */
INLINE vec cap_exponent(vec z, double cap) { return magnitude(z) * splat(-LOG2_E / cap); }

/* c tanh(z / c) and its derivative, given that exponential. A masked class passes unchanged.
 *
 * Softmax magnifies this logit's error, so it is taken as a small correction to z or to c: with
 * a = |z| / c, tanh a = a - (a cosh a - sinh a) sech a = 1 - e sech a. */
INLINE capped soft_cap(vec z, vec e, double cap)
{
    /* (a cosh a - sinh a) / a^3 as Taylor's series in a^2; float needs its last five terms. */
    static const double series[] = {1 / 6758061133824000.0,
                                    1 / 22230464256000.0,
                                    1 / 93405312000.0,
                                    1 / 518918400.0,
                                    1 / 3991680.0,
                                    1 / 45360.0,
                                    1 / 840.0,
                                    1 / 30.0,
                                    1 / 3.0};
    const size_t terms = BY_TYPE(5, 9);
    const vec a = magnitude(z) * splat(1 / cap);
    const hyperbolic y = hyperbolic_of(a, e);
    const vec shortfall = choose(y.small, a * a * polynomial(a * a, series + 9 - terms, terms), e);
    const vec start = choose(y.small, z, with_sign_of(z, splat(cap)));
    const mask unmasked = is_unmasked(z);
    return (capped){choose(unmasked, mul_add(-start, shortfall * y.sech, start), z),
                    choose(unmasked, y.sech * y.sech, splat(1))};
}

INLINE vec peak_of(const plan *p, vec maximum)
{
    const double cap = p->parameters.softcap;
    return cap == 0 ? maximum
                    : soft_cap(maximum, exp2_nonpositive(cap_exponent(maximum, cap)), cap).logit;
}

#endif
