/* Products with rows of a CSR matrix. An entry meets one value, or a line of whole pieces. */
#include "kernels/linear/linear.h"

/* Pieces that a pass over a row's entries keeps in registers. */
#define MOST_PIECES ((size_t)4)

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

INLINE void gather_value(entries e, int type, const real *w, real *z)
{
    lane even = 0;
    lane odd = 0;
    for (size_t i = 0; i + 1 < e.count; i += 2) {
        even += e.value[i] * w[index_at(e.column, i, type)];
        odd += e.value[i + 1] * w[index_at(e.column, i + 1, type)];
    }
    if (e.count % 2)
        even += e.value[e.count - 1] * w[index_at(e.column, e.count - 1, type)];
    *z += even + odd;
}

INLINE void gather_pieces(entries e, int type, const real *w, size_t pitch, size_t pieces, real *z)
{
    piece sum[MOST_PIECES] = {0};
    for (size_t i = 0; i < e.count; i++) {
        const stored_piece *line = (const stored_piece *)(w + index_at(e.column, i, type) * pitch);
#pragma GCC unroll 4
        for (size_t j = 0; j < pieces; j++)
            sum[j] += (lane)e.value[i] * line[j];
    }
#pragma GCC unroll 4
    for (size_t j = 0; j < pieces; j++)
        ((stored_piece *)z)[j] += sum[j];
}

INLINE void gather_rows(const sparse_rows *x, int type, const real *w, size_t pitch, real *z)
{
    for (size_t row = 0; row < x->rows; row++, z += pitch) {
        const entries e = entries_of(x, row, type);
        if (pitch == 1)
            gather_value(e, type, w, z);
        for (size_t k = 0; pitch > 1 && k < pitch; k += MOST_PIECES * PIECE)
#pragma GCC unroll 4
            for (size_t pieces = 1; pieces <= MOST_PIECES; pieces++)
                if (pieces == least(MOST_PIECES, (pitch - k) / PIECE))
                    gather_pieces(e, type, w + k, pitch, pieces, z + k);
    }
}

void multiply_sparse(const sparse_rows *x, const void *w, size_t pitch, void *z)
{
    if (x->column.type == LOSS_INT32)
        gather_rows(x, LOSS_INT32, w, pitch, z);
    else
        gather_rows(x, LOSS_INT64, w, pitch, z);
}

/* Kahan's step. An infinite sum, whose excess is NaN, stays infinite. */
INLINE void add_value(real *sum, real *excess, lane x)
{
    const lane corrected = x - *excess;
    const lane next = *sum + corrected;
    const lane lost = (next - *sum) - corrected;
    *excess = next - next == 0 ? lost : 0;
    *sum = next;
}

INLINE void add_line(real *restrict sum, real *restrict excess, lane x, const real *restrict g,
                     size_t pitch)
{
    const size_t grain = SPARSE_GRAIN / sizeof(real);
    for (size_t k = 0; k < pitch; k += grain)
#pragma GCC unroll 1
        for (size_t j = 0; j < grain; j++) /* which the compiler makes one piece */
            add_value(sum + k + j, excess + k + j, x * g[k + j]);
}

INLINE void scatter_rows(const sparse_rows *x, int type, const real *g, size_t pitch, real *s)
{
    for (size_t row = 0; row < x->rows; row++, g += pitch) {
        size_t zeros = 0;
        while (zeros < x->outputs && g[zeros] == 0)
            zeros++;
        const entries e = entries_of(x, row, type);
        for (size_t i = 0; zeros < x->outputs && i < e.count; i++) {
            real *line = s + index_at(e.column, i, type) * 2 * pitch;
            if (pitch == 1)
                add_value(line, line + 1, e.value[i] * *g);
            else
                add_line(line, line + pitch, e.value[i], g, pitch);
        }
    }
}

void scatter_sparse(const sparse_rows *x, const void *g, size_t pitch, void *s)
{
    if (x->column.type == LOSS_INT64)
        scatter_rows(x, LOSS_INT64, g, pitch, s);
    else if (pitch == 1)
        scatter_rows(x, LOSS_INT32, g, 1, s);
    else
        scatter_rows(x, LOSS_INT32, g, pitch, s);
}

INLINE bool indices_are_below(const char *indices, int type, size_t count, size_t limit)
{
    size_t signs = 0;
    for (size_t i = 0; i < count; i++)
        signs |= index_at(indices, i, type) | (limit - 1 - index_at(indices, i, type));
    return signs <= PTRDIFF_MAX;
}

bool all_below(view indices, size_t count, size_t limit)
{
    return indices.type == LOSS_INT32 ? indices_are_below(indices.data, LOSS_INT32, count, limit)
                                      : indices_are_below(indices.data, LOSS_INT64, count, limit);
}
