#include "kernels/softmax/comparison.h"

#include "kernels/softmax/entropy.h"

static void find_peaks(sheet *s, void *columns)
{
    comparison *c = columns;
    find_peak(s, &c->student.softmax);
    find_peak(s, &c->teacher.softmax);
}

static void exponentiate_both(sheet *s, void *columns)
{
    comparison *c = columns;
    exponentiate(s, &c->student.softmax);
    exponentiate(s, &c->teacher.softmax);
}

void start_comparison(sheet *s, comparison *c, bool reversed)
{
    start_softmax(s, &c->student.softmax);
    c->student.gradient = GRADIENT;
    c->teacher.softmax.logits = TARGET;
    c->teacher.softmax.exponentials = TEACHER_EXPONENTIAL;
    c->teacher.gradient = TARGET_GRADIENT;
    c->p = reversed ? &c->student : &c->teacher;
    c->q = reversed ? &c->teacher : &c->student;
    sweep(s, find_peaks, c, SCAN);
    sweep(s, exponentiate_both, c, KEEP);
    softmax *p = &c->p->softmax;
    softmax *q = &c->q->softmax;
    normalise(s, p);
    normalise(s, q);
    if (plan_has(s->plan, ROW_ENTROPY)) {
        entropy h;
        find_entropy(s, &c->student.softmax, &h);
        store_column(s, h.value, ROW_ENTROPY);
    }
    FOR_ROWS (i, s) {
        const vec p_peak = get_column(s, p->peak, i);
        const vec q_peak = get_column(s, q->peak, i);
        put_column(c->peak_gap, i, q_peak - p_peak);
        put_column(c->peak_gap_error, i, error_of_difference(q_peak, p_peak));
        const vec gain = load(q->rest + i) - load(p->rest + i);
        const vec gap =
            vlog1p(magnitude(gain) * max(load(p->inverse_sum + i), load(q->inverse_sum + i)));
        put_column(c->log_sum_gap, i, choose(is_positive(gain), gap, -gap));
        const vec scale = derivative_scale(s, i) * splat(s->plan->parameters.inverse_temperature);
        put_column(c->p->scale, i, scale);
        put_column(c->q->scale, i, scale);
    }
}

void prepare_gradient(sheet *s, side *x)
{
    start_jacobian(&x->softmax, x->gradient, x->gradient, &x->curvature);
    FOR_ROWS (i, s) {
        put_column(x->curvature.inner, i, -load(x->scale + i));
        put_column(x->curvature.outer, i, splat(0));
    }
    sweep(s, scan_direction, &x->curvature, SCAN);
}
