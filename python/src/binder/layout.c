#include "binder/layout.h"

#include <stdlib.h>

/* A broadcast dimension has no place in memory, and keeps the one it has in the shape. */
static bool lies_below(ptrdiff_t a, ptrdiff_t b) { return a != 0 && llabs(a) < llabs(b); }

/* The end of the run of row dimensions from `begin` on that one stride walks. */
static int end_of_run(const layout *plan, const ptrdiff_t *stride, int begin)
{
    int end = begin + 1;
    for (; end < plan->count; end++) {
        const int below = plan->order[end];
        if (stride[plan->order[end - 1]] != stride[below] * plan->shape[below])
            break;
    }
    return end;
}

static void order_rows(layout *plan, const ptrdiff_t *stride)
{
    const bool has_classes = plan->shape[plan->axis] > 1;
    plan->count = plan->before_classes = 0;
    for (int d = 0; d < plan->ndim; d++) {
        if (d == plan->axis || plan->shape[d] == 1)
            continue;
        int at = plan->count++;
        for (; stride && at > 0 && lies_below(stride[plan->order[at - 1]], stride[d]); at--)
            plan->order[at] = plan->order[at - 1];
        plan->order[at] = d;
        plan->before_classes +=
            stride ? !has_classes || !lies_below(stride[d], stride[plan->axis]) : d < plan->axis;
    }
}

void plan_layout(layout *plan, const ptrdiff_t *prediction, const ptrdiff_t *target)
{
    order_rows(plan, prediction);

    /* With all rows on one side of the classes, the split is free to bridge a slice's gap. */
    plan->split = plan->by_samples ? plan->shape[0] != 1 : plan->before_classes;
    if (prediction && (plan->split == 0 || plan->split == plan->count)) {
        int gap = end_of_run(plan, prediction, 0);
        if (target && gap >= plan->count)
            gap = end_of_run(plan, target, 0);
        if (gap < plan->count)
            plan->split = gap;
    }

    plan->outer = plan->inner = 1;
    plan->classes = (size_t)plan->shape[plan->axis];
    for (int i = 0; i < plan->count; i++)
        *(i < plan->split ? &plan->outer : &plan->inner) *= (size_t)plan->shape[plan->order[i]];

    /* The library has one way to say "empty". */
    if (plan->classes == 0 || plan->inner == 0) {
        plan->outer = 0;
        plan->inner = 1;
        plan->classes += plan->classes == 0;
    }
}

bool fold_strides(const layout *plan, const ptrdiff_t *stride, ptrdiff_t folded[3])
{
    const int split = plan->split;
    folded[0] = split > 0 ? stride[plan->order[split - 1]] : 0;
    folded[1] = plan->classes > 1 ? stride[plan->axis] : 0;
    folded[2] = split < plan->count ? stride[plan->order[plan->count - 1]] : 0;
    return plan->outer == 0 ||
           (end_of_run(plan, stride, 0) >= split && end_of_run(plan, stride, split) >= plan->count);
}

bool lies_across(const layout *plan, const ptrdiff_t *stride)
{
    ptrdiff_t folded[3];
    return fold_strides(plan, stride, folded) && lies_below(folded[0], folded[2]);
}

void dense_strides(const layout *plan, bool per_element, ptrdiff_t *stride)
{
    for (int d = 0; d < plan->ndim; d++)
        stride[d] = 1;
    stride[plan->axis] = 0;

    ptrdiff_t step = 1;
    for (int i = plan->count; i >= 0; i--) {
        if (per_element && i == plan->before_classes) {
            stride[plan->axis] = step;
            step *= plan->shape[plan->axis];
        }
        if (i > 0) {
            stride[plan->order[i - 1]] = step;
            step *= plan->shape[plan->order[i - 1]];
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

void unfold_index(const layout *plan, size_t row, size_t class_index, ptrdiff_t *index)
{
    for (int d = 0; d < plan->ndim; d++)
        index[d] = d == plan->axis ? (ptrdiff_t)class_index : 0;
    for (int i = plan->count - 1; i >= 0; i--) {
        const size_t length = (size_t)plan->shape[plan->order[i]];
        index[plan->order[i]] = (ptrdiff_t)(row % length);
        row /= length;
    }
}
