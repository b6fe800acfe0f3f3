/* The primitives of simd/scalar.h on AArch64's Advanced SIMD. */
#ifndef LOSS_ARM_NEON_H
#define LOSS_ARM_NEON_H

#include <arm_neon.h>

typedef BY_TYPE(float32x4_t, float64x2_t) vec;
typedef BY_TYPE(uint32x4_t, uint64x2_t) mask;

#define SLEEF(name, accuracy) PASTE(Sleef_##name, BY_TYPE(f4_, d2_), accuracy##advsimd)
#define SLEEF_INLINE_HEADER "sleefinline_advsimd.h"
#define OP(name) BY_TYPE(v##name##q_f32, v##name##q_f64)

INLINE vec broadcast(lane x) { return BY_TYPE(vdupq_n_f32, vdupq_n_f64)(x); }
INLINE vec in_register(vec x) { return x; }
INLINE vec mul_add(vec a, vec b, vec c) { return OP(fma)(c, a, b); }

INLINE vec min(vec x, vec bound) { return OP(min)(x, bound); }
INLINE vec max(vec x, vec bound) { return OP(max)(x, bound); }
INLINE vec magnitude(vec x) { return OP(abs)(x); }
INLINE vec square_root(vec x) { return OP(sqrt)(x); }

INLINE mask less(vec a, vec b) { return OP(clt)(a, b); }
INLINE mask less_equal(vec a, vec b) { return OP(cle)(a, b); }
INLINE mask equal(vec a, vec b) { return OP(ceq)(a, b); }
INLINE mask not_equal(vec a, vec b) { return ~OP(ceq)(a, b); }

INLINE vec choose(mask m, vec yes, vec no) { return OP(bsl)(m, yes, no); }
INLINE vec only(mask m, vec x) { return (vec)(m & (mask)x); }
INLINE bool any(mask m) { return vmaxvq_u32((uint32x4_t)m) != 0; }

INLINE lane reduce_sum(vec x) { return OP(addv)(x); }
INLINE lane reduce_max(vec x) { return OP(maxv)(x); }

INLINE vec moved_up(vec below, vec x) { return OP(ext)(below, x, BY_TYPE(3, 1)); }
INLINE vec moved_down(vec x, vec above) { return OP(ext)(x, above, 1); }

INLINE vec load_partial(const real *from, size_t n)
{
    vec x = {0};
    for (size_t i = 0; i < sizeof x / sizeof(lane) - 1; i++)
        x[i] = i < n ? from[i] : 0;
    return x;
}

INLINE void store_partial(real *to, vec x, size_t n)
{
    for (size_t i = 0; i < sizeof x / sizeof(lane) - 1; i++)
        if (i < n)
            to[i] = x[i];
}

/* Arm cores notice a run of whole-line stores and bypass the cache by themselves. */
INLINE void stream(real *to, vec x) { OP(st1)((lane *)to, x); }
INLINE void finish_streaming(void) {}

#define GROUP (16 / sizeof(lane))

INLINE vec load_groups(const real *from, ptrdiff_t stride)
{
    (void)stride;
    return (vec)vld1q_u8((const uint8_t *)from);
}

INLINE void store_groups(real *to, ptrdiff_t stride, vec x)
{
    (void)stride;
    vst1q_u8((uint8_t *)to, (uint8x16_t)x);
}

INLINE void transpose_groups(vec x[GROUP])
{
    const vec even = OP(trn1)(x[0], x[1]);
    const vec odd = OP(trn2)(x[0], x[1]);
#if LOSS_REAL_BITS == 32
    const float64x2_t next_even = (float64x2_t)vtrn1q_f32(x[2], x[3]);
    const float64x2_t next_odd = (float64x2_t)vtrn2q_f32(x[2], x[3]);
    x[0] = (vec)vtrn1q_f64((float64x2_t)even, next_even);
    x[1] = (vec)vtrn1q_f64((float64x2_t)odd, next_odd);
    x[2] = (vec)vtrn2q_f64((float64x2_t)even, next_even);
    x[3] = (vec)vtrn2q_f64((float64x2_t)odd, next_odd);
#else
    x[0] = even;
    x[1] = odd;
#endif
}

INLINE void fill_between(vec x[GROUP + 1])
{
    x[1] = OP(ext)(x[0], x[GROUP], 1);
#if LOSS_REAL_BITS == 32
    x[2] = OP(ext)(x[0], x[GROUP], 2);
    x[3] = OP(ext)(x[0], x[GROUP], 3);
#endif
}

#define HALVES ((size_t)4)

INLINE void widen_halves(const void *from, float *to)
{
    vst1q_f32(to, vcvt_f32_f16((float16x4_t)vld1_u8(from)));
}

INLINE void narrow_halves(const float *from, void *to)
{
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(vld1q_f32(from)));
}

#endif
