/* The focal loss of a softmax. With p the label's probability, c = 1 - p and l = -log p,
 *
 *     loss = c^gamma l,      gradient = c^gamma (1 + gamma p l / c) times that of l.
 *
 * l / c tends to 1 as c vanishes, so no power of c is negative. */
#include "kernels/rows/programs.h"
#include "kernels/rows/targets.h"
#include "kernels/softmax/cross_entropy.h"

typedef struct focal {
    softmax softmax;
    column logit, exponential;  /* at the label */
    column at_label, off_label; /* the gradient there, and what multiplies e elsewhere */
} focal;

static void scan_logits(sheet *s, void *columns)
{
    focal *f = columns;
    find_peak(s, &f->softmax);
    report_labelled(s, PREDICTION, f->logit);
}

static void scan_exponentials(sheet *s, void *columns)
{
    focal *f = columns;
    exponentiate(s, &f->softmax);
    report_labelled(s, f->softmax.exponentials, f->exponential);
}

static void finish_focal(sheet *restrict s, focal *restrict f)
{
    const vec gamma = splat(s->plan->parameters.gamma);
    FOR_ROWS (i, s) {
        const vec rest = load(f->softmax.rest + i);
        const vec inverse_sum = load(f->softmax.inverse_sum + i);
        const vec e = get_column(s, f->exponential, i);
        const vec p = e * inverse_sum;
        const vec c = choose(less(e, splat(1)), 1 - p, rest / (1 + rest));
        const vec l = below_peak(get_column(s, f->softmax.peak, i), get_column(s, f->logit, i)) +
                      vlog1p(rest);
        const vec log_c = vlog_precise(c);
        const vec focus =
            vexp(times(gamma, choose(less(e, splat(1)), log1p_from(-p, log_c), log_c)));
        const vec class_weight = load(s->in.label_weight + i);
        put_column(s->term, i, times(load(s->in.weight + i), times(class_weight, focus * l)));

        const vec slope =
            mul_add(gamma, times(p, choose(is_positive(c), l / c, splat(1))), splat(1));
        const vec scale = times(both_weights(derivative_scale(s, i), class_weight), focus * slope);
        const coefficients k = {
            .mass = splat(1), .rest = rest, .scale = scale, .scale_over_sum = scale * inverse_sum};
        put_column(f->at_label, i, gradient_at(&k, e, splat(1)));
        put_column(f->off_label, i, factor_off_target(&k));
    }
}

static void emit_focal(sheet *s, void *columns)
{
    const focal *f = columns;
    scale_rows(s, f->softmax.exponentials, f->off_label, GRADIENT);
    place_labelled(s, f->at_label, GRADIENT);
}

static void evaluate_focal(sheet *s)
{
    focal f;
    start_softmax(s, &f.softmax);
    sweep(s, scan_logits, &f, SCAN);
    sweep(s, scan_exponentials, &f, KEEP);
    normalise(s, &f.softmax);
    finish_focal(s, &f);
    if (s->outputs)
        sweep(s, emit_focal, &f, EMIT);
}

outcome ROW_KERNEL(softmax_focal)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_focal, softmax_matrices(p, ONE_ROOM));
}
