/* beta KL(p || m) + (1 - beta) KL(q || m), with p the teacher, q the student and the mixture
 * m = beta p + (1 - beta) q. By either side's logits, it has the gradient of that side's part at a
 * constant m.
 *
 * A class takes one logarithm, that of m over the larger of p and q. With w the smaller one's share
 * of the mixture and a = -|r|, that is log1p(w (e^a - 1)), and m over the smaller one has a less.
 */
#include "kernels/rows/programs.h"
#include "kernels/softmax/comparison.h"

/* A block of a strip, on its way through the logarithm. */
typedef struct staged {
    vec r[SUM_BLOCK + 1], excess[SUM_BLOCK + 1], logarithm[SUM_BLOCK + 1];
} staged;

typedef struct shares {
    vec p, q;
} shares;

/* Stages m over the larger probability, and that less 1. Near 0 the former is found by itself. */
INLINE void stage_mixture(const pairing *x, strip at, shares w, staged *to)
{
    FOR_VECTORS (j, at) {
        const vec r = log_ratio_at(x, at, j);
        const vec p = p_at(x, at, j);
        const vec q = q_at(x, at, j);
        const vec a = -magnitude(r);
        const vec ratio = min(p, q) / max(max(p, q), splat(REAL_MIN)); /* both may underflow */
        const vec smaller_share = choose(is_positive(r), w.p, w.q);
        const vec larger_share = choose(is_positive(r), w.q, w.p);
        const vec excess = smaller_share * choose(is_close(r), a + beyond_tangent(a), ratio - 1);
        const mask low = less(excess, splat(-0.5));
        to->r[j.index] = r;
        to->excess[j.index] = excess;
        to->logarithm[j.index] =
            choose(low, mul_add(smaller_share, ratio, larger_share), 1 + excess);
    }
}

INLINE void sum_block(const pairing *x, strip at, shares w, const staged *from, accumulator sums[2])
{
    vec p_sum = splat(0);
    vec q_sum = splat(0);
    FOR_VECTORS (j, at) {
        const vec r = from->r[j.index];
        const vec p = p_at(x, at, j);
        const vec q = q_at(x, at, j);
        const vec m = mul_add(w.p, p, w.q * q);
        const vec over_larger = log1p_from(from->excess[j.index], from->logarithm[j.index]);
        const vec over_p = over_larger + max(r, splat(0));
        const vec over_q = over_larger - min(r, splat(0));
        p_sum += divergence_at(p, m, over_p);
        q_sum += divergence_at(q, m, over_q);
        if (x->p_gradient.data)
            put(at, x->p_gradient, j, over_p);
        if (x->q_gradient.data)
            put(at, x->q_gradient, j, over_q);
    }
    add_block(&sums[0], p_sum);
    add_block(&sums[1], q_sum);
}

INLINE void pass_block(pairing *x)
{
    line *const lines[] = {&x->p_logit,       &x->q_logit,    &x->p_exponential,
                           &x->q_exponential, &x->p_gradient, &x->q_gradient};
#pragma GCC unroll 6
    for (size_t k = 0; k < 6; k++)
        if (lines[k]->data)
            lines[k]->data += (ptrdiff_t)SUM_BLOCK * lines[k]->step;
}

static void compare_js(sheet *restrict s, void *columns)
{
    const comparison *c = columns;
    const shares w = {splat(s->plan->parameters.beta), splat(1 - s->plan->parameters.beta)};
    staged stage;
    FOR_STRIPS (at, s) {
        pairing x = pairing_of(s, c, at);
        accumulator sums[2] = {0};
        for (size_t left = at.whole;; left -= SUM_BLOCK, pass_block(&x)) {
            const strip part = {.panel = at.panel,
                                .whole = smaller(left, SUM_BLOCK),
                                .tail = left <= SUM_BLOCK ? at.tail : 0};
            stage_mixture(&x, part, w, &stage);
            for (size_t j = 0; j < part.whole + (part.tail > 0); j++)
                stage.logarithm[j] = vlog(stage.logarithm[j]);
            sum_block(&x, part, w, &stage, sums);
            if (left <= SUM_BLOCK)
                break;
        }
        report_sum(s, at, c->p->divergence, &sums[0]);
        report_sum(s, at, c->q->divergence, &sums[1]);
    }
}

static void emit_js(sheet *s, void *columns)
{
    const comparison *c = columns;
    if (wants_gradient(s, c->p))
        emit_curvature(s, &c->p->curvature);
    if (wants_gradient(s, c->q))
        emit_curvature(s, &c->q->curvature);
}

static void evaluate_js(sheet *s)
{
    const vec beta = splat(s->plan->parameters.beta);
    const vec complement = splat(1 - s->plan->parameters.beta);
    comparison c;
    start_comparison(s, &c, false, false);
    sweep(s, compare_js, &c, KEEP);
    FOR_ROWS (i, s) {
        const vec loss = mul_add(beta, get_column(s, c.p->divergence, i),
                                 complement * get_column(s, c.q->divergence, i));
        put_column(s->term, i, times(load(s->in.weight + i), loss));
        put_column(c.p->scale, i, load(c.p->scale + i) * beta);
        put_column(c.q->scale, i, load(c.q->scale + i) * complement);
    }
    if (wants_gradient(s, c.p))
        prepare_gradient(s, c.p);
    if (wants_gradient(s, c.q))
        prepare_gradient(s, c.q);
    if (s->outputs)
        sweep(s, emit_js, &c, EMIT);
}

outcome ROW_KERNEL(js_divergence_with_logits)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_js, ROLE_BIT(EXPONENTIAL) | ROLE_BIT(TEACHER_EXPONENTIAL));
}
