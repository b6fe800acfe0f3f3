/* Probabilities of extended range, which cannot underflow: m 2^e, with the integer e in a lane of
 * its own. A sum aligns to the larger exponent, so it needs no logarithm. m is always positive, and
 * 0 has e = -inf. */
#ifndef LOSS_KERNELS_SEQUENCES_EXTENDED_H
#define LOSS_KERNELS_SEQUENCES_EXTENDED_H

#include "simd/math.h"

typedef struct extended {
    vec m, e;
} extended;

#define EXTENDED_BIAS BY_TYPE(127, 1023)
#define EXTENDED_FRACTION BY_TYPE(23, 52)
/* The numbers from here to twice as far are the integers, and have them as their lowest bits. */
#define EXTENDED_INTEGERS BY_TYPE(0x1p23, 0x1p52)

typedef BY_TYPE(uint32_t, uint64_t) lane_bits;
#if LOSS_REAL_BITS == 32
#define FRACTION_MASK UINT32_C(0x7FFFFF)
#else
#define FRACTION_MASK UINT64_C(0xFFFFFFFFFFFFF)
#endif

typedef union vec_bits {
    vec value;
    lane_bits bits __attribute__((vector_size(sizeof(vec))));
} vec_bits;

INLINE vec_bits bits_of(vec x) { return (vec_bits){.value = x}; }

/* For an integer n that is not too large; 0 if that is no normal number, or n is the NaN of
 * inf - inf, whose low bits are 0. */
INLINE vec two_to_the(vec n)
{
    const vec biased = max(splat(EXTENDED_INTEGERS), n + splat(EXTENDED_INTEGERS + EXTENDED_BIAS));
    return (vec_bits){.bits = bits_of(biased).bits << EXTENDED_FRACTION}.value;
}

/* The same number, with m in [1, 2). */
INLINE extended normalised(extended x)
{
    const vec_bits m = bits_of(x.m);
    const vec_bits fraction = {.bits = (m.bits & FRACTION_MASK) | bits_of(splat(1)).bits};
    const vec_bits biased = {.bits = m.bits >> EXTENDED_FRACTION |
                                     bits_of(splat(EXTENDED_INTEGERS)).bits};
    return (extended){fraction.value,
                      x.e + (biased.value - splat(EXTENDED_INTEGERS + EXTENDED_BIAS))};
}

INLINE extended extended_choose(mask m, extended yes, extended no)
{
    return (extended){choose(m, yes.m, no.m), choose(m, yes.e, no.e)};
}

INLINE extended extended_add(extended a, extended b)
{
    const mask swaps = less(a.e, b.e);
    const vec alignment = two_to_the(min(a.e, b.e) - max(a.e, b.e));
    return (extended){mul_add(choose(swaps, a.m, b.m), alignment, choose(swaps, b.m, a.m)),
                      max(a.e, b.e)};
}

INLINE extended extended_zero(void) { return (extended){splat(1), splat(-INFINITY)}; }

INLINE extended extended_multiply(extended a, extended b)
{
    return (extended){a.m * b.m, a.e + b.e};
}

/* e^x = e^r 2^n, with |r| <= 1. This gives r as m, for the caller to exponentiate. */
INLINE extended reduce_exponent(vec x)
{
    /* ln 2 in two parts, the first so short that its product with n is exact. */
    const vec ln2_high = splat(BY_TYPE(0.693359375, 0x1.62e42feep-1));
    const vec ln2_low = splat(BY_TYPE(-2.1219444005469058e-4, 1.9082149292705878e-10));
    const vec rounder = splat(1.5 * EXTENDED_INTEGERS);
    const vec n = mul_add(x, splat(LOG2_E), rounder) - rounder;
    const vec r = mul_add(n, -ln2_low, mul_add(n, -ln2_high, x));
    return (extended){only(less(magnitude(r), splat(1)), r), n};
}

/* A run of them in memory: the exponents lie `pitch` values after the mantissas. */
typedef struct extended_run {
    real *m;
    size_t pitch;
} extended_run;

INLINE extended load_extended(extended_run from, size_t i)
{
    return (extended){load(from.m + i), load(from.m + from.pitch + i)};
}

INLINE void store_extended(extended_run to, size_t i, extended x)
{
    store(to.m + i, x.m);
    store(to.m + to.pitch + i, x.e);
}

INLINE extended splat_extended(extended_run from, size_t i)
{
    return (extended){splat(from.m[i]), splat(from.m[from.pitch + i])};
}

#endif
