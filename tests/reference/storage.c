#include "reference/storage.h"

#include <float.h>
#include <math.h>
#include <string.h>

const type_traits *traits(loss_type type)
{
    static const type_traits table[] = {
        [LOSS_DEFAULT_TYPE] = {"default"},
        [LOSS_FLOAT32] = {"float32", 4, FLT_EPSILON, FLT_MIN, FLT_MAX},
        [LOSS_FLOAT64] = {"float64", 8, DBL_EPSILON, DBL_MIN, DBL_MAX},
        [LOSS_BFLOAT16] = {"bfloat16", 2, 0x1p-7, FLT_MIN, 0x1.fep127},
        [LOSS_FLOAT16] = {"float16", 2, 0x1p-10, 0x1p-14, 65504},
        [LOSS_INT32] = {"int32", 4},
        [LOSS_INT64] = {"int64", 8},
        [LOSS_UINT8] = {"uint8", 1},
        [LOSS_BOOL] = {"bool", 1},
    };
    return &table[type];
}

double round_to(loss_type type, double x)
{
    const type_traits *t = traits(type);
    if (type == LOSS_FLOAT64 || !isfinite(x))
        return x;
    if (type == LOSS_BOOL)
        return x != 0;
    if (t->epsilon == 0)
        return nearbyint(x);
    const double spacing = ldexp(t->epsilon, ilogb(fmax(fabs(x), t->smallest)));
    const double y = nearbyint(x / spacing) * spacing;
    return fabs(y) > t->largest ? copysign(INFINITY, x) : y;
}

typedef union word {
    float f32;
    double f64;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
} word;

static uint16_t half_bits(double x)
{
    const int sign = signbit(x) ? 0x8000 : 0;
    if (!isfinite(x))
        return (uint16_t)(sign | (isnan(x) ? 0x7e00 : 0x7c00));
    const int exponent = ilogb(fmax(fabs(x), 0x1p-14));
    return (uint16_t)(sign + (exponent + 14) * 1024 + (int)ldexp(fabs(x), 10 - exponent));
}

static double half_value(uint16_t bits)
{
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    double x = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        x = fraction ? NAN : INFINITY;
    return bits >> 15 ? -x : x;
}

void store(loss_type type, void *to, double x)
{
    word w = {.f64 = x};
    if (type == LOSS_FLOAT32)
        w.f32 = (float)x;
    else if (type == LOSS_BFLOAT16)
        w.u16 = (uint16_t)((word){.f32 = (float)x}.u32 >> 16);
    else if (type == LOSS_FLOAT16)
        w.u16 = half_bits(x);
    else if (type == LOSS_INT32)
        w.i32 = (int32_t)x;
    else if (type == LOSS_INT64)
        w.i64 = (int64_t)x;
    else if (type == LOSS_UINT8)
        w.u8 = (uint8_t)x;
    else if (type == LOSS_BOOL) /* any byte but 0 is true */
        w.u8 = x == 0 ? 0 : (uint8_t[]){255, 1, 128, 2}[(uintptr_t)to % 4];
    memcpy(to, &w, traits(type)->bytes);
}

double load(loss_type type, const void *from)
{
    word w = {.f64 = 0};
    memcpy(&w, from, traits(type)->bytes);
    switch (type) {
    case LOSS_FLOAT32:
        return w.f32;
    case LOSS_BFLOAT16:
        return (word){.u32 = (uint32_t)w.u16 << 16}.f32;
    case LOSS_FLOAT16:
        return half_value(w.u16);
    case LOSS_INT32:
        return w.i32;
    case LOSS_INT64:
        return (double)w.i64;
    case LOSS_UINT8:
        return w.u8;
    case LOSS_BOOL:
        return w.u8 != 0;
    default:
        return w.f64;
    }
}
