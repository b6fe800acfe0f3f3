/* Checks on the indices of a sparse X. Kernels notice a bad one, and plain loops then name it. */
#include <inttypes.h>

#include "families/linear/model.h"

static int64_t signed_index(const view *v, size_t i)
{
    return loss_read_integer(corner(*v, i, 0).data, v->type);
}

loss_status loss_linear_check_starts(const model *m, const sparse_lines *x)
{
    const view *starts = &x->start;
    const size_t lines = x->count;
    const size_t nonzeros = x->nonzeros;
    if (m->kernels->ascend(*starts, lines + 1) && signed_index(starts, 0) >= 0 &&
        (uint64_t)signed_index(starts, lines) <= nonzeros)
        return LOSS_OK;
    int64_t last = 0;
    size_t i = 0;
    for (; i < lines && signed_index(starts, i) >= last &&
           (uint64_t)signed_index(starts, i) <= nonzeros;
         i++)
        last = signed_index(starts, i);
    return REJECT(x == &m->x_rows ? "row_start" : "column_start", at_row(i),
                  "is %" PRId64 ", but must be from %" PRId64 "%s to %zu (nonzeros)",
                  signed_index(starts, i), last, i ? " (the one before)" : "", nonzeros);
}

typedef struct range_check {
    const linear_kernels *kernels;
    view indices;
    size_t limit;
    atomic_bool fails;
} range_check;

static void check_some(void *context, size_t begin, size_t end)
{
    range_check *c = context;
    if (!c->kernels->all_below(corner(c->indices, begin, 0), end - begin, c->limit))
        c->fails = true;
}

static loss_status check_range(const model *m, const sparse_lines *x)
{
    const view *indices = &x->index;
    const size_t first = start_of(x, 0);
    const size_t end = start_of(x, x->count);
    const size_t limit = x == &m->x_rows ? m->features : m->rows;
    if (first == end)
        return LOSS_OK;
    range_check c = {m->kernels, corner(*indices, first, 0), limit};
    loss_linear_share(m, end - first, loss_type_size(indices->type), check_some, &c);
    if (!c.fails)
        return LOSS_OK;
    size_t i = first;
    while (i + 1 < end && (uint64_t)signed_index(indices, i) < limit)
        i++;
    return REJECT(x == &m->x_rows ? "column" : "row", at_row(i),
                  "is %" PRId64 ", but must be in [0, %zu)", signed_index(indices, i), limit);
}

/* The square of a sum is not the sum of the squares. */
loss_status loss_linear_check_repeats(const model *m, size_t *last_row)
{
    memset(last_row, 0xFF, m->features * sizeof *last_row);
    for (size_t row = 0, i = start_of(&m->x_rows, 0); row < m->rows; row++)
        for (const size_t end = start_of(&m->x_rows, row + 1); i < end; i++) {
            const size_t column = index_in(&m->x_rows.index, i);
            if (last_row[column] == row)
                return REJECT(
                    "column", at_row(i),
                    "repeats %zu in row %zu, but the Hessian's diagonal needs such entries summed",
                    column, row);
            last_row[column] = row;
        }
    return LOSS_OK;
}

loss_status loss_linear_check_lines(const model *m, const sparse_lines *x)
{
    TRY(m->format == COO ? check_range(m, &m->x_columns) : loss_linear_check_starts(m, x));
    return check_range(m, m->format == COO ? &m->x_rows : x);
}
