/* The primitives with one lane, in portable C. Every instruction set defines these names. */
#ifndef LOSS_SIMD_SCALAR_H
#define LOSS_SIMD_SCALAR_H

#include "core/storage.h"

typedef lane vec;
typedef int mask;

/* x in every lane, by no arithmetic. */
INLINE vec broadcast(lane x) { return x; }

/* x, which GCC may then not load again for each of its uses. */
INLINE vec in_register(vec x) { return x; }

/* a b + c, rounded once where the CPU can. */
INLINE vec mul_add(vec a, vec b, vec c) { return a * b + c; }

/* A NaN in x is kept. */
INLINE vec min(vec x, vec bound) { return bound < x ? bound : x; }
INLINE vec max(vec x, vec bound) { return bound > x ? bound : x; }
INLINE vec magnitude(vec x) { return BY_TYPE(fabsf, fabs)(x); }
INLINE vec square_root(vec x) { return BY_TYPE(sqrtf, sqrt)(x); }

/* As C's operators: with a NaN, only not_equal holds. */
INLINE mask less(vec a, vec b) { return a < b; }
INLINE mask less_equal(vec a, vec b) { return a <= b; }
INLINE mask equal(vec a, vec b) { return a == b; }
INLINE mask not_equal(vec a, vec b) { return a != b; }

/* Without a branch, which a sign or a label would keep mispredicting. */
INLINE vec choose(mask m, vec yes, vec no)
{
    typedef BY_TYPE(uint32_t, uint64_t) bits;
    union {
        vec value;
        bits bits;
    } a = {yes}, b = {no};
    b.bits ^= (a.bits ^ b.bits) & -(bits)m;
    return b.value;
}

INLINE vec only(mask m, vec x) { return __builtin_expect(m, 1) ? x : 0; }
INLINE bool any(mask m) { return m; }

/* Across the lanes, pairwise. */
INLINE lane reduce_sum(vec x) { return x; }
INLINE lane reduce_max(vec x) { return x; }

/* x with each lane one place higher, or lower. The nearest lane of its neighbour fills the gap. */
INLINE vec moved_up(vec below, vec x) { return (void)x, below; }
INLINE vec moved_down(vec x, vec above) { return (void)x, above; }

/* The first n < LANES values, touching no others; the other lanes load as 0. */
INLINE vec load_partial(const real *from, size_t n) { return n ? *from : 0; }
INLINE void store_partial(real *to, vec x, size_t n)
{
    if (n)
        *to = x;
}

/* A store to an aligned address that may bypass the cache, and the fence that such stores need. */
INLINE void stream(real *to, vec x) { *to = x; }
INLINE void finish_streaming(void) {}

/* A vector is a run of groups of GROUP lanes (128 bits), here loaded from and stored to addresses
 * `stride` values apart. transpose_groups transposes the GROUP x GROUP matrix that GROUP vectors
 * hold at each group's position. */
#define GROUP ((size_t)1)
INLINE vec load_groups(const real *from, ptrdiff_t stride) { return from[0 * stride]; }
INLINE void store_groups(real *to, ptrdiff_t stride, vec x) { to[0 * stride] = x; }
INLINE void transpose_groups(const vec x[GROUP]) { (void)x; }

/* Given the vectors that start at an address and GROUP values later, makes those that start between
 * them. Loading these would cost more, since many straddle two cache lines. */
INLINE void fill_between(const vec x[GROUP + 1]) { (void)x; }

/* HALVES values between float16 and float, rounding to nearest even. */
#define HALVES ((size_t)1)

INLINE void widen_halves(const void *from, float *to)
{
    uint16_t half;
    memcpy(&half, from, sizeof half);
    *to = loss_half_to_float(half);
}

INLINE void narrow_halves(const float *from, void *to)
{
    const uint16_t half = loss_float_to_half(*from);
    memcpy(to, &half, sizeof half);
}

#endif
