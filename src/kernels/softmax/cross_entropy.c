/* Softmax cross-entropy's finish and emit. */
#include "kernels/softmax/cross_entropy.h"

#include "kernels/rows/programs.h"
#include "kernels/softmax/curvature.h"
#include "kernels/softmax/entropy.h"
#include "kernels/softmax/unshifted.h"

typedef struct cross_entropy {
    statistics statistics;
    curvature hessian;
    entropy entropy;
    column mass, pull, spread, scale; /* see `coefficients` */
    column log_sum_exp;
    column at_label;  /* the gradient there */
    column off_label; /* what multiplies e elsewhere */
    bool is_unshifted;
    column unit; /* of an unshifted scan */
} cross_entropy;

static void finish_cross_entropy(sheet *restrict s, cross_entropy *restrict row)
{
    statistics *x = &row->statistics;
    const plan *p = s->plan;
    const vec inverse_temperature = splat(p->parameters.inverse_temperature);
    const vec z_loss = splat(p->parameters.z_loss);
    const bool pulls = p->parameters.z_loss != 0;
    const bool wants_log = wants_terms(p) || pulls || plan_has(p, LOG_SUM_EXP);
    FOR_ROWS (i, s) {
        const vec peak = get_column(s, x->softmax.peak, i);
        const vec rest = rest_if_defined(peak, get_column(s, x->softmax.rest, i));
        const vec log_sum = wants_log ? vlog1p(rest) : rest;
        vec mass = get_column(s, x->target.mass, i);
        vec distance = get_column(s, x->target_distance, i);
        vec spread = splat(0);
        if (smooths_rows(p)) {
            const vec kept = splat(1 - p->parameters.label_smoothing);
            spread = splat(p->parameters.label_smoothing) / get_column(s, x->unmasked, i);
            mass = mul_add(spread, get_column(s, x->uniform_mass, i), times(kept, mass));
            distance = mul_add(spread * splat((double)p->batch.vocabulary),
                               get_column(s, x->uniform_distance, i), times(kept, distance));
        }
        vec loss = cross_entropy_of(p, mass, distance, log_sum);
        vec pull = splat(0);
        if (pulls || plan_has(p, LOG_SUM_EXP)) {
            const vec log_sum_exp = mul_add(peak, inverse_temperature, log_sum);
            /* An infinite peak is the limit even where the softmax has none. */
            const mask infinite =
                equal(magnitude(peak), splat(INFINITY)) &
                equal(get_column(s, x->softmax.rest, i), get_column(s, x->softmax.rest, i));
            put_column(row->log_sum_exp, i, choose(infinite, peak, log_sum_exp));
            pull = times(2 * z_loss, log_sum_exp);
            loss += times(pull, log_sum_exp / 2);
        }
        put_column(s->term, i, times(load(s->in.weight + i), loss));

        /* A row without mass has no derivatives, whatever its logits. */
        const mask massless = is_nan(rest) & equal(loss, splat(0));
        const vec scale = choose(massless, splat(0), derivative_scale(s, i) * inverse_temperature);
        put_column(x->softmax.rest, i, rest);
        put_column(x->softmax.inverse_sum, i, 1 / (1 + rest));
        put_column(row->mass, i, mass);
        put_column(row->pull, i, pull);
        put_column(row->spread, i, spread);
        put_column(row->scale, i, scale);
        if (plan_has(p, HESSIAN)) {
            put_column(row->hessian.inner, i, times(scale, inverse_temperature * (mass + pull)));
            put_column(row->hessian.outer, i, times(scale, inverse_temperature * 2 * z_loss));
        }
    }
}

INLINE coefficients coefficients_of(const cross_entropy *row, strip at)
{
    const statistics *x = &row->statistics;
    const vec scale = get_row(at, row->scale);
    return (coefficients){get_row(at, row->mass),
                          get_row(at, row->pull),
                          get_row(at, row->spread),
                          get_row(at, x->softmax.rest),
                          scale,
                          scale * get_row(at, x->softmax.inverse_sum)};
}

static void emit_for_targets(sheet *restrict s, cross_entropy *restrict row)
{
    const real *weights = s->class_weight;
    const bool smoothing = smooths_rows(s->plan);
    const vec kept = splat(1 - s->plan->parameters.label_smoothing);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line t = line_of(s, at, TARGET);
        const line e = line_of(s, at, row->statistics.softmax.exponentials);
        const line out = line_of(s, at, GRADIENT);
        const coefficients c = coefficients_of(row, at);
        FOR_VECTORS (j, at) {
            vec q = get(at, t, j);
            if (smoothing)
                q = times(kept, q) + only(is_unmasked(get(at, z, j)), c.spread);
            if (weights)
                q = both_weights(class_weight_at(at, weights, j), q);
            put(at, out, j, gradient_at(&c, get(at, e, j), q));
        }
    }
}

static void find_gradient_at_labels(sheet *restrict s, cross_entropy *restrict row)
{
    column logit;
    const bool smoothing = smooths_rows(s->plan);
    const vec kept = splat(1 - s->plan->parameters.label_smoothing);
    if (!row->is_unshifted)
        pick_labelled(s, row->statistics.softmax.exponentials, row->at_label);
    if (smoothing)
        pick_labelled(s, PREDICTION, logit);
    FOR_ROWS (i, s) {
        const coefficients c = coefficients_of(row, (strip){.panel = true, .row = i});
        const vec q =
            smoothing ? kept + only(is_unmasked(get_column(s, logit, i)), c.spread) : kept;
        const vec e = row->is_unshifted ? splat(1) : get_column(s, row->at_label, i);
        put_column(row->at_label, i, gradient_at(&c, e, q * load(s->in.label_weight + i)));
        const vec factor = factor_off_target(&c);
        put_column(row->off_label, i, row->is_unshifted ? factor * load(row->unit + i) : factor);
    }
}

