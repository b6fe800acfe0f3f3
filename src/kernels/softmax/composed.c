/* An elementwise loss of a softmax, by way of its sigmoid form: class k's softmax is the sigmoid of
 * y_k = z_k - logsumexp(the other z), and so dy_k / dz_j is 1 for j = k and otherwise -p_kj, class
 * j's softmax among the classes other than k.
 *
 * Only a row's leader, its one largest logit, can have a complement that vanishes. So the other
 * classes' exponentials are taken from the runner-up, where they cannot all underflow. */
#include "kernels/io/check.h"
#include "kernels/rows/bands.h"
#include "kernels/rows/programs.h"
#include "kernels/rows/separable.h"
#include "kernels/softmax/brier.h"
#include "kernels/softmax/softmax.h"

enum { SHARE = FORMULA_SPARE_MATRIX, ONE_VERSUS_REST };

/* P is applied to two values at once: see `operands`. */
enum { SUMS = 2 };

typedef struct contest {
    formula_kernel *formula;
    column peak, peak_count;
    column runner_up;     /* the peak itself if several classes share it */
    column share_sum;     /* of exp(z - runner_up) over the followers: all classes but a leader */
    column follower_unit; /* exp(runner_up - peak) */
    column exp_sum;       /* of exp(z - peak) over all classes */
    column leader_logit;  /* its y */
    column leader_odds, direction_of_leader;
    column direction_of_followers; /* weighted by their shares */
    column of_leader[SUMS], of_followers[SUMS], curve_at_leader;
} contest;

static void find_leader(sheet *s, void *peak) { find_maxima(s, PREDICTION, peak); }

static void find_runner_up(sheet *restrict s, void *restrict columns)
{
    contest *c = columns;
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
        report_max(s, at, c->runner_up, next);
    }
}

static void write_shares(sheet *s, void *columns)
{
    contest *c = columns;
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, PREDICTION);
        const line out = line_of(s, at, SHARE);
        const vec runner_up = get_row(at, c->runner_up);
        FOR_VECTORS (j, at) {
            const vec z = get_logit(at, logits, j);
            const vec x = choose(is_unmasked(z), (z - runner_up) * splat(LOG2_E), z);
            put_padded(at, out, j, choose(less(runner_up, z), splat(-INFINITY), x), true);
        }
    }
    raise_two_to(s, SHARE);
    report_matrix_sums(s, SHARE, c->share_sum);
}

static void finish_softmax(sheet *s, contest *c)
{
    FOR_ROWS (i, s) {
        const vec peak = get_column(s, c->peak, i);
        const vec gap = peak - get_column(s, c->runner_up, i);
        const vec share_sum = get_column(s, c->share_sum, i);
        const vec unit = exp_nonpositive(-gap); /* NaN where the softmax has no limit */
        const vec rest = unit * share_sum;
        const mask underflows = less(rest, splat(REAL_MIN));
        const vec log_rest =
            vlog_precise(choose(underflows, share_sum, rest)) - only(underflows, gap);
        put_column(c->follower_unit, i, unit);
        put_column(c->exp_sum, i,
                   only(less(get_column(s, c->runner_up, i), peak), splat(1)) + rest);
        put_column(c->leader_logit, i, -log_rest);
        put_column(c->leader_odds, i, choose(less(rest, splat(1)), rest, 1 / rest));
    }
}

/* A strip's softmax, and one vector of it. */
typedef struct field {
    line z, share;
    vec runner_up, unit, exp_sum, inverse_share_sum;
} field;

typedef struct entrant {
    mask leads;
    vec e;              /* exp(z - peak); p_kj = e_j / others_k for a follower k */
    vec inverse_others; /* 1 / (the sum of the other classes' e); 0 for a leader */
    vec share;          /* p_kj for the leader k */
} entrant;

INLINE field field_of(const sheet *s, const contest *c, strip at)
{
    return (field){line_of(s, at, PREDICTION), line_of(s, at, SHARE),
                   get_row(at, c->runner_up),  get_row(at, c->follower_unit),
                   get_row(at, c->exp_sum),    1 / get_row(at, c->share_sum)};
}

