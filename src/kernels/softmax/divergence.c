/* KL(p || q) between the softmaxes of a teacher's and a student's logits, either way round. The
 * gradient by q's logits is (q - p) / T. */
#include "kernels/rows/programs.h"
#include "kernels/softmax/comparison.h"

INLINE void compare_strips(sheet *s, const comparison *c, bool sums)
{
    FOR_STRIPS (at, s) {
        const pairing x = pairing_of(s, c, at);
        const vec scale = get_row(at, c->q->scale);
        accumulator sum = {0};
        FOR_VECTORS (j, at) {
            const vec p = p_at(&x, at, j);
            const vec q = q_at(&x, at, j);
            if (sums) {
                const vec r = log_ratio_at(&x, at, j);
                add(&sum, divergence_at(p, q, r), j.index);
                if (x.p_gradient.data)
                    put(at, x.p_gradient, j, r);
            }
            if (x.q_gradient.data)
                put(at, x.q_gradient, j, times(scale, q - p));
        }
        if (sums)
            report_sum(s, at, c->p->divergence, &sum);
    }
}

static void compare_kl(sheet *restrict s, void *columns)
{
    const comparison *c = columns;
    if (wants_terms(s->plan) || wants_gradient(s, c->p))
        compare_strips(s, c, true);
    else
        compare_strips(s, c, false);
}

static void emit_kl(sheet *s, void *columns)
{
    comparison *c = columns;
    if (wants_gradient(s, c->p))
        emit_curvature(s, &c->p->curvature);
    else
        compare_kl(s, c);
    if (plan_has(s->plan, HESSIAN))
        emit_curvature(s, &c->q->curvature);
}

/* The Hessian is by q's logits. */
static void prepare_hessian(sheet *s, side *q)
{
    start_hessian(&q->softmax, &q->curvature);
    FOR_ROWS (i, s) {
        put_column(q->curvature.inner, i,
                   load(q->scale + i) * splat(s->plan->parameters.inverse_temperature));
        put_column(q->curvature.outer, i, splat(0));
    }
    if (plan_has(s->plan, DIRECTION))
        sweep(s, scan_direction, &q->curvature, SCAN);
}

static void evaluate_kl(sheet *s)
{
    const plan *p = s->plan;
    comparison c;
    start_comparison(s, &c, p->loss->function == LOSS_REVERSE_KL_DIVERGENCE, !plan_has(p, HESSIAN));
    if (plan_has(p, HESSIAN))
        prepare_hessian(s, c.q);
    if (wants_gradient(s, c.p)) {
        sweep(s, compare_kl, &c, KEEP);
        prepare_gradient(s, c.p);
    }
    sweep(s, emit_kl, &c, EMIT);
    for (size_t i = 0; wants_terms(p) && i < s->part.rows; i += LANES)
        put_column(s->term, i, times(load(s->in.weight + i), get_column(s, c.p->divergence, i)));
}

outcome ROW_KERNEL(kl_divergence_with_logits)(const plan *p, const chunk *c)
{
    const unsigned outlives_gradient = plan_has(p, HESSIAN) ? ROLE_BIT(EXPONENTIAL) : 0;
    return run_sheets(p, c, evaluate_kl,
                      softmax_matrices(p, ROLE_BIT(TEACHER_EXPONENTIAL) | outlives_gradient));
}

outcome ROW_KERNEL(reverse_kl_divergence_with_logits)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_kl, ROLE_BIT(EXPONENTIAL) | ROLE_BIT(TEACHER_EXPONENTIAL));
}
