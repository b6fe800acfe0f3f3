/* AVX-512's products of bfloat16, two to a lane. They are no part of the variant's instruction set,
 * so the compiler is not told of them. Kernels include this after simd/vec.h. */
#ifndef LOSS_X86_PAIRS_H
#define LOSS_X86_PAIRS_H

INLINE bool has_pairs(void) { return __builtin_cpu_supports("avx512bf16"); }
/* Zen 5 has twice the rate of floats in them. Intel's CPUs are untimed. */
INLINE bool pairs_pay(void) { return __builtin_cpu_is("amd"); }

/* Rounds two vectors of consecutive values to nearest even, and keeps their order. */
INLINE vec pair_neighbours(vec first, vec second)
{
    vec pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
    return pairs;
}

/* The same, into the low and the high half of each lane. */
INLINE vec pair_up(vec low, vec high)
{
    const __m512i lanes = _mm512_cvttps_epi32(lane_numbers());
    const __m512i order = _mm512_add_epi32(_mm512_or_si512(lanes, _mm512_slli_epi32(lanes, 16)),
                                           _mm512_set1_epi32(16 << 16));
    return (vec)_mm512_permutexvar_epi16(order, (__m512i)pair_neighbours(low, high));
}

/* c plus the products of the low halves and of the high ones. */
INLINE vec mul_add_pairs(vec a, vec b, vec c)
{
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

#endif
