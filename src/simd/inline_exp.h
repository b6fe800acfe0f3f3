/* The exponential of a non-positive argument, without a call: part of simd/math.h under
 * LOSS_INLINE_EXP. Within 1.5 ULP; results below the smallest normal number may be 0. */
#ifndef LOSS_SIMD_INLINE_EXP_H
#define LOSS_SIMD_INLINE_EXP_H

#include "simd/vec.h"

#define EXPONENT_BIAS BY_TYPE(127, 1023)
#define FRACTION_BITS BY_TYPE(23, 52)
/* Adding this rounds to an integer n, and leaves n's biased exponent in the lowest bits. */
#define ROUNDER (BY_TYPE(0x1.8p23, 0x1.8p52) + EXPONENT_BIAS)

/* 2^(n + f) for |f| <= 1/2, given n + ROUNDER; 0 at n = -EXPONENT_BIAS. */
INLINE vec power_of_two(vec rounded, vec f)
{
    /* Chebyshev's fit to (2^f - 1) / f, highest degree first. */
#if LOSS_REAL_BITS == 32
    static const double fit[] = {1.545316295e-4, 1.339086336e-3, 9.618082557e-3,
                                 5.550357114e-2, 0.2402265076,   0.693147188};
#else
    static const double fit[] = {
        4.45496059818651839e-10, 7.0725859492692237e-9,  1.01780624458457735e-7,
        1.32154425879216897e-6,  1.52527338298361184e-5, 1.54035304417360502e-4,
        1.33335581464169353e-3,  9.61812910760688853e-3, 5.55041086648215943e-2,
        0.240226506959100982,    0.693147180559945309};
#endif
    typedef BY_TYPE(uint32_t, uint64_t) bits __attribute__((vector_size(sizeof(vec))));
    const union {
        vec value;
        bits bits;
    } n = {.value = rounded}, scale = {.bits = n.bits << FRACTION_BITS};
    return mul_add(polynomial(f, fit, sizeof fit / sizeof *fit), f, splat(1)) * scale.value;
}

INLINE vec exp2_nonpositive(vec x)
{
    x = max(x, splat(-EXPONENT_BIAS));
    const vec rounded = x + splat(ROUNDER);
    return power_of_two(rounded, x - (rounded - splat(ROUNDER)));
}

INLINE vec exp_nonpositive(vec x)
{
    /* ln 2 in two parts, the first so short that its product with n is exact. */
    const vec ln2_high = splat(BY_TYPE(0.693359375, 0x1.62e42feep-1));
    const vec ln2_low = splat(BY_TYPE(-2.1219444005469058e-4, 1.9082149292705878e-10));
    x = max(x, splat(-EXPONENT_BIAS * LN_2));
    const vec rounded = mul_add(x, splat(LOG2_E), splat(ROUNDER));
    const vec n = rounded - splat(ROUNDER);
    return power_of_two(rounded, mul_add(n, -ln2_low, mul_add(n, -ln2_high, x)) * splat(LOG2_E));
}

#endif
