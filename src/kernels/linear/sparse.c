/* Products with rows of a CSR matrix. An entry meets one value, or a padded line of them. */
#include "kernels/linear/linear.h"

#define FETCH_DISTANCE 512 /* entries */

typedef struct entries {
    const real *value;
    const char *column;
    size_t count;
} entries;

INLINE entries entries_of(const sparse_rows *x, size_t row, int type)
{
    const view *starts = &x->row_start;
    const int64_t begin = loss_read_integer(view_at(starts, x->first_row + row, 0), starts->type);
    const int64_t end = loss_read_integer(view_at(starts, x->first_row + row + 1, 0), starts->type);
    return (entries){(const real *)x->values.data + begin,
                     x->column.data + (size_t)begin * loss_type_size(type), (size_t)(end - begin)};
}

INLINE size_t index_at(const char *indices, size_t i, int type)
{
    return (size_t)loss_read_integer(indices + i * loss_type_size(type), type);
}

/* The loops are too slow to start the hardware's prefetch in time. */
INLINE void fetch_entries(entries e, int type, size_t i)
{
    prefetch(e.value + i, FETCH_DISTANCE * sizeof(real));
    prefetch(e.column + i * loss_type_size(type), FETCH_DISTANCE * loss_type_size(type));
}

/* ---- Z += X W' ---- */

/* W is volatile so that GCC does not build vectors from single loads, at a third of the speed. */
INLINE void gather_value(entries e, int type, const volatile real *w, real *z)
{
    lane sum[4] = {0};
    size_t i = 0;
    for (; i + 4 <= e.count; i += 4) {
        fetch_entries(e, type, i);
        UNROLL (j, 4)
            sum[j] += e.value[i + j] * w[index_at(e.column, i + j, type)];
    }
    for (; i < e.count; i++)
        sum[0] += e.value[i] * w[index_at(e.column, i, type)];
    *z += (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

INLINE void gather_group(entries e, int type, const real *w, size_t pitch, real *z)
{
    piece sum = {0};
    for (size_t i = 0; i < e.count; i++) {
        fetch_entries(e, type, i);
        sum += (lane)e.value[i] * *(const stored_piece *)(w + index_at(e.column, i, type) * pitch);
    }
    *(stored_piece *)z += sum;
}

INLINE void gather_vector(entries e, int type, const real *w, size_t pitch, real *z)
{
    vec sum = splat(0);
    for (size_t i = 0; i < e.count; i++) {
        fetch_entries(e, type, i);
        sum += (lane)e.value[i] * load(w + index_at(e.column, i, type) * pitch);
    }
    store(z, load(z) + sum);
}

INLINE void gather_rows(const sparse_rows *x, int type, const real *w, size_t pitch, real *z)
{
    for (size_t row = 0; row < x->rows; row++, z += pitch) {
        const entries e = entries_of(x, row, type);
        if (pitch == 1)
            gather_value(e, type, w, z);
        else if (pitch < LANES)
            for (size_t k = 0; k < x->outputs; k += GROUP)
                gather_group(e, type, w + k, pitch, z + k);
        else
            for (size_t k = 0; k < x->outputs; k += LANES)
                gather_vector(e, type, w + k, pitch, z + k);
    }
}

void multiply_sparse(const sparse_rows *x, const void *w, size_t pitch, void *z)
{
    if (x->column.type == LOSS_INT32)
        gather_rows(x, LOSS_INT32, w, pitch, z);
    else
        gather_rows(x, LOSS_INT64, w, pitch, z);
}

/* ---- S += X' G ---- */

/* Kahan's step for `count` values, which compilers make one vector. An infinite sum has no
 * excess, and must not turn into NaN. */
INLINE void add_line(real *restrict sum, real *restrict excess, lane x, const lane *restrict g,
                     size_t count)
{
#pragma GCC unroll 1
    for (size_t k = 0; k < count; k++) {
        const lane corrected = x * g[k] - excess[k];
        const lane next = sum[k] + corrected;
        const lane lost = (next - sum[k]) - corrected;
        excess[k] = isnan(next - next) ? 0 : lost;
        sum[k] = next;
    }
}

/* One row's share of the first `outputs` values of each line, `count` at a time. */
INLINE void scatter_row(entries e, int type, const real *g, size_t outputs, size_t pitch,
                        size_t count, real *s)
{
    for (size_t k = 0; k < outputs; k += count) {
        lane factors[LANES];
        memcpy(factors, (const char *)(g + k), count * sizeof(lane));
        for (size_t i = 0; i < e.count; i++) {
            real *line = s + index_at(e.column, i, type) * 2 * pitch + k;
            add_line(line, line + pitch, e.value[i], factors, count);
        }
    }
}

INLINE bool are_zero(const real *g, size_t count)
{
    size_t zeros = 0;
    while (zeros < count && g[zeros] == 0)
        zeros++;
    return zeros == count;
}

INLINE void scatter_rows(const sparse_rows *x, int type, const real *g, size_t pitch, real *s)
{
    for (size_t row = 0; row < x->rows; row++, g += pitch) {
        if (are_zero(g, x->outputs))
            continue;
        const entries e = entries_of(x, row, type);
        if (pitch == 1)
            scatter_row(e, type, g, 1, 1, 1, s);
        else if (pitch < LANES)
            scatter_row(e, type, g, x->outputs, pitch, GROUP, s);
        else
            scatter_row(e, type, g, x->outputs, pitch, LANES, s);
    }
}

void scatter_sparse(const sparse_rows *x, const void *g, size_t pitch, void *s)
{
    if (x->column.type == LOSS_INT32)
        scatter_rows(x, LOSS_INT32, g, pitch, s);
    else
        scatter_rows(x, LOSS_INT64, g, pitch, s);
}

/* ---- Indices ---- */

bool all_below(view indices, size_t count, size_t limit)
{
    if (indices.type == LOSS_INT64) {
        size_t signs = 0;
        for (size_t i = 0; i < count; i++) {
            const size_t index = index_at(indices.data, i, LOSS_INT64);
            signs |= index | (limit - 1 - index);
        }
        return signs <= PTRDIFF_MAX;
    }
    uint32_t largest = 0; /* as which a negative index counts */
    for (size_t i = 0; i < count; i++) {
        const uint32_t index = (uint32_t)index_at(indices.data, i, LOSS_INT32);
        largest = index > largest ? index : largest;
    }
    return largest <= INT32_MAX && largest < limit;
}
