/* The vector vocabulary. Kernels are compiled once per (instruction set, type) against it: the
 * build sets LOSS_REAL_BITS, LOSS_VARIANT and LOSS_SIMD_HEADER.
 *
 * Arithmetic on `vec`, and & and | on `mask`, are the compiler's operators. An instruction set's
 * header supplies the rest; simd/scalar.h says what each primitive does. */
#ifndef LOSS_SIMD_VEC_H
#define LOSS_SIMD_VEC_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "core/sizes.h"

/* Without optimisation, inlined functions would not share their stack, and need far too much. */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

#define PASTE_(a, b, c) a##b##c
#define PASTE(a, b, c) PASTE_(a, b, c)
/* A linker name of this variant's own. */
#define VARIANT(name) PASTE(loss_##name, _, LOSS_VARIANT)

#if LOSS_REAL_BITS == 32
#define BY_TYPE(if_float, if_double) if_float
#else
#define BY_TYPE(if_float, if_double) if_double
#endif

typedef BY_TYPE(float, double) lane;
/* A lane in memory, where a caller's buffer may have any alignment. */
typedef lane real __attribute__((aligned(1)));

#define REAL_TYPE BY_TYPE(LOSS_FLOAT32, LOSS_FLOAT64)
#define REAL_MIN BY_TYPE(FLT_MIN, DBL_MIN)
#define REAL_MAX BY_TYPE(FLT_MAX, DBL_MAX)

#include LOSS_SIMD_HEADER

#define LANES (sizeof(vec) / sizeof(lane))
#define ALIGNED _Alignas(64)

INLINE size_t whole_vectors(size_t n) { return (n + LANES - 1) / LANES * LANES; }

INLINE vec load(const real *from)
{
    vec x;
    memcpy(&x, (const char *)from, sizeof x);
    return x;
}

/* A lane keeps its bits, which may be a subnormal number or a pair of bfloat16. */
#define splat(x) broadcast((lane)(x))

INLINE void store(real *to, vec x) { memcpy((char *)to, &x, sizeof x); }

INLINE lane first_lane(vec x)
{
    lane first;
    memcpy(&first, &x, sizeof first);
    return first;
}

INLINE vec lane_numbers(void)
{
    static const real numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
}

INLINE mask first_lanes(size_t n) { return less(lane_numbers(), splat((int)n)); }

/* The first n <= LANES values; the other lanes load as 0. */
INLINE vec load_some(const real *from, size_t n)
{
    return n == LANES ? load(from) : load_partial(from, n);
}

INLINE void store_some(real *to, vec x, size_t n)
{
    if (n == LANES)
        store(to, x);
    else
        store_partial(to, x, n);
}

INLINE mask is_nan(vec x) { return not_equal(x, x); }
INLINE mask is_nonzero(vec x) { return not_equal(x, splat(0)); } /* NaN too */
INLINE mask is_positive(vec x) { return less(splat(0), x); }
INLINE mask is_not_finite(vec x) { return is_nonzero(x * 0); }

/* x, as a value that the compiler cannot know, but can move out of a loop. */
static __attribute__((const, noinline, unused)) lane opaque(lane x)
{
    __asm__("" : "+m"(x));
    return x;
}

/* `max`. With a known bound, scalar code would take it by a branch, and mispredict. */
INLINE vec at_least(vec x, lane bound) { return max(x, splat(LANES > 1 ? bound : opaque(bound))); }

INLINE vec clamp(vec x, vec low, vec high) { return min(max(x, low), high); }

/* Horner's rule; the highest degree comes first. */
INLINE vec polynomial(vec x, const double *coefficients, size_t count)
{
    vec y = splat(coefficients[0]);
#pragma GCC unroll 16
    for (size_t i = 1; i < count; i++)
        y = mul_add(y, x, splat(coefficients[i]));
    return y;
}

/* c x, but exactly 0 where c is 0, whatever x holds. */
INLINE vec times(vec c, vec x) { return only(is_nonzero(c), c * x); }

#endif
