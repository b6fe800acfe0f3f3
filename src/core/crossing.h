/* Batches of long rows in which an array lies transposed, as NHWC does beside NCHW. */
#ifndef LOSS_CROSSING_H
#define LOSS_CROSSING_H

#include "core/plan.h"

/* How many rows a walk should take together: those that share a cache line there, or else 1. */
static inline size_t crossed_rows(const plan *p)
{
    for (unsigned roles = p->batch.classes >= 64 ? p->batch.roles : 0; roles;) {
        const view *v = &p->batch.array[take_role(&roles)];
        if (view_is_class_major(v))
            return smaller(smaller(v->even_rows, p->batch.rows), 16);
    }
    return 1;
}

#endif
