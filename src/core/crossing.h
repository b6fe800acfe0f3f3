/* Batches of long rows in which an array lies transposed, as NHWC does beside NCHW. */
#ifndef LOSS_CROSSING_H
#define LOSS_CROSSING_H

#include "core/plan.h"

#define LONG_ROW 64 /* classes. A tile has many shorter rows in any case */

/* How many rows a walk should take together: those that share a cache line there, or else 1. */
static inline size_t crossed_rows(const plan *p)
{
    for (unsigned roles = p->batch.classes >= LONG_ROW ? p->batch.roles : 0; roles;) {
        const view *v = &p->batch.array[take_role(&roles)];
        if (view_is_class_major(v))
            return smaller(smaller(v->even_rows, p->batch.rows), CACHE_LINE / sizeof(float));
    }
    return 1;
}

#endif
