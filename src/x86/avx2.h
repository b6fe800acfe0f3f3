/* The primitives of simd/scalar.h on AVX2 with FMA and F16C. */
#ifndef LOSS_X86_AVX2_H
#define LOSS_X86_AVX2_H

#include <immintrin.h>

typedef lane vec __attribute__((vector_size(32)));
typedef BY_TYPE(int32_t, int64_t) mask __attribute__((vector_size(32)));

#define SLEEF(name, accuracy) PASTE(Sleef_##name, BY_TYPE(f8_, d4_), accuracy##avx2)
#define SLEEF_INLINE_HEADER "sleefinline_avx2.h"
#define OP(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#define COMPARE(a, b, relation) ((mask)OP(cmp)(a, b, relation))

/* clang-format off */
#include "x86/common.h"
/* clang-format on */

INLINE vec choose(mask m, vec yes, vec no) { return OP(blendv)(no, yes, (vec)m); }
INLINE vec only(mask m, vec x) { return (vec)(m & (mask)x); }
INLINE bool any(mask m) { return OP(movemask)((vec)m) != 0; }

/* Exchanges neighbouring groups of 16, 8 and 4 bytes. */
INLINE vec swap_16(vec x) { return OP(permute2f128)(x, x, 1); }
INLINE vec swap_8(vec x) { return (vec)_mm256_permute_ps((__m256)x, 0x4E); }
INLINE vec swap_4(vec x) { return (vec)_mm256_permute_ps((__m256)x, 0xB1); }

INLINE lane reduce_sum(vec x)
{
    x += swap_16(x);
    x += swap_8(x);
    return (BY_TYPE(x + swap_4(x), x))[0];
}

INLINE lane reduce_max(vec x)
{
    x = max(x, swap_16(x));
    x = max(x, swap_8(x));
    return BY_TYPE(max(x, swap_4(x)), x)[0];
}

/* The instruction works within each group, so it takes the two groups that lie between. */
#define FROM_BYTE(n, low, high) ((vec)_mm256_alignr_epi8((__m256i)(high), (__m256i)(low), n))
INLINE vec middle_groups(vec low, vec high) { return OP(permute2f128)(low, high, 0x21); }
INLINE vec moved_up(vec below, vec x)
{
    return FROM_BYTE(BY_TYPE(12, 8), middle_groups(below, x), x);
}
INLINE vec moved_down(vec x, vec above)
{
    return FROM_BYTE(BY_TYPE(4, 8), x, middle_groups(x, above));
}

INLINE vec load_partial(const real *from, size_t n)
{
    const __m256i words = _mm256_set1_epi32((int)(n * sizeof(lane) / 4));
    const __m256i wanted = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return OP(maskload)((const void *)from, wanted);
}

/* In pieces, since vmaskmov to memory takes dozens of micro-operations on AMD before Zen 4. */
INLINE void store_partial(real *to, vec x, size_t n)
{
    const size_t bytes = n * sizeof(lane);
    char *next = (char *)to;
    __m128 rest = _mm256_castps256_ps128((__m256)x);
    if (bytes & 16) {
        store_group(to, rest);
        rest = _mm256_extractf128_ps((__m256)x, 1);
        next += 16;
    }
    if (bytes & 8) {
        memcpy(next, &rest, 8);
        rest = _mm_movehl_ps(rest, rest);
        next += 8;
    }
    if (bytes & 4)
        memcpy(next, &rest, 4);
}

INLINE vec load_groups(const real *from, ptrdiff_t stride)
{
    return (vec)_mm256_set_m128(load_group(from + stride), load_group(from));
}

INLINE void store_groups(real *to, ptrdiff_t stride, vec x)
{
    store_group(to, _mm256_castps256_ps128((__m256)x));
    store_group(to + stride, _mm256_extractf128_ps((__m256)x, 1));
}

#define HALVES ((size_t)8)

INLINE void widen_halves(const void *from, float *to)
{
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from)));
}

INLINE void narrow_halves(const float *from, void *to)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}

#endif