INLINE entrant entrant_at(const field *f, strip at, size_t j)
{
    const mask leads = less(f->runner_up, get_logit(at, f->z, j));
    const vec share = get(at, f->share, j);
    const vec e = choose(leads, splat(1), share * f->unit);
    return (entrant){leads, e, choose(leads, splat(0), 1 / (f->exp_sum - e)),
                     times(share, f->inverse_share_sum)};
}

static void apply_sigmoid_form(sheet *s, void *columns)
{
    contest *c = columns;
    /* The squared errors need only the sign of y, and z - peak has that for a follower. */
    const bool needs_logit = s->plan->loss->traits & IS(cross_entropy) && wants_terms(s->plan);
    FOR_STRIPS (at, s) {
        const field f = field_of(s, c, at);
        const line logit = line_of(s, at, ONE_VERSUS_REST);
        const line odds = line_of(s, at, ODDS);
        const vec peak = get_row(at, c->peak);
        const vec leader_logit = get_row(at, c->leader_logit);
        const vec leader_odds = get_row(at, c->leader_odds);
        FOR_VECTORS (j, at) {
            const entrant k = entrant_at(&f, at, j);
            vec y = get(at, f.z, j) - peak;
            if (needs_logit)
                y = min(y - vlog(f.exp_sum - k.e), splat(0));
            put(at, logit, j, choose(k.leads, leader_logit, y));
            put(at, odds, j, choose(k.leads, leader_odds, k.e * k.inverse_others));
        }
    }
    apply_formula(s, c->formula, ONE_VERSUS_REST, NULL);
}

static void scan_composed_direction(sheet *restrict s, void *restrict columns)
{
    contest *c = columns;
    FOR_STRIPS (at, s) {
        const field f = field_of(s, c, at);
        const line direction = line_of(s, at, DIRECTION);
        accumulator leader = {0};
        accumulator followers = {0};
        FOR_VECTORS (j, at) {
            const entrant k = entrant_at(&f, at, j);
            add(&leader, only(k.leads, get(at, direction, j)), j);
            add(&followers, times(k.share, get(at, direction, j)), j);
        }
        report_sum(s, at, c->direction_of_leader, &leader);
        report_sum(s, at, c->direction_of_followers, &followers);
    }
}

/* With v and H the formula's derivatives by y, and P[x]_j the sum of p_kj x_k over k != j:
 *
 *     gradient = v - P[v]
 *     diagonal = H - P[v] + P2[H + v],   P2 being P with the p_kj squared
 *     H d      = H (d - mu) - d P[v] - P[H (d - mu) - v mu],   mu_k the sum of p_kj d_j over j != k
 *
 * At a confident leader p_kj is near 1 and the diagonal cancels, so there it is summed directly, as
 * H + the sum over k of p_kj (H p_kj - v (1 - p_kj)). H d would cancel likewise, but does not
 * change when a constant is added to d, which is therefore taken as 0 at the leader. */
typedef struct derivatives {
    line gradient, hessian, direction;
    vec leader_direction, mean_direction, follower_direction;
} derivatives;

typedef struct operands {
    entrant first, second; /* the p_kj of each sum */
    vec v, own, d, x;      /* own is H or H (d - mu); the second sum is of x */
} operands;

INLINE derivatives derivatives_of(const sheet *s, const contest *c, strip at, const field *f,
                                  bool curved)
{
    derivatives y = {.gradient = line_of(s, at, GRADIENT)};
    if (curved) {
        y.hessian = line_of(s, at, HESSIAN);
        y.direction = line_of(s, at, DIRECTION);
    }
    if (y.direction.data) {
        y.leader_direction = get_row(at, c->direction_of_leader);
        y.mean_direction = get_row(at, c->direction_of_followers) - y.leader_direction;
        y.follower_direction = y.mean_direction * f->unit * get_row(at, c->share_sum);
    }
    return y;
}

