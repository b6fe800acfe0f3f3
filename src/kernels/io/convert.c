#include "kernels/io/convert.h"

#include "core/storage.h"
#include "kernels/io/places.h"

/* The compiler would convert a byte by way of a double, at a fifth of the speed. */
INLINE lane read_lane(int type, const char *from)
{
    const bool is_narrow = type == LOSS_INT32 || type == LOSS_UINT8 || type == LOSS_BOOL;
    return is_narrow ? (lane)(int32_t)loss_read_integer(from, type)
                     : (lane)loss_read_value(from, type);
}

/* A last, incomplete group of float16 moves back to overlap the one before it. */
INLINE void read_as(int type, const char *restrict from, size_t n, real *restrict to)
{
    const size_t size = loss_type_size(type);
    if (type != LOSS_FLOAT16 || HALVES == 1 || n < HALVES) {
        for (size_t i = 0; i < n; i++)
            to[i] = read_lane(type, from + i * size);
        return;
    }
    for (size_t next = 0; next < n; next += HALVES) {
        const size_t i = smaller(next, n - HALVES);
        float floats[HALVES];
        widen_halves(from + i * size, floats);
#pragma GCC unroll 16
        for (size_t j = 0; j < HALVES; j++)
            to[i + j] = floats[j];
    }
}

static void read_dense(const char *from, int type, size_t n, real *to)
{
#pragma GCC unroll 8
    for (int constant = LOSS_FLOAT32; constant <= LOSS_BOOL; constant++)
        if (type == constant)
            read_as(constant, from, n, to);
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

INLINE void write_as(int type, const real *restrict from, size_t n, char *restrict to)
{
    const size_t size = loss_type_size(type);
    if (type != LOSS_FLOAT16 || HALVES == 1 || n < HALVES) {
        for (size_t i = 0; i < n; i++)
            write_value(type, from[i], to + i * size);
        return;
    }
    for (size_t next = 0; next < n; next += HALVES) {
        const size_t i = smaller(next, n - HALVES);
        float floats[HALVES];
#pragma GCC unroll 16
        for (size_t j = 0; j < HALVES; j++)
            floats[j] = before_halving(from[i + j]);
        narrow_halves(floats, to + i * size);
    }
}

static void write_dense(const real *from, size_t n, char *to, int type)
{
#pragma GCC unroll 4
    for (int constant = LOSS_FLOAT32; constant <= LOSS_FLOAT16; constant++)
        if (type == constant)
            write_as(constant, from, n, to);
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

/* ---- Lines ---- */

/* Values that lie apart, or in lines so short that a vector loop would hardly start, are packed as
 * they are, and converted there. */
#define SHORT_LINE ((size_t)48)
#define PACKED ((size_t)512)

INLINE void convert_dense(bool reads, char *stored, int type, size_t n, real *values)
{
    if (reads)
        read_dense(stored, type, n, values);
    else
        write_dense(values, n, stored, type);
}

/* At most PACKED values. */
INLINE void move_packed(bool reads, stored_lines p)
{
    ALIGNED char packed[PACKED * sizeof(double)];
    ALIGNED real values[PACKED];
    const size_t size = loss_type_size(p.type);
    const ptrdiff_t length = (ptrdiff_t)p.length;
    const bool has_gaps = p.lines > 1 && p.pitch != length;
    const places stored = {p.data, p.line_stride, p.step}, raw = dense_places(packed, length, size);
    const places in_tile = dense_places(p.tile, p.pitch, sizeof(real));
    const places converted = dense_places(values, length, sizeof(real));
    if (reads)
        copy_places(size, p.lines, p.length, &stored, &raw);
    else if (has_gaps)
        copy_places(sizeof(real), p.lines, p.length, &in_tile, &converted);
    convert_dense(reads, packed, p.type, p.lines * p.length, has_gaps ? values : p.tile);
    if (!reads)
        copy_places(size, p.lines, p.length, &raw, &stored);
    else if (has_gaps)
        copy_places(sizeof(real), p.lines, p.length, &converted, &in_tile);
}

INLINE void convert_lines(bool reads, stored_lines p)
{
    if (p.step == (ptrdiff_t)loss_type_size(p.type) && (p.lines == 1 || p.length >= SHORT_LINE)) {
        for (ptrdiff_t i = 0; i < (ptrdiff_t)p.lines; i++)
            convert_dense(reads, p.data + i * p.line_stride, p.type, p.length,
                          p.tile + i * p.pitch);
        return;
    }
    if (p.type == REAL_TYPE) {
        const places stored = {p.data, p.line_stride, p.step};
        const places in_tile = dense_places(p.tile, p.pitch, sizeof(real));
        copy_places(sizeof(real), p.lines, p.length, reads ? &stored : &in_tile,
                    reads ? &in_tile : &stored);
        return;
    }
    const size_t most_lines = PACKED / within(p.length, 1, PACKED);
    for (size_t i = 0; i < p.lines; i += most_lines)
        for (size_t j = 0; j < p.length; j += PACKED) {
            stored_lines piece = p;
            piece.data += (ptrdiff_t)i * p.line_stride + (ptrdiff_t)j * p.step;
            piece.tile += (ptrdiff_t)i * p.pitch + (ptrdiff_t)j;
            piece.lines = smaller(most_lines, p.lines - i);
            piece.length = smaller(PACKED, p.length - j);
            move_packed(reads, piece);
        }
}

void read_lines(const stored_lines *p) { convert_lines(true, *p); }
void write_lines(const stored_lines *p) { convert_lines(false, *p); }

void read_run(const char *from, int type, ptrdiff_t step, size_t n, real *to)
{
    if (step == (ptrdiff_t)loss_type_size(type))
        read_dense(from, type, n, to);
    else
        read_lines(&(stored_lines){(char *)from, type, 1, n, 0, step, to});
}

void write_run(const real *from, size_t n, char *to, int type, ptrdiff_t step)
{
    if (step == (ptrdiff_t)loss_type_size(type))
        write_dense(from, n, to, type);
    else
        write_lines(&(stored_lines){to, type, 1, n, 0, step, (real *)from});
}
