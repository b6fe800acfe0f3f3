#include "engine/arrays.h"

#include <inttypes.h>

loss_status loss_check_size(shape extents)
{
    const uint64_t most = sizeof(size_t) > 4 ? LOSS_MOST_ELEMENTS : PTRDIFF_MAX;
    size_t rows;
    size_t elements;
    if (__builtin_mul_overflow(extents.outer, extents.inner, &rows) ||
        __builtin_mul_overflow(rows, extents.classes, &elements) ||
        larger(elements, larger(extents.classes, extents.inner)) > most)
        return REFUSE(NULL,
                      "the shape (%zu, %zu, %zu) is too large: the limit is %" PRIu64 " elements",
                      extents.outer, extents.classes, extents.inner, most);
    return LOSS_OK;
}

/* Whether every axis steps over all that the axes with smaller strides span. */
static bool has_distinct_elements(const size_t extent[3], const ptrdiff_t stride[3], size_t size)
{
    for (int a = 0; a < 3; a++) {
        size_t spanned = size;
        for (int b = 0; b < 3; b++)
            if (b != a && stride_size(stride[b]) <= stride_size(stride[a]))
                spanned += (extent[b] - 1) * stride_size(stride[b]);
        if (extent[a] > 1 && stride_size(stride[a]) < spanned)
            return false;
    }
    return true;
}

loss_status loss_read_strides(const loss_input *given, const array_argument *expected, view *v,
                              span *bytes)
{
    const size_t size = loss_type_size(v->type);
    ptrdiff_t stride[3];
    const size_t extent[] = {expected->shape.outer, expected->shape.classes, expected->shape.inner};
    ptrdiff_t below = 0;
    ptrdiff_t reach = (ptrdiff_t)size;
    for (int a = 0; a < 3; a++) {
        ptrdiff_t last = 0;
        stride[a] = 0;
        if (extent[a] > 1 &&
            (__builtin_mul_overflow(given->stride[a], size, &stride[a]) ||
             __builtin_mul_overflow(stride[a], extent[a] - 1, &last) ||
             __builtin_add_overflow(reach, last < 0 ? -(size_t)last : (size_t)last, &reach)))
            return REFUSE(expected->name, ".stride[%d] is %td: its offsets overflow", a,
                          given->stride[a]);
        below += last < 0 ? -last : 0;
    }
    if (expected->is_output && !has_distinct_elements(extent, stride, size))
        return REFUSE(expected->name,
                      "has the strides (%td, %td, %td), by which its elements overlap",
                      given->stride[0], given->stride[1], given->stride[2]);
    v->outer_stride = stride[0];
    v->class_stride = stride[1];
    v->row_stride = stride[2];
    bytes->begin = (uintptr_t)given->data - (uintptr_t)below;
    bytes->end = bytes->begin + (uintptr_t)reach;
    return LOSS_OK;
}

/* The arc that an array covers on a circle of `period` bytes. */
static span arc_of(const view *v, shape s, size_t period)
{
    const size_t extent[] = {s.outer, s.classes, s.inner};
    const ptrdiff_t stride[] = {v->outer_stride, v->class_stride, v->row_stride};
    uintptr_t begin = (uintptr_t)v->data;
    size_t length = loss_type_size(v->type);
    for (int a = 0; a < 3; a++)
        if (stride_size(stride[a]) % period != 0) {
            const size_t reach = (extent[a] - 1) * stride_size(stride[a]);
            begin -= stride[a] < 0 ? reach : 0;
            length += reach;
        }
    return (span){begin % period, begin % period + length};
}

bool loss_views_interleave(const view *a, shape a_shape, const view *b, shape b_shape)
{
    const ptrdiff_t strides[] = {a->outer_stride, a->class_stride, a->row_stride,
                                 b->outer_stride, b->class_stride, b->row_stride};
    for (size_t i = 0; i < sizeof strides / sizeof *strides; i++) {
        const size_t period = stride_size(strides[i]);
        if (period == 0)
            continue;
        const span x = arc_of(a, a_shape, period);
        const span y = arc_of(b, b_shape, period);
        if ((x.end <= y.begin && y.end <= x.begin + period) ||
            (y.end <= x.begin && x.end <= y.begin + period))
            return true;
    }
    return false;
}
