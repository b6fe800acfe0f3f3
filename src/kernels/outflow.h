/* Outputs that are too large for the cache leave it by streaming stores, whole lines at a time. */
#ifndef LOSS_KERNELS_OUTFLOW_H
#define LOSS_KERNELS_OUTFLOW_H

#include "kernels/tile.h"

#define CACHE_LINE (64 / sizeof(real))

/* Lines that have yet to be streamed. */
typedef struct outflow {
    const real *from;
    real *to;
    size_t count;
} outflow;

/* finish_streaming must follow the last one. */
INLINE void drain(outflow *out)
{
    const outflow left = *out;
    for (size_t i = 0; i < left.count; i += LANES)
        stream(left.to + i, load(left.from + i));
    out->count = 0;
}

/* The start of a line, which waits for the next run to complete it. A plain store would fetch that
 * line and its neighbours, and hold up the streaming ones. */
typedef struct seam {
    ALIGNED real values[CACHE_LINE];
    real *to;
    size_t count;
} seam;

#define start_outflow VARIANT(start_outflow)

/* Deals with the ends of a run, and returns what lies between. */
outflow start_outflow(const real *from, size_t n, real *to, seam *s);

INLINE void close_seam(const seam *s) { copy(s->values, s->count, s->to); }

#endif
