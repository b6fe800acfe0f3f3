/* The primitives of simd/scalar.h on AVX-512 (F, DQ, BW and VL). */
#ifndef LOSS_X86_AVX512_H
#define LOSS_X86_AVX512_H

#include <immintrin.h>

typedef lane vec __attribute__((vector_size(64)));
typedef BY_TYPE(__mmask16, __mmask8) mask;

#define SLEEF(name, accuracy) PASTE(Sleef_##name, BY_TYPE(f16_, d8_), accuracy##avx512f)
#define SLEEF_INLINE_HEADER "sleefinline_avx512f.h"
#if LOSS_REAL_BITS == 32
#define PAIRS_HEADER "x86/pairs.h"
#endif
#define OP(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#define COMPARE BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)

/* clang-format off */
#include "x86/common.h"
/* clang-format on */

INLINE vec choose(mask m, vec yes, vec no) { return OP(mask_blend)(m, no, yes); }
INLINE vec only(mask m, vec x) { return OP(maskz_mov)(m, x); }
INLINE bool any(mask m) { return m != 0; }

INLINE lane reduce_sum(vec x) { return OP(reduce_add)(x); }
INLINE lane reduce_max(vec x) { return OP(reduce_max)(x); }

#define FROM_WORD(n, low, high) ((vec)_mm512_alignr_epi32((__m512i)(high), (__m512i)(low), n))
INLINE vec moved_up(vec below, vec x) { return FROM_WORD(BY_TYPE(15, 14), below, x); }
INLINE vec moved_down(vec x, vec above) { return FROM_WORD(BY_TYPE(1, 2), x, above); }

INLINE vec load_partial(const real *from, size_t n)
{
    return OP(maskz_loadu)((mask)((1U << n) - 1), from);
}

INLINE void store_partial(real *to, vec x, size_t n)
{
    OP(mask_storeu)(to, (mask)((1U << n) - 1), x);
}

INLINE vec load_groups(const real *from, ptrdiff_t stride)
{
    __m512 x = _mm512_broadcast_f32x4(load_group(from));
    x = _mm512_mask_broadcast_f32x4(x, 0x00F0, load_group(from + stride));
    x = _mm512_mask_broadcast_f32x4(x, 0x0F00, load_group(from + 2 * stride));
    return (vec)_mm512_mask_broadcast_f32x4(x, 0xF000, load_group(from + 3 * stride));
}

INLINE void store_groups(real *to, ptrdiff_t stride, vec x)
{
    store_group(to, _mm512_castps512_ps128((__m512)x));
    store_group(to + stride, _mm512_extractf32x4_ps((__m512)x, 1));
    store_group(to + 2 * stride, _mm512_extractf32x4_ps((__m512)x, 2));
    store_group(to + 3 * stride, _mm512_extractf32x4_ps((__m512)x, 3));
}

#define HALVES ((size_t)16)

INLINE void widen_halves(const void *from, float *to)
{
    _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from)));
}

INLINE void narrow_halves(const float *from, void *to)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}

#endif
