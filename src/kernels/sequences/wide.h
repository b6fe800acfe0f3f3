/* Probabilities that cannot underflow: m 2^e, with the integer e in a lane of its own. A sum aligns
 * to the larger exponent, so it needs no logarithm. m is always positive, and 0 has e = -inf. */
#ifndef LOSS_KERNELS_SEQUENCES_WIDE_H
#define LOSS_KERNELS_SEQUENCES_WIDE_H

#include "simd/math.h"

typedef struct wide {
    vec m, e;
} wide;

#define WIDE_BIAS BY_TYPE(127, 1023)
#define WIDE_FRACTION BY_TYPE(23, 52)
/* The numbers from here to twice as far are the integers, and have them as their lowest bits. */
#define WIDE_INTEGERS BY_TYPE(0x1p23, 0x1p52)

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
    const vec biased = max(splat(WIDE_INTEGERS), n + splat(WIDE_INTEGERS + WIDE_BIAS));
    return (vec_bits){.bits = bits_of(biased).bits << WIDE_FRACTION}.value;
}

/* The same number, with m in [1, 2). */
INLINE wide normalised(wide x)
{
    const vec_bits m = bits_of(x.m);
    const vec_bits fraction = {.bits = (m.bits & FRACTION_MASK) | bits_of(splat(1)).bits};
    const vec_bits biased = {.bits = m.bits >> WIDE_FRACTION | bits_of(splat(WIDE_INTEGERS)).bits};
    return (wide){fraction.value, x.e + (biased.value - splat(WIDE_INTEGERS + WIDE_BIAS))};
}

INLINE wide wide_choose(mask m, wide yes, wide no)
{
    return (wide){choose(m, yes.m, no.m), choose(m, yes.e, no.e)};
}

INLINE wide wide_add(wide a, wide b)
{
    const mask swaps = less(a.e, b.e);
    const vec alignment = two_to_the(min(a.e, b.e) - max(a.e, b.e));
    return (wide){mul_add(choose(swaps, a.m, b.m), alignment, choose(swaps, b.m, a.m)),
                  max(a.e, b.e)};
}

INLINE wide wide_zero(void) { return (wide){splat(1), splat(-INFINITY)}; }

INLINE wide wide_multiply(wide a, wide b) { return (wide){a.m * b.m, a.e + b.e}; }

/* e^x = e^r 2^n, with |r| <= 1. This gives r as m, for the caller to exponentiate. */
INLINE wide reduce_exponent(vec x)
{
    /* ln 2 in two parts, the first so short that its product with n is exact. */
    const vec ln2_high = splat(BY_TYPE(0.693359375, 0x1.62e42feep-1));
    const vec ln2_low = splat(BY_TYPE(-2.1219444005469058e-4, 1.9082149292705878e-10));
    const vec rounder = splat(1.5 * WIDE_INTEGERS);
    const vec n = mul_add(x, splat(LOG2_E), rounder) - rounder;
    const vec r = mul_add(n, -ln2_low, mul_add(n, -ln2_high, x));
    return (wide){only(less(magnitude(r), splat(1)), r), n};
}

/* A run of them in memory: the exponents lie `pitch` values after the mantissas. */
typedef struct wide_run {
    real *m;
    size_t pitch;
} wide_run;

INLINE wide load_wide(wide_run from, size_t i)
{
    return (wide){load(from.m + i), load(from.m + from.pitch + i)};
}

INLINE void store_wide(wide_run to, size_t i, wide x)
{
    store(to.m + i, x.m);
    store(to.m + to.pitch + i, x.e);
}

INLINE wide splat_wide(wide_run from, size_t i)
{
    return (wide){splat(from.m[i]), splat(from.m[from.pitch + i])};
}

#endif
