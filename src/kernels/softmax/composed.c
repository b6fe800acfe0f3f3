/* An elementwise loss of a softmax, by way of its sigmoid form: class k's softmax is the sigmoid of
 * y_k = z_k - logsumexp(the other z), and so dy_k / dz_j is 1 for j = k and otherwise -p_kj, class
 * j's softmax among the classes other than k.
 *
 * Only a row's top class, with its one largest logit, can have a complement that vanishes. So the
 * other classes' exponentials are taken from the second largest logit, where they cannot all
 * underflow. */
#include "kernels/io/check.h"
#include "kernels/rows/bands.h"
#include "kernels/rows/programs.h"
#include "kernels/rows/separable.h"
#include "kernels/softmax/brier.h"
#include "kernels/softmax/softmax.h"

enum { SHARE = FORMULA_SPARE_MATRIX, ONE_VERSUS_REST };

/* P is applied to two values at once: see `operands`. */
enum { SUMS = 2 };

typedef struct row_softmax {
    formula_kernel *formula;
    column peak, peak_count;
    column second_peak; /* the peak itself if several classes share it */
    column share_sum;   /* of exp(z - second_peak) over the rest: all classes but a top one */
    column rest_unit;   /* exp(second_peak - peak) */
    column exp_sum;     /* of exp(z - peak) over all classes */
    column top_logit;   /* its y */
    column top_odds, direction_of_top;
    column direction_of_rest; /* weighted by their shares */
    column of_top[SUMS], of_rest[SUMS], curve_at_top;
} row_softmax;

static void find_top(sheet *s, void *peak) { find_maxima(s, PREDICTION, peak); }

static void find_second_peak(sheet *restrict s, void *restrict columns)
{
    row_softmax *c = columns;
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, PREDICTION);
        const vec peak = get_row(at, c->peak);
        vec count = splat(0);
        vec next = splat(-INFINITY);
        FOR_VECTORS (j, at) {
            const vec z = get_logit(at, logits, j);
            count += only(equal(z, peak), splat(1));
            next = max(next, choose(less(z, peak), z, splat(-INFINITY)));
        }
        report_row_sum(s, at, c->peak_count, row_sum(at, count));
        report_max(s, at, c->second_peak, next);
    }
}

static void write_shares(sheet *s, void *columns)
{
    row_softmax *c = columns;
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, PREDICTION);
        const line out = line_of(s, at, SHARE);
        const vec second_peak = get_row(at, c->second_peak);
        FOR_VECTORS (j, at) {
            const vec z = get_logit(at, logits, j);
            const vec x = choose(is_unmasked(z), (z - second_peak) * splat(LOG2_E), z);
            put_padded(at, out, j, choose(less(second_peak, z), splat(-INFINITY), x), true);
        }
    }
    raise_two_to(s, SHARE);
    report_matrix_sums(s, SHARE, c->share_sum);
}

/* Otherwise the formula needs only the sign of y, besides the odds. */
INLINE bool needs_logits(const sheet *s)
{
    return s->plan->loss->traits & IS(cross_entropy) && wants_terms(s->plan);
}

static void finish_softmax(sheet *s, row_softmax *c)
{
    FOR_ROWS (i, s) {
        const vec peak = get_column(s, c->peak, i);
        const vec gap = peak - get_column(s, c->second_peak, i);
        const vec share_sum = get_column(s, c->share_sum, i);
        const vec unit = exp_nonpositive(-gap); /* NaN where the softmax has no limit */
        const vec rest = unit * share_sum;
        const mask underflows = less(rest, splat(REAL_MIN));
        vec top_logit = 1 - rest;
        if (needs_logits(s))
            top_logit = only(underflows, gap) - vlog_precise(choose(underflows, share_sum, rest));
        put_column(c->rest_unit, i, unit);
        put_column(c->exp_sum, i,
                   only(less(get_column(s, c->second_peak, i), peak), splat(1)) + rest);
        put_column(c->top_logit, i, top_logit);
        put_column(c->top_odds, i, choose(less(rest, splat(1)), rest, 1 / rest));
    }
}

/* A strip's softmax, and one vector of it. */
typedef struct strip_softmax {
    line z, share;
    vec second_peak, unit, exp_sum, inverse_share_sum;
} strip_softmax;

typedef struct class_softmax {
    mask is_top;
    vec e;              /* exp(z - peak); p_kj = e_j / others_k for a k of the rest */
    vec inverse_others; /* 1 / (the sum of the other classes' e); 0 for the top class */
    vec share;          /* p_kj for the top class k */
} class_softmax;

INLINE strip_softmax strip_softmax_of(const sheet *s, const row_softmax *c, strip at)
{
    return (strip_softmax){line_of(s, at, PREDICTION),  line_of(s, at, SHARE),
                           get_row(at, c->second_peak), get_row(at, c->rest_unit),
                           get_row(at, c->exp_sum),     1 / get_row(at, c->share_sum)};
}

