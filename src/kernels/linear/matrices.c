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

/* Two matrices, turned if need be so that they are walked along their rows. */
typedef struct aligned_pair {
    view to, from;
    size_t lines, length;
    bool turned;
} aligned_pair;

INLINE aligned_pair align(view to, view from, size_t rows, size_t columns, bool turns)
{
    return turns ? (aligned_pair){transposed(to), transposed(from), columns, rows, true}
                 : (aligned_pair){to, from, rows, columns, false};
}

INLINE bool has_lines(const view *v)
{
    return v->type == REAL_TYPE && v->class_stride == sizeof(real);
}
INLINE real *line_in(const view *v, size_t i) { return (real *)corner(*v, i, 0).data; }

INLINE tile as_tile(const view *v)
{
    return (tile){(real *)v->data, v->row_stride / (ptrdiff_t)sizeof(real), false};
}

typedef enum operation { ADD_SCALED, SUBTRACT, SUBTRACT_VALUE, MULTIPLY } operation;

INLINE vec operate(operation what, vec x, vec y, vec value)
{
    return what == ADD_SCALED       ? x + value * y
           : what == SUBTRACT       ? x - y
           : what == SUBTRACT_VALUE ? x - value
                                    : times(y, x);
}

INLINE void combine(operation what, real *to, const real *x, const real *y, vec value, size_t n)
{
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        store(to + i, operate(what, load(x + i), load(y + i), value));
    if (i < n)
        store_partial(to + i,
                      operate(what, load_partial(x + i, n - i), load_partial(y + i, n - i), value),
                      n - i);
}

static void transfer(view to, view from, size_t rows, size_t columns, double scale, bool adds)
{
    const aligned_pair p =
        align(to, from, rows, columns, columns == 1 ? rows > 1 : view_is_class_major(&to));
    if (has_lines(&p.to) && scale == 1 && !adds) {
        const tile lines = as_tile(&p.to);
        load_block(&p.from, &(block){0, p.lines, 0, p.length}, &lines);
        return;
    }
    if (has_lines(&p.to) && has_lines(&p.from) && adds) {
        for (size_t i = 0; i < p.lines; i++)
            combine(ADD_SCALED, line_in(&p.to, i), line_in(&p.to, i), line_in(&p.from, i),
                    splat(scale), p.length);
        return;
    }
    ALIGNED real spare[TRANSFER_LINES * TILE / 4];
    view result = p.to;
    result.adds = adds;
    for (size_t i = 0; i < p.lines; i += TRANSFER_LINES)
        for (size_t j = 0; j < p.length; j += TILE / 4) {
            const block b = {i, smaller(TRANSFER_LINES, p.lines - i), j,
                             smaller(TILE / 4, p.length - j)};
            const real *x = load_run(&p.from, &b, spare);
            for (size_t k = 0; k < b.rows * b.classes; k++)
                spare[k] = (lane)scale * x[k];
            store_run(spare, &b, &result);
        }
}

static void subtract_row(view to, view from, const void *row, size_t rows, size_t columns)
{
    aligned_pair p = align(to, from, rows, columns, to.row_stride == sizeof(real));
    if (!has_lines(&p.from)) {
        transfer(to, from, rows, columns, 1, false);
        p.from = p.to;
    }
    const real *values = row;
    for (size_t i = 0; i < p.lines; i++) {
        real *line = line_in(&p.to, i);
        const real *x = line_in(&p.from, i);
        if (p.turned)
            combine(SUBTRACT_VALUE, line, x, x, splat(values[i]), p.length);
        else
            combine(SUBTRACT, line, x, values, splat(1), p.length);
    }
}

static void scale_by(view to, view by, size_t rows, size_t columns)
{
    const aligned_pair p = align(to, by, rows, columns, to.row_stride == sizeof(real));
    for (size_t i = 0; i < p.lines; i++)
        combine(MULTIPLY, line_in(&p.to, i), line_in(&p.to, i), line_in(&p.from, i), splat(1),
                p.length);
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
    multiply_dense,
    gather,
    scatter,
    sort_entries,
    scatter_bucket,
    add_totals,
    scatter_doubled,
    add_doubled,
    all_below,
    ascend,
    add_dense_gram,
    add_sparse_gram,
    symmetrise,
    transfer,
    subtract_row,
    scale_by,
    zero_block,
    fold,
    sum_of_squares,
    column_is_finite,
    list_rows,
    multiply_packed,
    can_multiply_pairs,
    deliver,
};