/* Off the label, q is 0 or the smoothing's alone, and a e - b serves. */
static void emit_off_labels(const sheet *restrict s, const cross_entropy *restrict row)
{
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line e = line_of(s, at, row->statistics.softmax.exponentials);
        const line out = line_of(s, at, GRADIENT);
        const coefficients c = coefficients_of(row, at);
        const mask counts = is_nonzero(c.scale);
        const vec a = c.mass + c.pull; /* infinite for the z-loss of an infinite logit */
        const vec b = c.spread * c.scale;
        FOR_VECTORS (j, at) {
            const vec y =
                times(get(at, e, j), a) * c.scale_over_sum -
                only(is_unmasked(get(at, z, j)), weights ? b * class_weight_at(at, weights, j) : b);
            put(at, out, j, only(counts, y));
        }
    }
}

INLINE bool wants_entropy(const plan *p)
{
    return plan_has(p, ROW_ENTROPY) || plan_has(p, ENTROPY_FACTOR);
}

INLINE bool rereads_logits(const plan *p)
{
    return smooths_rows(p) || p->parameters.z_loss != 0 || p->parameters.softcap != 0 ||
           wants_entropy(p);
}

INLINE bool needs_only_e(const plan *p)
{
    return plan_has(p, LABEL) && !plan_has(p, HESSIAN) && !rereads_logits(p);
}

static void emit_for_labels(sheet *s, cross_entropy *row)
{
    find_gradient_at_labels(s, row);
    if (smooths_rows(s->plan) || s->plan->parameters.z_loss != 0)
        emit_off_labels(s, row);
    else
        scale_rows(s, row->statistics.softmax.exponentials, row->off_label, GRADIENT);
    place_labelled(s, row->at_label, GRADIENT);
}

static void emit_cross_entropy(sheet *s, void *columns)
{
    cross_entropy *row = columns;
    if (plan_has(s->plan, HESSIAN))
        emit_curvature(s, &row->hessian);
    if (s->matrix[GRADIENT].data)
        (plan_has(s->plan, LABEL) ? emit_for_labels : emit_for_targets)(s, row);
    if (plan_has(s->plan, ENTROPY_FACTOR))
        add_entropy_gradient(s, &row->entropy);
    if (row->statistics.softmax.logits == CAPPED)
        uncap_derivatives(s);
}

/* A sample weight of 0 does not hide a row's entropy, but the ignored label does. */
static void add_entropy_terms(sheet *s, entropy *h)
{
    const plan *p = s->plan;
    const view *labels = &p->batch.array[LABEL];
    view weights = p->batch.array[ENTROPY_FACTOR];
    weights.shift = p->reduction.shift;
    load_block(&weights, &(block){s->part.first_row, s->part.rows, 0, 1},
               &(tile){h->scale, 1, false});
    for (size_t i = 0; p->reduction.ignores && i < s->part.rows; i++)
        if (loss_read_integer(view_at(labels, s->part.first_row + i, 0), labels->type) ==
            p->reduction.ignore_label)
            h->scale[i] = 0;
    FOR_ROWS (i, s) {
        const vec weight = get_column(s, h->scale, i);
        put_column(s->term, i, load(s->term + i) + times(weight, load(h->value + i)));
        put_column(h->scale, i, times(weight, derivative_factor(p)));
    }
}

static void evaluate_cross_entropy(sheet *s)
{
    const plan *p = s->plan;
    cross_entropy row;
    statistics *x = &row.statistics;
    start_softmax(s, &x->softmax);
    start_hessian(&x->softmax, &row.hessian);
    row.hessian.slope = p->parameters.softcap == 0 ? -1 : SLOPE;
    row.is_unshifted = needs_only_e(p) && try_unshifted_scan(s, x, row.unit);
    if (shard_of(p)->gathered) {
        merge_statistics(s, x);
        cap_logits(s, &x->softmax);
        defer(s, exponentiate, &x->softmax);
    } else if (!row.is_unshifted) {
        scan_statistics(s, x);
    }
    if (shard_of(p)->scanned) {
        save_statistics(s, x);
        return;
    }

    finish_cross_entropy(s, &row);
    if (wants_entropy(p))
        find_entropy(s, &x->softmax, &row.entropy);
    if (plan_has(p, ENTROPY_FACTOR))
        add_entropy_terms(s, &row.entropy);
    if (plan_has(p, DIRECTION))
        sweep(s, scan_direction, &row.hessian, SCAN);
    if (s->outputs)
        sweep(s, emit_cross_entropy, &row, EMIT);
    store_column(s, row.log_sum_exp, LOG_SUM_EXP);
    store_column(s, row.entropy.value, ROW_ENTROPY);
    const view *best = &p->batch.array[BEST_CLASS];
    for (size_t i = 0; plan_has(p, BEST_CLASS) && i < s->part.rows; i++)
        loss_write_integer(view_at(best, s->part.first_row + i, 0), best->type, x->best_class[i]);
}

outcome ROW_KERNEL(softmax_cross_entropy)(const plan *p, const chunk *c)
{
    outcome result;
    if (try_few_rows(p, &result))
        return result;
    const unsigned outlives_gradient = plan_has(p, ENTROPY_FACTOR) ? ROLE_BIT(EXPONENTIAL) : 0;
    return run_sheets(
        p, c, evaluate_cross_entropy,
        softmax_matrices(p, needs_only_e(p) ? ONE_ROOM : cap_matrices(p) | outlives_gradient));
}
