/* Softmax cross-entropy's finish and emit. With class weights w, smoothing a, K unmasked classes
 * and s the softmax of the capped and tempered logits u:
 *
 *     q = w ((1 - a) t + a / K),   loss = sum q (logsumexp(u) - u),   gradient (sum q) s - q. */
#include "kernels/rows/cross_entropy.h"

#include "kernels/check.h"

enum {
    MASS = SOFTMAX_SPARE_COLUMN, /* sum q */
    PULL,                        /* the z-loss adds PULL s to the gradient */
    SPREAD,                      /* a / K */
    SCALE, /* all that multiplies the gradient; 0 for a row that does not count */
    ROW_LOG_SUM_EXP,
    AT_LABEL,                     /* the gradient there */
    LABEL_LOGIT = TARGET_DISTANCE /* once finish has used that */
};

static void finish(sheet *s)
{
    const plan *p = s->plan;
    const vec inverse_temperature = splat(p->parameters.inverse_temperature);
    const vec z_loss = splat(p->parameters.z_loss);
    const bool pulls = p->parameters.z_loss != 0;
    const bool wants_log = wants_terms(p) || pulls || plan_has(p, LOG_SUM_EXP);
    FOR_ROWS (i, s) {
        const vec peak = get_column(s, PEAK, i);
        const vec rest = rest_if_defined(peak, get_column(s, REST, i));
        const vec log_sum = wants_log ? vlog1p(rest) : rest;
        vec mass = get_column(s, TARGET_MASS, i);
        vec distance = get_column(s, TARGET_DISTANCE, i);
        vec spread = splat(0);
        if (smooths(p)) {
            const vec kept = splat(1 - p->parameters.smoothing);
            spread = splat(p->parameters.smoothing) / get_column(s, UNMASKED, i);
            mass = mul_add(spread, get_column(s, UNIFORM_MASS, i), times(kept, mass));
            distance = mul_add(spread * splat((double)p->vocabulary),
                               get_column(s, UNIFORM_DISTANCE, i), times(kept, distance));
        }
        vec loss = mul_add(distance, inverse_temperature, times(mass, log_sum));
        vec pull = splat(0);
        if (pulls || plan_has(p, LOG_SUM_EXP)) {
            const vec log_sum_exp = mul_add(peak, inverse_temperature, log_sum);
            /* An infinite peak is the limit even where the softmax has none. */
            const mask infinite = equal(magnitude(peak), splat(INFINITY)) &
                                  equal(get_column(s, REST, i), get_column(s, REST, i));
            put_column(s, ROW_LOG_SUM_EXP, i, choose(infinite, peak, log_sum_exp));
            pull = times(2 * z_loss, log_sum_exp);
            loss += times(pull, log_sum_exp / 2);
        }
        put_column(s, ROW_TERM, i, times(load(s->in.weight + i), loss));

        /* A row without mass has no derivatives, whatever its logits. */
        const mask massless = is_nan(rest) & equal(loss, splat(0));
        const vec scale = choose(massless, splat(0), derivative_scale(s, i) * inverse_temperature);
        put_column(s, REST, i, rest);
        put_column(s, INVERSE_SUM, i, 1 / (1 + rest));
        put_column(s, MASS, i, mass);
        put_column(s, PULL, i, pull);
        put_column(s, SPREAD, i, spread);
        put_column(s, SCALE, i, scale);
        if (plan_has(p, HESSIAN)) {
            put_column(s, CURVATURE, i, times(scale, inverse_temperature * (mass + pull)));
            put_column(s, OUTER_CURVATURE, i, times(scale, inverse_temperature * 2 * z_loss));
        }
    }
}

typedef struct coefficients {
    vec mass, pull, spread, rest, scale, scale_over_sum;
} coefficients;

INLINE coefficients coefficients_of(const sheet *s, strip at)
{
    const vec scale = get_row(at, s->column[SCALE]);
    return (coefficients){get_row(at, s->column[MASS]),
                          get_row(at, s->column[PULL]),
                          get_row(at, s->column[SPREAD]),
                          get_row(at, s->column[REST]),
                          scale,
                          scale * get_row(at, s->column[INVERSE_SUM])};
}

/* (sum q - q) s - q (1 - s), which does not cancel when a confident prediction is right. */
INLINE vec gradient_at(const coefficients *c, vec e, vec q)
{
    return mul_add(-q, (1 - e) + c->rest, times(e, (c->mass - q) + c->pull)) * c->scale_over_sum;
}

static void emit_for_targets(sheet *s)
{
    const real *weights = s->class_weight;
    const bool smoothing = smooths(s->plan);
    const vec kept = splat(1 - s->plan->parameters.smoothing);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line t = line_of(s, at, TARGET);
        const line e = line_of(s, at, exponential_matrix(s));
        const line out = line_of(s, at, GRADIENT);
        const coefficients c = coefficients_of(s, at);
        const mask counts = is_nonzero(c.scale);
        FOR_VECTORS (j, at) {
            vec q = get(at, t, j);
            if (smoothing)
                q = times(kept, q) + only(is_unmasked(get(at, z, j)), c.spread);
            if (weights)
                q = both_weights(class_weight_at(at, weights, j), q);
            put(at, out, j, only(counts, gradient_at(&c, get(at, e, j), q)));
        }
    }
}

