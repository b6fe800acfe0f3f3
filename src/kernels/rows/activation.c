/* Softmax and log-softmax by themselves. The result takes the gradient's place. The backward
 * product of softmax is its Jacobian, diag(s) - s s', times a direction, so it takes the Hessian's;
 * that of log-softmax is a cross-entropy's gradient, and is planned as one. */
#include "kernels/rows/softmax.h"

static void scan(sheet *s)
{
    sweep(s, find_peak, SCAN);
    sweep(s, exponentiate_logits, s->plan->program == LOG_SOFTMAX_FORWARD ? SCAN : KEEP);
    normalise(s, PEAK, REST, INVERSE_SUM);
}

static void emit_softmax(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line e = line_of(s, at, exponential_matrix(s));
        const line out = line_of(s, at, GRADIENT);
        const vec inverse = get_row(at, s->column[INVERSE_SUM]);
        FOR_VECTORS (j, at)
            put(at, out, j, get(at, e, j) * inverse);
    }
}

static void softmax(sheet *s)
{
    scan(s);
    sweep(s, emit_softmax, EMIT);
}

enum { LOG_SUM = SOFTMAX_SPARE_COLUMN };

static void emit_log_softmax(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line out = line_of(s, at, GRADIENT);
        const vec m = get_row(at, s->column[PEAK]);
        const vec log_sum = get_row(at, s->column[LOG_SUM]);
        FOR_VECTORS (j, at)
            put(at, out, j, below_peak(get(at, z, j), m) - log_sum);
    }
}

static void log_softmax(sheet *s)
{
    scan(s);
    FOR_ROWS (i, s)
        put_column(s, LOG_SUM, i, vlog1p(get_column(s, REST, i)));
    sweep(s, emit_log_softmax, EMIT);
}

static void softmax_backward(sheet *s)
{
    scan(s);
    FOR_ROWS (i, s) {
        put_column(s, CURVATURE, i, splat(1));
        put_column(s, OUTER_CURVATURE, i, splat(0));
    }
    sweep(s, scan_direction, SCAN);
    sweep(s, emit_hessian, EMIT);
}

row_program activation_program(const plan *p)
{
    pass *const run = p->program == SOFTMAX_FORWARD    ? softmax
                      : p->program == SOFTMAX_BACKWARD ? softmax_backward
                                                       : log_softmax;
    return (row_program){run, softmax_matrices(p)};
}
