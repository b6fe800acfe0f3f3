/* Single values of the storage types. */
#ifndef LOSS_STORAGE_H
#define LOSS_STORAGE_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "loss.h"

static inline uint32_t loss_float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float loss_bits_float(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float loss_half_to_float(uint16_t half)
{
    const uint32_t rest = half & 0x7FFFU;
    const float size = rest < 0x0400U   ? (float)rest * 0x1p-24F
                       : rest < 0x7C00U ? loss_bits_float((rest << 13) + ((127U - 15U) << 23))
                                        : loss_bits_float(rest << 13 | 0x7F800000U);
    return half & 0x8000U ? -size : size;
}

/* Drops the low `count` bits, rounding to nearest even. */
static inline uint32_t loss_round_off(uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline uint16_t loss_float_to_half(float x)
{
    const float size = fabsf(x);
    uint32_t rest = isnan(x) ? 0x7E00U : 0x7C00U;
    if (size < 0x1p-14F) /* floats next to 1/2 are spaced as the subnormal halves are */
        rest = loss_float_bits(size + 0.5F) - loss_float_bits(0.5F);
    else if (size < 0x1p16F)
        rest = loss_round_off(loss_float_bits(size) - ((127U - 15U) << 23), 13);
    return (uint16_t)((loss_float_bits(x) >> 16 & 0x8000U) | rest);
}

static inline uint16_t loss_float_to_bfloat(float x)
{
    return (uint16_t)(x != x ? 0x7FC0U : loss_round_off(loss_float_bits(x), 16));
}

/* Rounds to odd at 13 bits, after which rounding to a 16-bit type equals rounding x itself. So few
 * bits also fit in a subnormal float, wherever bfloat16 has any. */
static inline float loss_round_to_odd(double x)
{
    const uint64_t dropped = (UINT64_C(1) << (DBL_MANT_DIG - 13)) - 1;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    memcpy(&x, &bits, sizeof x);
    return (float)x;
}

static inline size_t loss_type_size(int type)
{
    static const uint8_t sizes[] = {
        [LOSS_FLOAT32] = 4, [LOSS_FLOAT64] = 8, [LOSS_BFLOAT16] = 2, [LOSS_FLOAT16] = 2,
        [LOSS_INT32] = 4,   [LOSS_INT64] = 8,   [LOSS_UINT8] = 1,    [LOSS_BOOL] = 1,
    };
    return sizes[type];
}

/* The types as they lie in a caller's buffer, at any alignment. */
typedef float stored_float __attribute__((aligned(1), may_alias));
typedef double stored_double __attribute__((aligned(1), may_alias));
typedef uint16_t stored_uint16 __attribute__((aligned(1), may_alias));
typedef int32_t stored_int32 __attribute__((aligned(1), may_alias));
typedef int64_t stored_int64 __attribute__((aligned(1), may_alias));

static inline int64_t loss_read_integer(const char *from, int type)
{
    return type == LOSS_INT64   ? *(const stored_int64 *)from
           : type == LOSS_INT32 ? *(const stored_int32 *)from
           : type == LOSS_UINT8 ? *(const uint8_t *)from
                                : *from != 0;
}

static inline void loss_write_integer(char *to, int type, int64_t value)
{
    if (type == LOSS_INT32)
        *(stored_int32 *)to = (int32_t)value;
    else
        *(stored_int64 *)to = value;
}

static inline __attribute__((always_inline)) double loss_read_value(const char *from, int type)
{
    switch (type) {
    case LOSS_FLOAT32:
        return *(const stored_float *)from;
    case LOSS_FLOAT64:
        return *(const stored_double *)from;
    case LOSS_BFLOAT16:
        return loss_bits_float((uint32_t) * (const stored_uint16 *)from << 16);
    case LOSS_FLOAT16:
        return loss_half_to_float(*(const stored_uint16 *)from);
    case LOSS_INT32:
        return *(const stored_int32 *)from;
    case LOSS_INT64:
        return (double)*(const stored_int64 *)from;
    case LOSS_BOOL:
        return *from != 0;
    default:
        return *(const uint8_t *)from;
    }
}

#endif
