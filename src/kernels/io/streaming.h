/* Outputs that are too large for the cache leave it by streaming stores, whole lines at a time. */
#ifndef LOSS_KERNELS_STREAMING_H
#define LOSS_KERNELS_STREAMING_H

#include "kernels/io/tile.h"

#define LINE_VALUES (CACHE_LINE / sizeof(real))

/* Lines that have yet to be streamed. */
typedef struct unstreamed {
    const real *from;
    real *to;
    size_t count;
} unstreamed;

/* finish_streaming must follow the last one. */
INLINE void drain(unstreamed *out)
{
    const unstreamed left = *out;
    for (size_t i = 0; i < left.count; i += LANES)
        stream(left.to + i, load(left.from + i));
    out->count = 0;
}

/* The start of a line, which waits for the next run to complete it. A plain store would fetch that
 * line and its neighbours, and hold up the streaming ones. */
typedef struct partial_line {
    ALIGNED real values[LINE_VALUES];
    real *to;
    size_t count;
} partial_line;

#define start_streaming VARIANT(start_streaming)

/* Deals with the ends of a run, and returns what lies between. */
unstreamed start_streaming(const real *from, size_t n, real *to, partial_line *s);

INLINE void store_partial_line(const partial_line *s) { copy(s->values, s->count, s->to); }

#endif
