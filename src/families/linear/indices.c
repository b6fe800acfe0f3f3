/* Checks on the indices of a sparse X. Kernels notice a bad one, and plain loops then name it. */
#include <inttypes.h>

#include "families/linear/model.h"

static int64_t signed_index(const view *v, size_t i)
{
    return loss_read_integer(corner(*v, i, 0).data, v->type);
}

static loss_status check_starts(const model *m, const char *name, const view *starts, size_t lines)
{
    const size_t nonzeros = m->job->nonzeros;
    if (m->kernels->ascend(*starts, lines + 1) && signed_index(starts, 0) >= 0 &&
        (uint64_t)signed_index(starts, lines) <= nonzeros)
        return LOSS_OK;
    int64_t last = 0;
    size_t i = 0;
    for (; i < lines && signed_index(starts, i) >= last &&
           (uint64_t)signed_index(starts, i) <= nonzeros;
         i++)
        last = signed_index(starts, i);
    return REJECT(name, at_row(i),
                  "is %" PRId64 ", but must be from %" PRId64 "%s to %zu (nonzeros)",
                  signed_index(starts, i), last, i ? " (the one before)" : "", nonzeros);
}

static loss_status check_range(const model *m, const char *name, const view *indices, size_t first,
                               size_t end, size_t limit)
{
    if (first == end || m->kernels->all_below(corner(*indices, first, 0), end - first, limit))
        return LOSS_OK;
    size_t i = first;
    while (i + 1 < end && (uint64_t)signed_index(indices, i) < limit)
        i++;
    return REJECT(name, at_row(i), "is %" PRId64 ", but must be in [0, %zu)",
                  signed_index(indices, i), limit);
}

/* The square of a sum is not the sum of the squares. */
static loss_status check_repeats(const model *m)
{
    size_t *last_row = (size_t *)(void *)(m->scratch + m->last_seen);
    memset(last_row, 0xFF, m->features * sizeof *last_row);
    for (size_t row = 0, i = index_in(&m->row_start, 0); row < m->rows; row++)
        for (const size_t end = index_in(&m->row_start, row + 1); i < end; i++) {
            const size_t column = index_in(&m->column, i);
            if (last_row[column] == row)
                return REJECT(
                    "column", at_row(i),
                    "repeats %zu in row %zu, but the Hessian's diagonal needs such entries summed",
                    column, row);
            last_row[column] = row;
        }
    return LOSS_OK;
}

loss_status loss_linear_check_columns(const model *m)
{
    return check_range(m, "column", &m->column, index_in(&m->row_start, 0),
                       index_in(&m->row_start, m->rows), m->features);
}

loss_status loss_linear_check_indices(const model *m)
{
    if (m->format == COO) {
        TRY(check_range(m, "row", &m->row, 0, m->job->nonzeros, m->rows));
        return check_range(m, "column", &m->column, 0, m->job->nonzeros, m->features);
    }
    if (m->sums_by_columns) {
        TRY(check_starts(m, "column_start", &m->column_start, m->features));
        TRY(check_range(m, "row", &m->row, index_in(&m->column_start, 0),
                        index_in(&m->column_start, m->features), m->rows));
    }
    if (m->format == CSC)
        return LOSS_OK;
    TRY(check_starts(m, "row_start", &m->row_start, m->rows));
    if (!m->checks_columns)
        TRY(loss_linear_check_columns(m));
    return m->job->weight_diagonal.data ? check_repeats(m) : LOSS_OK;
}
