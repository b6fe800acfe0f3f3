/* A caller's array, seen as a matrix of rows by classes. */
#ifndef LOSS_VIEW_H
#define LOSS_VIEW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sizes.h"
#include "storage.h"

/* Strides are in bytes, and 0 along an axis that the array does not have. Rows are evenly spaced
 * within a slab (one index of `outer`); where slabs follow on evenly too, slab_rows is SIZE_MAX. */
typedef struct view {
    char *data; /* NULL if the array is absent */
    ptrdiff_t row_stride, class_stride, slab_stride;
    size_t slab_rows;
    int type;
} view;

/* A rectangle of the matrix. */
typedef struct block {
    size_t first_row, rows, first_class, classes;
} block;

static inline char *view_at(const view *v, size_t row, size_t class_index)
{
    ptrdiff_t offset = (ptrdiff_t)class_index * v->class_stride;
    if (row >= v->slab_rows) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a slab has rows */
        offset += (ptrdiff_t)(row / v->slab_rows) * v->slab_stride;
        row %= v->slab_rows;
    }
    return v->data + (offset + (ptrdiff_t)row * v->row_stride);
}

/* How many of the `count` rows from `row` on are evenly spaced. */
static inline size_t view_run(const view *v, size_t row, size_t count)
{
    const size_t left = v->slab_rows - (row < v->slab_rows ? row : row % v->slab_rows);
    return smaller(left, count);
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

/* Sets slab_rows for a batch of `slabs` slabs of `rows` rows. */
static inline void view_join_slabs(view *v, size_t slabs, size_t rows)
{
    if (rows == 1)
        v->row_stride = v->slab_stride;
    const bool even = slabs == 1 || (size_t)v->slab_stride == rows * (size_t)v->row_stride;
    v->slab_rows = even ? SIZE_MAX : rows;
}

#endif