INLINE operands operands_at(const field *f, const derivatives *y, strip at, size_t j)
{
    const entrant k = entrant_at(f, at, j);
    operands o = {.first = k, .second = k, .v = get(at, y->gradient, j), .d = splat(1)};
    if (y->direction.data) {
        o.d = get(at, y->direction, j) - y->leader_direction;
        const vec others = y->follower_direction - times(k.e, o.d);
        const vec mu = choose(k.leads, y->mean_direction, others * k.inverse_others);
        o.own = times(get(at, y->hessian, j), o.d - mu);
        o.x = times(o.v, mu) - o.own;
    } else if (y->hessian.data) {
        o.own = get(at, y->hessian, j);
        o.x = o.own + o.v;
        o.second =
            (entrant){k.leads, k.e * k.e, k.inverse_others * k.inverse_others, k.share * k.share};
    }
    return o;
}

INLINE void collect(sheet *s, contest *c, bool curved)
{
    FOR_STRIPS (at, s) {
        const field f = field_of(s, c, at);
        const derivatives y = derivatives_of(s, c, at, &f, curved);
        vec leader[SUMS] = {0};
        accumulator followers[SUMS] = {0};
        accumulator curve = {0};
        const vec rest = f.unit * get_row(at, c->share_sum);
        FOR_VECTORS (j, at) {
            const operands o = operands_at(&f, &y, at, j);
            leader[0] += only(o.first.leads, o.v);
            add(&followers[0], times(o.v, o.first.inverse_others), j);
            if (y.hessian.data) {
                leader[1] += only(o.first.leads, o.x);
                add(&followers[1], times(o.x, o.second.inverse_others), j);
                const vec squared = o.second.inverse_others;
                add(&curve, both_weights(squared, o.own - times(o.v, rest - o.first.e)), j);
            }
        }
        if (y.hessian.data)
            report_sum(s, at, c->curve_at_leader, &curve);
        for (int n = 0; n < (y.hessian.data ? 2 : 1); n++) {
            report_row_sum(s, at, c->of_leader[n], row_sum(at, leader[n]));
            report_sum(s, at, c->of_followers[n], &followers[n]);
        }
    }
}

/* P[x] at one class, from the n-th pair of collected sums. */
INLINE vec collected(const contest *c, strip at, int n, entrant k, vec x)
{
    const vec followers = get_row(at, c->of_followers[n]) - times(x, k.inverse_others);
    return times(followers, k.e) + times(get_row(at, c->of_leader[n]), k.share);
}

INLINE void emit(sheet *s, contest *c, bool curved)
{
    FOR_STRIPS (at, s) {
        const field f = field_of(s, c, at);
        const derivatives y = derivatives_of(s, c, at, &f, curved);
        FOR_VECTORS (j, at) {
            const operands o = operands_at(&f, &y, at, j);
            const vec from_others = collected(c, at, 0, o.first, o.v);
            put(at, y.gradient, j, o.v - from_others);
            if (!y.hessian.data)
                continue;
            vec curve = collected(c, at, 1, o.second, o.x) - times(from_others, o.d);
            if (!y.direction.data)
                curve = choose(o.first.leads, get_row(at, c->curve_at_leader), curve);
            put(at, y.hessian, j, o.own + curve);
        }
    }
}

static void collect_slopes(sheet *restrict s, void *restrict columns)
{
    collect(s, columns, false);
}
static void collect_curves(sheet *restrict s, void *restrict columns) { collect(s, columns, true); }
static void emit_slopes(sheet *restrict s, void *restrict columns) { emit(s, columns, false); }
static void emit_curves(sheet *restrict s, void *restrict columns) { emit(s, columns, true); }

static void composed(sheet *s)
{
    contest c;
    c.formula = formula_of(loss_find(s->plan->loss->function, LOSS_SIGMOID)->id);
    sweep(s, find_leader, c.peak, SCAN);
    sweep(s, find_runner_up, &c, SCAN);
    FOR_ROWS (i, s) {
        const mask shared = less(splat(1), get_column(s, c.peak_count, i));
        put_column(c.runner_up, i,
                   choose(shared, get_column(s, c.peak, i), get_column(s, c.runner_up, i)));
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
