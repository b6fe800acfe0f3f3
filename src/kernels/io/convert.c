#include "kernels/io/convert.h"

#include "core/storage.h"

INLINE void read_as(int type, const char *restrict from, ptrdiff_t step, size_t n,
                    real *restrict to)
{
    const size_t size = loss_type_size(type);
    size_t i = 0;
    if (step == (ptrdiff_t)size) {
        for (; type == LOSS_FLOAT16 && i + HALVES <= n; i += HALVES) {
            float floats[HALVES];
            widen_halves(from + i * size, floats);
#pragma GCC unroll 16
            for (size_t j = 0; j < HALVES; j++)
                to[i + j] = floats[j];
        }
        for (; i < n; i++)
            to[i] = (lane)loss_read_value(from + i * size, type);
    }
    /* One channel of an image's pixels. With a constant step, compilers load and permute. */
#pragma GCC unroll 3
    for (size_t channels = 2; channels <= 4; channels++)
        if (type == REAL_TYPE && step == (ptrdiff_t)(channels * size))
            for (; i < n; i++)
                to[i] = (lane)loss_read_value(from + i * channels * size, type);
    for (; i < n; i++)
        to[i] = (lane)loss_read_value(from + (ptrdiff_t)i * step, type);
}

void read_run(const char *from, int type, ptrdiff_t step, size_t n, real *to)
{
    switch (type) {
    case LOSS_FLOAT32:
        read_as(LOSS_FLOAT32, from, step, n, to);
        break;
    case LOSS_FLOAT64:
        read_as(LOSS_FLOAT64, from, step, n, to);
        break;
    case LOSS_BFLOAT16:
        read_as(LOSS_BFLOAT16, from, step, n, to);
        break;
    case LOSS_FLOAT16:
        read_as(LOSS_FLOAT16, from, step, n, to);
        break;
    case LOSS_INT32:
        read_as(LOSS_INT32, from, step, n, to);
        break;
    case LOSS_INT64:
        read_as(LOSS_INT64, from, step, n, to);
        break;
    case LOSS_BOOL:
        read_as(LOSS_BOOL, from, step, n, to);
        break;
    default:
        read_as(LOSS_UINT8, from, step, n, to);
    }
}

/* A float that rounds to 16 bits as x would. */
INLINE float before_halving(lane x) { return BY_TYPE(x, loss_round_to_odd(x)); }

INLINE void write_value(int type, lane x, char *to)
{
    if (type == LOSS_FLOAT32)
        *(stored_float *)to = (float)x;
    else if (type == LOSS_FLOAT64)
        *(stored_double *)to = x;
    else if (type == LOSS_BFLOAT16)
        *(stored_uint16 *)to = loss_float_to_bfloat(before_halving(x));
    else
        *(stored_uint16 *)to = loss_float_to_half(before_halving(x));
}

INLINE void write_as(int type, const real *restrict from, size_t n, char *restrict to,
                     ptrdiff_t step)
{
    const size_t size = loss_type_size(type);
    size_t i = 0;
    if (step == (ptrdiff_t)size) {
        for (; type == LOSS_FLOAT16 && i + HALVES <= n; i += HALVES) {
            float floats[HALVES];
#pragma GCC unroll 16
            for (size_t j = 0; j < HALVES; j++)
                floats[j] = before_halving(from[i + j]);
            narrow_halves(floats, to + i * size);
        }
        for (; i < n; i++)
            write_value(type, from[i], to + i * size);
    }
    for (; i < n; i++)
        write_value(type, from[i], to + (ptrdiff_t)i * step);
}

INLINE void add_as(int type, const real *restrict from, size_t n, char *restrict to, ptrdiff_t step)
{
    for (size_t i = 0; i < n; i++) {
        char *stored = to + (ptrdiff_t)i * step;
        if (type == LOSS_FLOAT64)
            *(stored_double *)stored += from[i];
        else
            write_value(type, (lane)loss_read_value(stored, type) + from[i], stored);
    }
}

void add_run(const real *from, size_t n, char *to, int type, ptrdiff_t step)
{
    if (type == REAL_TYPE && step == sizeof(real))
        add_as(REAL_TYPE, from, n, to, sizeof(real));
    else if (type == LOSS_BFLOAT16 && step == sizeof(uint16_t))
        add_as(LOSS_BFLOAT16, from, n, to, sizeof(uint16_t));
    else
        add_as(type, from, n, to, step);
}

/* 2^shift as two factors, since it need not be a double. */
INLINE double shifted(double x, int shift)
{
    return x * ldexp(1, shift / 2) * ldexp(1, shift - shift / 2);
}

void read_shifted(const char *from, int type, ptrdiff_t step, size_t n, int shift, real *to)
{
    for (size_t i = 0; i < n; i++)
        to[i] = (lane)shifted(loss_read_value(from + (ptrdiff_t)i * step, type), shift);
}

void write_shifted(const real *from, size_t n, int shift, char *to, int type, ptrdiff_t step)
{
    for (size_t i = 0; i < n; i++, to += step) {
        const double x = shifted(from[i], -shift);
        if (type == LOSS_FLOAT64)
            *(stored_double *)to = x;
        else
            write_value(type, (lane)x, to);
    }
}

void write_run(const real *from, size_t n, char *to, int type, ptrdiff_t step)
{
    if (type == LOSS_FLOAT32)
        write_as(LOSS_FLOAT32, from, n, to, step);
    else if (type == LOSS_FLOAT64)
        write_as(LOSS_FLOAT64, from, n, to, step);
    else if (type == LOSS_BFLOAT16)
        write_as(LOSS_BFLOAT16, from, n, to, step);
    else
        write_as(LOSS_FLOAT16, from, n, to, step);
}
