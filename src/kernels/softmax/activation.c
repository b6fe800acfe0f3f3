/* Softmax and log-softmax by themselves, and their backward products with an upstream gradient v:
 * (diag(s) - s s') v and v - s sum(v). */
#include "kernels/rows/bands.h"
#include "kernels/rows/programs.h"
#include "kernels/softmax/cap.h"
#include "kernels/softmax/curvature.h"

typedef struct activation {
    softmax softmax;
    column log_sum, upstream_sum;
} activation;

static void scan_softmax(sheet *s, softmax *x, sweep_kind exponentials)
{
    start_softmax(s, x);
    cap_logits(s, x); /* only a linear model's predictions have a cap, or a temperature */
    find_softmax(s, x, exponentials);
}

static void emit_softmax(sheet *s, void *columns)
{
    const softmax *x = columns;
    scale_rows(s, x->exponentials, x->inverse_sum, ACTIVATION);
}

static void softmax_forward(sheet *s)
{
    softmax x;
    scan_softmax(s, &x, KEEP);
    sweep(s, emit_softmax, &x, EMIT);
}

static void softmax_backward(sheet *s)
{
    softmax x;
    curvature jacobian;
    scan_softmax(s, &x, KEEP);
    start_jacobian(&x, UPSTREAM, GRADIENT, &jacobian);
    FOR_ROWS (i, s) {
        put_column(jacobian.inner, i, splat(1));
        put_column(jacobian.outer, i, splat(0));
    }
    sweep(s, scan_direction, &jacobian, SCAN);
    sweep(s, emit_curvature, &jacobian, EMIT);
}

outcome ROW_KERNEL(softmax)(const plan *p, const chunk *c)
{
    return run_sheets(
        p, c, plan_has(p, UPSTREAM) ? softmax_backward : softmax_forward,
        softmax_matrices(p, plan_has(p, UPSTREAM) || cap_matrices(p) ? cap_matrices(p) : ONE_ROOM));
}

INLINE vec log_probability(vec z, vec m, vec log_sum) { return below_peak(z, m) - log_sum; }

static void emit_log_softmax(sheet *restrict s, void *columns)
{
    const activation *a = columns;
    map_rows(s, PREDICTION, (mapping){log_probability, a->softmax.peak, a->log_sum, splat(0)},
             ACTIVATION);
}

static void log_softmax_forward(sheet *s)
{
    activation a;
    scan_softmax(s, &a.softmax, SCAN);
    FOR_ROWS (i, s)
        put_column(a.log_sum, i, vlog1p(get_column(s, a.softmax.rest, i)));
    sweep(s, emit_log_softmax, &a, EMIT);
}

static void sum_upstream(sheet *s, void *sums) { report_matrix_sums(s, UPSTREAM, sums); }

/* Where v is all 0, so is the product, whatever the logits. */
static void emit_log_softmax_backward(sheet *restrict s, void *columns)
{
    const activation *a = columns;
    FOR_STRIPS (at, s) {
        const line e = line_of(s, at, a->softmax.exponentials);
        const line upstream = line_of(s, at, UPSTREAM);
        const line out = line_of(s, at, GRADIENT);
        const vec sum = get_row(at, a->upstream_sum);
        const vec rest = get_row(at, a->softmax.rest);
        const vec factor = -get_row(at, a->softmax.inverse_sum);
        FOR_VECTORS (j, at) {
            const vec v = get(at, upstream, j);
            put(at, out, j,
                only(is_nonzero(v) | is_nonzero(sum),
                     gradient_times_sum(get(at, e, j), rest, v, sum - v) * factor));
        }
    }
}

static void log_softmax_backward(sheet *s)
{
    activation a;
    scan_softmax(s, &a.softmax, KEEP);
    sweep(s, sum_upstream, a.upstream_sum, SCAN);
    sweep(s, emit_log_softmax_backward, &a, EMIT);
}

outcome ROW_KERNEL(log_softmax)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, plan_has(p, UPSTREAM) ? log_softmax_backward : log_softmax_forward,
                      softmax_matrices(p, 0));
}
