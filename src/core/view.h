/* A caller's array, seen as a matrix of rows by classes. */
#ifndef LOSS_VIEW_H
#define LOSS_VIEW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/sizes.h"
#include "core/storage.h"

/* Strides are in bytes, and 0 along an axis that the array does not have. Rows are evenly spaced
 * within one index of `outer`, which has even_rows of them; SIZE_MAX if all rows are. */
typedef struct view {
    char *data; /* NULL if the array is absent */
    ptrdiff_t row_stride, class_stride, outer_stride;
    size_t even_rows;
    int type;
    int16_t shift; /* kernels see its values times 2^shift */
    bool adds;     /* what they store is added to it */
} view;

/* A matrix whose rows are evenly spaced. */
static inline view matrix_at(void *data, size_t row_stride, size_t column_stride, int type)
{
    return (view){data, (ptrdiff_t)row_stride, (ptrdiff_t)column_stride, 0, SIZE_MAX, type, 0,
                  false};
}

/* Whether kernels that compute in a type can use its values as they lie. */
static inline bool view_holds(const view *v, int type)
{
    return v->type == type && v->shift == 0 && !v->adds;
}

/* A rectangle of the matrix. */
typedef struct block {
    size_t first_row, rows, first_class, classes;
} block;

static inline char *view_at(const view *v, size_t row, size_t class_index)
{
    ptrdiff_t offset = (ptrdiff_t)class_index * v->class_stride;
    if (row >= v->even_rows) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): even_rows > 0 */
        offset += (ptrdiff_t)(row / v->even_rows) * v->outer_stride;
        row %= v->even_rows;
    }
    return v->data + (offset + (ptrdiff_t)row * v->row_stride);
}

static inline size_t place_in_run(const view *v, size_t row)
{
    return row < v->even_rows ? row : row % v->even_rows;
}

/* How many of the `count` rows from `row` on are evenly spaced. */
static inline size_t view_run(const view *v, size_t row, size_t count)
{
    return smaller(v->even_rows - place_in_run(v, row), count);
}

/* A range of rows, as runs of evenly spaced ones. Stepping from run to run needs no division. */
typedef struct row_run {
    char *data;        /* of its first row */
    size_t done, rows; /* the range's rows before it, and its own */
    size_t skipped;    /* the rows of its index of `outer` that come before the range */
} row_run;

static inline row_run first_run(const view *v, size_t row, size_t count, size_t class_index)
{
    return (row_run){view_at(v, row, class_index), 0, view_run(v, row, count),
                     place_in_run(v, row)};
}

/* Moves on by that many runs, of which all but the first are whole. */
static inline void skip_runs(const view *v, size_t count, size_t runs, row_run *r)
{
    r->done += r->rows + (runs - 1) * v->even_rows;
    r->rows = smaller(v->even_rows, count - r->done);
    if (r->rows > 0)
        r->data += (ptrdiff_t)runs * v->outer_stride - (ptrdiff_t)r->skipped * v->row_stride;
    r->skipped = 0;
}

/* How many whole runs of the range there are, from this one on. */
static inline size_t whole_runs(const view *v, size_t count, row_run r)
{
    return r.rows == v->even_rows ? (count - r.done) / r.rows : 0;
}

static inline size_t stride_size(ptrdiff_t stride)
{
    return (size_t)(stride < 0 ? -stride : stride);
}

/* Whether a class's values lie closer together than a row's. */
static inline bool view_is_class_major(const view *v)
{
    return v->row_stride != 0 && stride_size(v->row_stride) < stride_size(v->class_stride);
}

/* Sets even_rows for a batch of `outer` times `rows` rows. */
static inline void view_join_outer(view *v, size_t outer, size_t rows)
{
    if (rows == 1)
        v->row_stride = v->outer_stride;
    const bool even = outer == 1 || (size_t)v->outer_stride == rows * (size_t)v->row_stride;
    v->even_rows = even ? SIZE_MAX : rows;
}

#endif