INLINE class_softmax classes_at(const strip_softmax *f, strip at, strip_vector j)
{
    const mask is_top = less(f->second_peak, get_logit(at, f->z, j));
    const vec share = get(at, f->share, j);
    const vec e = choose(is_top, splat(1), share * f->unit);
    return (class_softmax){is_top, e, choose(is_top, splat(0), 1 / (f->exp_sum - e)),
                           times(share, f->inverse_share_sum)};
}

static void apply_sigmoid_form(sheet *s, void *columns)
{
    row_softmax *c = columns;
    const bool needs_logit = needs_logits(s);
    FOR_STRIPS (at, s) {
        const strip_softmax f = strip_softmax_of(s, c, at);
        const line logit = line_of(s, at, ONE_VERSUS_REST);
        const line odds = line_of(s, at, ODDS);
        const vec peak = get_row(at, c->peak);
        const vec top_logit = get_row(at, c->top_logit);
        const vec top_odds = get_row(at, c->top_odds);
        FOR_VECTORS (j, at) {
            const class_softmax k = classes_at(&f, at, j);
            vec y = get(at, f.z, j) - peak;
            if (needs_logit)
                y = min(y - vlog(f.exp_sum - k.e), splat(0));
            put(at, logit, j, choose(k.is_top, top_logit, y));
            put(at, odds, j, choose(k.is_top, top_odds, k.e * k.inverse_others));
        }
    }
    apply_formula(s, c->formula, ONE_VERSUS_REST, NULL);
}

static void scan_composed_direction(sheet *restrict s, void *restrict columns)
{
    row_softmax *c = columns;
    FOR_STRIPS (at, s) {
        const strip_softmax f = strip_softmax_of(s, c, at);
        const line direction = line_of(s, at, DIRECTION);
        accumulator top = {0};
        accumulator lower = {0};
        FOR_VECTORS (j, at) {
            const class_softmax k = classes_at(&f, at, j);
            add(&top, only(k.is_top, get(at, direction, j)), j.index);
            add(&lower, times(k.share, get(at, direction, j)), j.index);
        }
        report_sum(s, at, c->direction_of_top, &top);
        report_sum(s, at, c->direction_of_rest, &lower);
    }
}

/* With v and H the formula's derivatives by y, and P[x]_j the sum of p_kj x_k over k != j:
 *
 *     gradient = v - P[v]
 *     diagonal = H - P[v] + P2[H + v],   P2 being P with the p_kj squared
 *     H d      = H (d - mu) - d P[v] - P[H (d - mu) - v mu],   mu_k the sum of p_kj d_j over j != k
 *
 * At a confident top class p_kj is near 1 and the diagonal cancels, so there it is summed directly,
 * as H + the sum over k of p_kj (H p_kj - v (1 - p_kj)). H d would cancel likewise, but does not
 * change when a constant is added to d, which is therefore taken as 0 at the top class. */
typedef struct derivatives {
    line gradient, hessian, direction;
    vec top_direction, mean_direction, rest_direction;
} derivatives;

typedef struct operands {
    class_softmax first, second; /* the p_kj of each sum */
    vec v, own, d, x;            /* own is H or H (d - mu); the second sum is of x */
} operands;

INLINE derivatives derivatives_of(const sheet *s, const row_softmax *c, strip at,
                                  const strip_softmax *f, bool curved)
{
    derivatives y = {.gradient = line_of(s, at, GRADIENT)};
    if (curved) {
        y.hessian = line_of(s, at, HESSIAN);
        y.direction = line_of(s, at, DIRECTION);
    }
    if (y.direction.data) {
        y.top_direction = get_row(at, c->direction_of_top);
        y.mean_direction = get_row(at, c->direction_of_rest) - y.top_direction;
        y.rest_direction = y.mean_direction * f->unit * get_row(at, c->share_sum);
    }
    return y;
}

INLINE operands operands_at(const strip_softmax *f, const derivatives *y, strip at, strip_vector j)
{
    const class_softmax k = classes_at(f, at, j);
    operands o = {.first = k, .second = k, .v = get(at, y->gradient, j), .d = splat(1)};
    if (y->direction.data) {
        o.d = get(at, y->direction, j) - y->top_direction;
        const vec others = y->rest_direction - times(k.e, o.d);
        const vec mu = choose(k.is_top, y->mean_direction, others * k.inverse_others);
        o.own = times(get(at, y->hessian, j), o.d - mu);
        o.x = times(o.v, mu) - o.own;
    } else if (y->hessian.data) {
        o.own = get(at, y->hessian, j);
        o.x = o.own + o.v;
        o.second = (class_softmax){k.is_top, k.e * k.e, k.inverse_others * k.inverse_others,
                                   k.share * k.share};
    }
    return o;
}

