#include "kernels/softmax/curvature.h"

INLINE vec direction_at(strip at, line direction, line slope, strip_vector j)
{
    return slope.data ? get(at, direction, j) * get(at, slope, j) : get(at, direction, j);
}

INLINE void scan_strips(sheet *s, curvature *c, bool sloped)
{
    FOR_STRIPS (at, s) {
        const line exponential = line_of(s, at, c->softmax->exponentials);
        const line direction = line_of(s, at, c->direction);
        const line slope = sloped ? line_of(s, at, c->slope) : (line){0};
        accumulator at_peak = {0};
        accumulator off_peak = {0};
        FOR_VECTORS (j, at) {
            const vec e = get(at, exponential, j);
            const vec d = direction_at(at, direction, slope, j);
            add(&at_peak, only(equal(e, splat(1)), d), j.index);
            add(&off_peak, only(not_equal(e, splat(1)), times(e, d)), j.index);
        }
        report_sum(s, at, c->at_peak, &at_peak);
        report_sum(s, at, c->off_peak, &off_peak);
    }
}

void scan_direction(sheet *restrict s, void *restrict columns)
{
    curvature *c = columns;
    if (c->slope < 0)
        scan_strips(s, c, false);
    else
        scan_strips(s, c, true);
}

INLINE void emit_strips(const sheet *s, const curvature *c, bool sloped, bool directed)
{
    FOR_STRIPS (at, s) {
        const line exponential = line_of(s, at, c->softmax->exponentials);
        const line direction = line_of(s, at, c->direction);
        const line slope = sloped ? line_of(s, at, c->slope) : (line){0};
        const line out = line_of(s, at, c->product);
        const vec rest = get_row(at, c->softmax->rest);
        const vec inverse = get_row(at, c->softmax->inverse_sum);
        const vec inner = get_row(at, c->inner);
        const vec outer = get_row(at, c->outer);
        const vec at_peak = directed ? get_row(at, c->at_peak) : splat(0);
        const vec off_peak = directed ? get_row(at, c->off_peak) : splat(0);
        const mask counts = is_nonzero(inner) | is_nonzero(outer);
        FOR_VECTORS (j, at) {
            const vec e = get(at, exponential, j);
            /* S times the direction's distance from its mean under s, and S times that mean. For
             * the diagonal, the direction is 1 at this class alone. */
            vec centred = (1 - e) + rest;
            vec mean = e;
            if (directed) {
                const vec d = direction_at(at, direction, slope, j);
                centred = (d - at_peak) + (d * rest - off_peak);
                mean = at_peak + off_peak;
            }
            const vec y = times(e * inverse, mul_add(outer, mean, times(centred, inner)) * inverse);
            put(at, out, j, only(counts, y));
        }
    }
}

void emit_curvature(sheet *restrict s, void *restrict columns)
{
    const curvature *c = columns;
    if (!s->matrix[c->direction].data)
        emit_strips(s, c, false, false);
    else if (c->slope < 0)
        emit_strips(s, c, false, true);
    else
        emit_strips(s, c, true, true);
}