static void find_gradient_at_labels(sheet *s)
{
    const bool smoothing = smooths(s->plan);
    const vec kept = splat(1 - s->plan->parameters.smoothing);
    pick_labelled(s, exponential_matrix(s), AT_LABEL);
    if (smoothing)
        pick_labelled(s, PREDICTION, LABEL_LOGIT);
    FOR_ROWS (i, s) {
        const coefficients c = coefficients_of(s, (strip){.panel = true, .row = i});
        const vec q =
            smoothing ? kept + only(is_unmasked(get_column(s, LABEL_LOGIT, i)), c.spread) : kept;
        const vec g = gradient_at(&c, get_column(s, AT_LABEL, i), q * load(s->in.label_weight + i));
        put_column(s, AT_LABEL, i, only(is_nonzero(c.scale), g));
    }
}

/* Off the label, q is 0 or the smoothing's alone, and a e - b serves. */
INLINE void emit_strips(sheet *s, bool smoothing)
{
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line e = line_of(s, at, exponential_matrix(s));
        const line out = line_of(s, at, GRADIENT);
        const coefficients c = coefficients_of(s, at);
        const mask counts = is_nonzero(c.scale);
        const vec a = c.mass + c.pull; /* infinite for the z-loss of an infinite logit */
        const vec b = c.spread * c.scale;
        const bool compares = compares_labels(s, at);
        vec place = get_row(at, s->column[LABEL_PLACE]);
        const vec at_label = get_row(at, s->column[AT_LABEL]);
        FOR_VECTORS (j, at) {
            vec y = times(get(at, e, j), a) * c.scale_over_sum;
            if (smoothing)
                y -= only(is_unmasked(get(at, z, j)),
                          weights ? b * class_weight_at(at, weights, j) : b);
            y = only(counts, y);
            put(at, out, j, compares ? choose(equal(place, splat(0)), at_label, y) : y);
            place -= 1;
        }
        for (size_t i = 0; !compares && i < rows_in(at); i++) {
            real *labelled = at_label_of(s, at, out, i);
            if (labelled)
                *labelled = s->column[AT_LABEL][at.row + i];
        }
    }
}

static void emit_for_labels(sheet *s)
{
    find_gradient_at_labels(s);
    if (smooths(s->plan))
        emit_strips(s, true);
    else
        emit_strips(s, false);
}

/* The chain rule through u = c tanh(z / c), whose second derivative is -2 u u' / c^2. */
static void uncap_derivatives(sheet *s)
{
    const vec inverse_cap = splat(1 / s->plan->parameters.softcap);
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, CAPPED);
        const line slopes = line_of(s, at, SLOPE);
        const line direction = line_of(s, at, DIRECTION);
        const line gradient = line_of(s, at, GRADIENT);
        const line hessian = line_of(s, at, HESSIAN);
        FOR_VECTORS (j, at) {
            const vec slope = get(at, slopes, j);
            const vec g = times(get(at, gradient, j), slope);
            put(at, gradient, j, g);
            if (!hessian.data)
                continue;
            const vec u = get(at, logits, j);
            vec bend = only(is_unmasked(u), -2 * inverse_cap * (u * inverse_cap));
            if (direction.data)
                bend *= get(at, direction, j);
            const vec stretch = direction.data ? slope : slope * slope;
            put(at, hessian, j, times(get(at, hessian, j), stretch) + times(g, bend));
        }
    }
}

static void emit(sheet *s)
{
    if (plan_has(s->plan, HESSIAN))
        emit_hessian(s);
    if (s->matrix[GRADIENT].data)
        (plan_has(s->plan, LABEL) ? emit_for_labels : emit_for_targets)(s);
    if (s->logits == CAPPED)
        uncap_derivatives(s);
}

static void cross_entropy(sheet *s)
{
    const plan *p = s->plan;
    int64_t best_classes[ROWS];
    int64_t *best = plan_has(p, ARG_MAX) || p->scans_best_class ? best_classes : NULL;
    if (p->gathered) {
        merge_statistics(s, best);
        cap_logits(s);
        defer(s, exponentiate_logits);
    } else {
        scan_statistics(s, best);
    }
    if (p->scanned) {
        save_statistics(s, best);
        return;
    }

    finish(s);
    if (plan_has(p, DIRECTION))
        sweep(s, scan_direction, SCAN);
    if (s->outputs)
        sweep(s, emit, EMIT);
    if (plan_has(p, LOG_SUM_EXP))
        store_run(s->column[ROW_LOG_SUM_EXP], &(block){s->part.first_row, s->part.rows, 0, 1},
                  &p->array[LOG_SUM_EXP]);
    for (size_t i = 0; best && i < s->part.rows; i++)
        loss_write_integer(view_at(&p->array[ARG_MAX], s->part.first_row + i, 0),
                           p->array[ARG_MAX].type, best[i]);
}

row_program cross_entropy_program(const plan *p)
{
    /* Through the cap, the Hessian needs the gradient. */
    const unsigned for_cap =
        ROLE_BIT(CAPPED) | ROLE_BIT(SLOPE) | (plan_has(p, HESSIAN) ? ROLE_BIT(GRADIENT) : 0);
    return (row_program){cross_entropy,
                         softmax_matrices(p) | (p->parameters.softcap != 0 ? for_cap : 0)};
}

/* A row's weight in the divisor, which the survey asks for: its sample weight times
 * sum(w t) / sum(t). */
static void weigh_targets(sheet *s)
{
    if (s->plan->gathered)
        merge_statistics(s, NULL);
    else
        sweep(s, scan_target_sums, SCAN);
    FOR_ROWS (i, s) {
        const vec sum = get_column(s, TARGET_SUM, i);
        const vec ratio =
            choose(equal(sum, splat(0)), splat(1), get_column(s, TARGET_MASS, i) / sum);
        put_column(s, ROW_TERM, i, times(load(s->in.weight + i), ratio));
    }
}

row_program weighing_program(const plan *p)
{
    (void)p;
    return (row_program){weigh_targets, 0};
}
