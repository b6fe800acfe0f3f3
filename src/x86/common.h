/* The primitives that AVX2 and AVX-512 spell alike. OP(name) is the intrinsic for the width and
 * type at hand. */
#ifndef LOSS_X86_COMMON_H
#define LOSS_X86_COMMON_H

INLINE vec broadcast(lane x) { return OP(set1)(x); }

INLINE vec in_register(vec x)
{
    __asm__("" : "+v"(x));
    return x;
}

INLINE vec mul_add(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }

/* With a NaN, these instructions return their second operand. */
INLINE vec min(vec x, vec bound) { return OP(min)(bound, x); }
INLINE vec max(vec x, vec bound) { return OP(max)(bound, x); }
INLINE vec magnitude(vec x) { return OP(andnot)(OP(set1)(-0.0F), x); }
INLINE vec square_root(vec x) { return OP(sqrt)(x); }

INLINE mask less(vec a, vec b) { return COMPARE(a, b, _CMP_LT_OQ); }
INLINE mask less_equal(vec a, vec b) { return COMPARE(a, b, _CMP_LE_OQ); }
INLINE mask equal(vec a, vec b) { return COMPARE(a, b, _CMP_EQ_OQ); }
INLINE mask not_equal(vec a, vec b) { return COMPARE(a, b, _CMP_NEQ_UQ); }

INLINE void stream(real *to, vec x) { OP(stream)((lane *)to, x); }
INLINE void finish_streaming(void) { _mm_sfence(); }

#define GROUP (16 / sizeof(lane))

INLINE __m128 load_group(const real *from) { return (__m128)_mm_loadu_si128((const void *)from); }
INLINE void store_group(real *to, __m128 x) { _mm_storeu_si128((void *)to, (__m128i)x); }

INLINE void transpose_groups(vec x[GROUP])
{
    const vec low = OP(unpacklo)(x[0], x[1]);
    const vec high = OP(unpackhi)(x[0], x[1]);
#if LOSS_REAL_BITS == 32
    const vec next_low = OP(unpacklo)(x[2], x[3]);
    const vec next_high = OP(unpackhi)(x[2], x[3]);
    x[0] = OP(shuffle)(low, next_low, 0x44);
    x[1] = OP(shuffle)(low, next_low, 0xEE);
    x[2] = OP(shuffle)(high, next_high, 0x44);
    x[3] = OP(shuffle)(high, next_high, 0xEE);
#else
    x[0] = low;
    x[1] = high;
#endif
}

INLINE void fill_between(vec x[GROUP + 1])
{
#if LOSS_REAL_BITS == 32
    x[2] = OP(shuffle)(x[0], x[4], 0x4E);
    x[1] = OP(shuffle)(x[0], x[2], 0x99);
    x[3] = OP(shuffle)(x[2], x[4], 0x99);
#else
    x[1] = OP(shuffle)(x[0], x[2], 0x55 % (1 << sizeof(vec) / sizeof(lane)));
#endif
}

#endif
