/* What linear models do to dense matrices, and their table of kernels. */
#include "kernels/io/row_inputs.h"
#include "kernels/linear/linear.h"
#include "simd/sum.h"

#define MOST_INNER_ROWS 24          /* beyond, transposing B pays */
#define TRANSFER_LINES ((size_t)16) /* enough for a transpose to move whole vectors */

static void multiply_dense(const product *p)
{
    const product other = flipped(*p);
    const size_t thinness = smaller(p->m, p->n);
    if (p->a.class_stride == sizeof(real) && p->b.row_stride == sizeof(real) &&
        thinness <= MOST_INNER_ROWS && thinness * LANES <= p->k)
        multiply_inner(p->m <= p->n ? p : &other);
    else
        multiply_outer(p->n == 1 || (p->m > 1 && view_is_class_major(&p->c)) ? &other : p);
}

static void transfer(view to, view from, size_t rows, size_t columns, double scale, bool adds)
{
    if (columns == 1 ? rows > 1 : view_is_class_major(&to)) {
        const size_t lines = columns;
        columns = rows;
        rows = lines;
        to = transposed(to);
        from = transposed(from);
    }
    const bool has_lines = to.type == REAL_TYPE && to.class_stride == sizeof(real);
    const ptrdiff_t pitch = to.row_stride / (ptrdiff_t)sizeof(real);
    if (has_lines && scale == 1 && !adds) {
        load_block(&from, &(block){0, rows, 0, columns}, &(tile){(real *)to.data, pitch, false});
        return;
    }
    ALIGNED real given[TRANSFER_LINES * TILE / 4];
    ALIGNED real result[TRANSFER_LINES * TILE / 4];
    for (size_t i = 0; i < rows; i += TRANSFER_LINES)
        for (size_t j = 0; j < columns; j += TILE / 4) {
            const block b = {i, smaller(TRANSFER_LINES, rows - i), j,
                             smaller(TILE / 4, columns - j)};
            const tile staged = {result, (ptrdiff_t)b.classes, false};
            const real *x = load_run(&from, &b, given);
            if (adds)
                load_block(&to, &b, &staged);
            for (size_t k = 0; k < b.rows * b.classes; k++)
                result[k] = adds ? result[k] + (lane)scale * x[k] : (lane)scale * x[k];
            store_block(&staged, &b, &to);
        }
}

static void fold(void *sums, void *excesses, const void *parts, size_t bytes)
{
    real *sum = sums;
    real *excess = excesses;
    for (size_t i = 0; i < bytes / sizeof(real); i += LANES) {
        accumulator a = {.sum = load(sum + i), .excess = load(excess + i)};
        add_block(&a, load((const real *)parts + i));
        store(sum + i, a.sum);
        store(excess + i, a.excess);
    }
}

static double sum_of_squares(view v, size_t rows, size_t columns)
{
    const bool flips = columns == 1 || view_is_class_major(&v);
    const view lines = flips ? transposed(v) : v;
    const size_t count = flips ? columns : rows;
    const size_t length = flips ? rows : columns;
    const size_t together = length < TILE ? TILE / length : 1;
    term_sum total = {0};
    ALIGNED real squares[TILE];
    for (size_t i = 0; i < count; i += together)
        for (size_t j = 0; j < length; j += TILE) {
            const block b = {i, smaller(together, count - i), j, smaller(TILE, length - j)};
            const real *x = load_run(&lines, &b, squares);
            for (size_t k = 0; k < b.rows * b.classes; k++)
                squares[k] = x[k] * x[k];
            add_terms(&total, squares, b.rows * b.classes);
        }
    return term_total(&total);
}

static bool column_is_finite(view v, size_t rows)
{
    ALIGNED real spare[TILE];
    mask found = first_lanes(0);
    for (size_t first = 0; first < rows; first += TILE) {
        const size_t n = smaller(TILE, rows - first);
        const real *x = load_run(&v, &(block){first, n, 0, 1}, spare);
        for (size_t i = 0; i < n; i += LANES)
            found |= is_not_finite(load_some(x + i, smaller(LANES, n - i)));
    }
    return !any(found);
}

static size_t list_rows(const plan *p, size_t *next, size_t end, size_t most, size_t *list)
{
    size_t count = 0;
    while (*next < end && count < most) {
        const size_t rows = smaller(ROWS, end - *next);
        row_inputs in;
        load_row_inputs(p, *next, rows, &in);
        for (size_t i = 0; i < rows && count < most; i++, ++*next)
            if (in.weight[i] != 0)
                list[count++] = *next;
    }
    return count;
}

extern const linear_kernels VARIANT(linear_kernels);
const linear_kernels VARIANT(linear_kernels) = {
    multiply_dense, multiply_sparse, scatter_sparse,   all_below, transfer, zero_block,
    fold,           sum_of_squares,  column_is_finite, list_rows,
};
