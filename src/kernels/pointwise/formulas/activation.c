/* The sigmoid h by itself, or its backward product v h (1 - h). */
#include "kernels/pointwise/sigmoid.h"

INLINE void activate(const cursor *c, size_t i, size_t n, const real *upstream, real *out)
{
    const probability s = sigmoid(element_at(c, i, n));
    store_some(out + i, upstream ? times(load_some(upstream + i, n), s.slope) : s.h, n);
}

void KERNEL(sigmoid)(formula_tile *e)
{
    e->t = e->upstream ? e->upstream : e->z; /* which the stage then fetches ahead */
    stage_odds(e);
    drain(&e->unstreamed);
    const cursor c = cursor_on(e);
    const real *upstream = e->upstream;
    real *out = upstream ? e->gradient : e->activation;
    const size_t count = e->count;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        activate(&c, i, LANES, upstream, out);
    if (i < count)
        activate(&c, i, count - i, upstream, out);
}
