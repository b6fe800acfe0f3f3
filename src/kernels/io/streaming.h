/* Outputs that are too large for the cache leave it by streaming stores, whole lines at a time. */
#ifndef LOSS_KERNELS_STREAMING_H
#define LOSS_KERNELS_STREAMING_H

#include "core/plan.h"
#include "kernels/io/tile.h"

#define LINE_VALUES (CACHE_LINE / sizeof(real))

/* Lines that have yet to be streamed. */
typedef struct unstreamed {
    const real *from;
    real *to;
    size_t count;
} unstreamed;

#define stream_lines VARIANT(stream_lines)
void stream_lines(unstreamed *out, const real *z, const real *t);

/* Meanwhile fetches as much of the inputs z and t, so that reading does not pause. finish_streaming
 * must follow the last call. With the loop inlined here, GCC would keep a formula's pointers in
 * vector registers, where they wait behind all its arithmetic. */
INLINE void drain_before(unstreamed *out, const real *z, const real *t)
{
    if (LANES > 1 && out->count)
        stream_lines(out, z, t);
}

INLINE void drain(unstreamed *out) { drain_before(out, out->from, out->from); }

/* A single lane has no streaming store. */
INLINE bool streams(const batch *b) { return LANES > 1 && b->streams; }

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