INLINE void collect(sheet *s, row_softmax *c, bool curved)
{
    FOR_STRIPS (at, s) {
        const strip_softmax f = strip_softmax_of(s, c, at);
        const derivatives y = derivatives_of(s, c, at, &f, curved);
        vec top[SUMS] = {0};
        accumulator lower[SUMS] = {0};
        accumulator curve = {0};
        const vec rest = f.unit * get_row(at, c->share_sum);
        FOR_VECTORS (j, at) {
            const operands o = operands_at(&f, &y, at, j);
            top[0] += only(o.first.is_top, o.v);
            add(&lower[0], times(o.v, o.first.inverse_others), j.index);
            if (y.hessian.data) {
                top[1] += only(o.first.is_top, o.x);
                add(&lower[1], times(o.x, o.second.inverse_others), j.index);
                const vec squared = o.second.inverse_others;
                add(&curve, both_weights(squared, o.own - times(o.v, rest - o.first.e)), j.index);
            }
        }
        if (y.hessian.data)
            report_sum(s, at, c->curve_at_top, &curve);
        for (int n = 0; n < (y.hessian.data ? 2 : 1); n++) {
            report_row_sum(s, at, c->of_top[n], row_sum(at, top[n]));
            report_sum(s, at, c->of_rest[n], &lower[n]);
        }
    }
}

/* P[x] at one class, from the n-th pair of collected sums. */
INLINE vec collected(const row_softmax *c, strip at, int n, class_softmax k, vec x)
{
    const vec lower = get_row(at, c->of_rest[n]) - times(x, k.inverse_others);
    return times(lower, k.e) + times(get_row(at, c->of_top[n]), k.share);
}

INLINE void emit_composed(sheet *s, row_softmax *c, bool curved)
{
    FOR_STRIPS (at, s) {
        const strip_softmax f = strip_softmax_of(s, c, at);
        const derivatives y = derivatives_of(s, c, at, &f, curved);
        FOR_VECTORS (j, at) {
            const operands o = operands_at(&f, &y, at, j);
            const vec from_others = collected(c, at, 0, o.first, o.v);
            put(at, y.gradient, j, o.v - from_others);
            if (!y.hessian.data)
                continue;
            vec curve = collected(c, at, 1, o.second, o.x) - times(from_others, o.d);
            if (!y.direction.data)
                curve = choose(o.first.is_top, get_row(at, c->curve_at_top), curve);
            put(at, y.hessian, j, o.own + curve);
        }
    }
}

static void collect_slopes(sheet *restrict s, void *restrict columns)
{
    collect(s, columns, false);
}
static void collect_curves(sheet *restrict s, void *restrict columns) { collect(s, columns, true); }
static void emit_slopes(sheet *restrict s, void *restrict columns)
{
    emit_composed(s, columns, false);
}
static void emit_curves(sheet *restrict s, void *restrict columns)
{
    emit_composed(s, columns, true);
}

static void composed(sheet *s)
{
    row_softmax c;
    c.formula = formula_of(loss_find(s->plan->loss->function, LOSS_SIGMOID)->id);
    sweep(s, find_top, c.peak, SCAN);
    sweep(s, find_second_peak, &c, SCAN);
    FOR_ROWS (i, s) {
        const mask shared = less(splat(1), get_column(s, c.peak_count, i));
        put_column(c.second_peak, i,
                   choose(shared, get_column(s, c.peak, i), get_column(s, c.second_peak, i)));
    }
    sweep(s, write_shares, &c, KEEP);
    finish_softmax(s, &c);
    if (!s->matrix[GRADIENT].data) {
        sweep(s, apply_sigmoid_form, &c, EMIT);
        return;
    }
    if (plan_has(s->plan, DIRECTION))
        sweep(s, scan_composed_direction, &c, SCAN);
    sweep(s, apply_sigmoid_form, &c, KEEP);
    const bool curved = plan_has(s->plan, HESSIAN);
    sweep(s, curved ? collect_curves : collect_slopes, &c, SCAN);
    sweep(s, curved ? emit_curves : emit_slopes, &c, EMIT);
}

static outcome run_composed(const plan *p, const chunk *c)
{
    const unsigned own = ROLE_BIT(ODDS) | ROLE_BIT(SHARE) | ROLE_BIT(ONE_VERSUS_REST);
    return run_sheets(p, c, composed,
                      formula_matrices(p) | own | (plan_has(p, HESSIAN) ? ROLE_BIT(GRADIENT) : 0));
}

outcome ROW_KERNEL(softmax_mse)(const plan *p, const chunk *c)
{
    return is_plain_brier(p) ? run_brier(p, c) : run_composed(p, c);
}

outcome ROW_KERNEL(softmax_half_squared_error)(const plan *p, const chunk *c)
{
    return ROW_KERNEL(softmax_mse)(p, c);
}

outcome ROW_KERNEL(softmax_binary_cross_entropy)(const plan *p, const chunk *c)
{
    return run_composed(p, c);
}
