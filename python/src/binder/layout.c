#include "binder/layout.h"

#include <stdlib.h>

/* A broadcast dimension has no place in memory, and keeps the one it has in the shape. */
static bool lies_below(ptrdiff_t a, ptrdiff_t b) { return a != 0 && llabs(a) < llabs(b); }

/* The end of the run of row dimensions from `begin` on that one stride walks. */
static int end_of_run(const layout *l, const ptrdiff_t *stride, int begin)
{
    int end = begin + 1;
    for (; end < l->count; end++) {
        const int below = l->order[end];
        if (stride[l->order[end - 1]] != stride[below] * l->shape[below])
            break;
    }
    return end;
}

static void order_rows(layout *l, const ptrdiff_t *stride)
{
    const bool has_classes = l->shape[l->axis] > 1;
    l->count = l->before_classes = 0;
    for (int d = 0; d < l->ndim; d++) {
        if (d == l->axis || l->shape[d] == 1)
            continue;
        int at = l->count++;
        for (; stride && at > 0 && lies_below(stride[l->order[at - 1]], stride[d]); at--)
            l->order[at] = l->order[at - 1];
        l->order[at] = d;
        l->before_classes +=
            stride ? !has_classes || !lies_below(stride[d], stride[l->axis]) : d < l->axis;
    }
}

void choose_layout(layout *l, const ptrdiff_t *prediction, const ptrdiff_t *target)
{
    order_rows(l, prediction);

    /* With all rows on one side of the classes, the split is free to bridge a slice's gap. */
    l->split = l->by_samples ? l->shape[0] != 1 : l->before_classes;
    if (prediction && (l->split == 0 || l->split == l->count)) {
        int gap = end_of_run(l, prediction, 0);
        if (target && gap >= l->count)
            gap = end_of_run(l, target, 0);
        if (gap < l->count)
            l->split = gap;
    }

    l->outer = l->inner = 1;
    l->classes = (size_t)l->shape[l->axis];
    for (int i = 0; i < l->count; i++)
        *(i < l->split ? &l->outer : &l->inner) *= (size_t)l->shape[l->order[i]];

    /* The library has one way to say "empty". */
    if (l->classes == 0 || l->inner == 0) {
        l->outer = 0;
        l->inner = 1;
        l->classes += l->classes == 0;
    }
}

bool fold_strides(const layout *l, const ptrdiff_t *stride, ptrdiff_t folded[3])
{
    const int split = l->split;
    folded[0] = split > 0 ? stride[l->order[split - 1]] : 0;
    folded[1] = l->classes > 1 ? stride[l->axis] : 0;
    folded[2] = split < l->count ? stride[l->order[l->count - 1]] : 0;
    return l->outer == 0 ||
           (end_of_run(l, stride, 0) >= split && end_of_run(l, stride, split) >= l->count);
}

bool lies_across(const layout *l, const ptrdiff_t *stride)
{
    ptrdiff_t folded[3];
    return fold_strides(l, stride, folded) && lies_below(folded[0], folded[2]);
}

void dense_strides(const layout *l, bool per_element, ptrdiff_t *stride)
{
    for (int d = 0; d < l->ndim; d++)
        stride[d] = 1;
    stride[l->axis] = 0;

    ptrdiff_t step = 1;
    for (int i = l->count; i >= 0; i--) {
        if (per_element && i == l->before_classes) {
            stride[l->axis] = step;
            step *= l->shape[l->axis];
        }
        if (i > 0) {
            stride[l->order[i - 1]] = step;
            step *= l->shape[l->order[i - 1]];
        }
    }
}

void dense_like(const ptrdiff_t extent[3], const ptrdiff_t *like, ptrdiff_t stride[3])
{
    size_t rank[3] = {0}; /* a broadcast axis is the slowest */
    for (int d = 0; like && d < 3; d++)
        rank[d] = (size_t)llabs(like[d]) - 1;
    for (int d = 0; d < 3; d++) {
        stride[d] = 1;
        for (int e = 0; e < 3; e++)
            if (rank[e] < rank[d] || (rank[e] == rank[d] && e > d))
                stride[d] *= extent[e];
    }
}

void unfold_index(const layout *l, size_t row, size_t class_index, ptrdiff_t *index)
{
    for (int d = 0; d < l->ndim; d++)
        index[d] = d == l->axis ? (ptrdiff_t)class_index : 0;
    for (int i = l->count - 1; i >= 0; i--) {
        const size_t length = (size_t)l->shape[l->order[i]];
        index[l->order[i]] = (ptrdiff_t)(row % length);
        row /= length;
    }
}
