/* An elementwise loss of a softmax, by way of its sigmoid form: class k's softmax is the sigmoid of
 * y_k = z_k - logsumexp(the other z), and so dy_k / dz_j is 1 for j = k and otherwise -p_kj, class
 * j's softmax among the classes other than k.
 *
 * Only a row's leader, its one largest logit, can have a complement that vanishes. So the other
 * classes' exponentials are taken from the runner-up, where they cannot all underflow. */
#include "kernels/check.h"
#include "kernels/rows/separable.h"
#include "kernels/rows/softmax.h"

enum { SHARE = FORMULA_SPARE_MATRIX, ONE_VERSUS_REST };

/* P is applied to two values at once: see `operands`. */
enum { SUMS = 2 };

enum {
    PEAK_COUNT = TARGET_MASS,
    RUNNER_UP,     /* the peak itself if several classes share it */
    SHARE_SUM,     /* of exp(z - RUNNER_UP) over the followers: all classes but a leader */
    FOLLOWER_UNIT, /* exp(RUNNER_UP - peak) */
    EXP_SUM,       /* of exp(z - peak) over all classes */
    LEADER_LOGIT,  /* its y */
    LEADER_ODDS = INVERSE_SUM,
    DIRECTION_OF_LEADER,
    DIRECTION_OF_FOLLOWERS, /* weighted by their shares */
    OF_LEADER,
    OF_FOLLOWERS = OF_LEADER + SUMS,
    CURVE_AT_LEADER = OF_FOLLOWERS + SUMS
};

_Static_assert((int)CURVE_AT_LEADER < COLUMNS, "the sheet has these columns");

static void find_runner_up(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, PREDICTION);
        const vec peak = get_row(at, s->column[PEAK]);
        vec count = splat(0);
        vec next = splat(-INFINITY);
        FOR_VECTORS (j, at) {
            const vec z = get_logit(at, logits, j);
            count += only(equal(z, peak), splat(1));
            next = max(next, choose(less(z, peak), z, splat(-INFINITY)));
        }
        report_row_sum(s, at, PEAK_COUNT, row_sum(at, count));
        report_max(s, at, RUNNER_UP, next);
    }
}

static void write_shares(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, PREDICTION);
        const line out = line_of(s, at, SHARE);
        const vec runner_up = get_row(at, s->column[RUNNER_UP]);
        FOR_VECTORS (j, at) {
            const vec z = get_logit(at, logits, j);
            const vec x = choose(is_unmasked(z), (z - runner_up) * splat(LOG2_E), z);
            put_padded(at, out, j, choose(less(runner_up, z), splat(-INFINITY), x), true);
        }
    }
    raise_two_to(s, SHARE);
    report_matrix_sums(s, SHARE, SHARE_SUM);
}

static void finish_softmax(sheet *s)
{
    FOR_ROWS (i, s) {
        const vec peak = get_column(s, PEAK, i);
        const vec gap = peak - get_column(s, RUNNER_UP, i);
        const vec share_sum = get_column(s, SHARE_SUM, i);
        const vec unit = exp_nonpositive(-gap); /* NaN where the softmax has no limit */
        const vec rest = unit * share_sum;
        const mask underflows = less(rest, splat(REAL_MIN));
        const vec log_rest =
            vlog_precise(choose(underflows, share_sum, rest)) - only(underflows, gap);
        put_column(s, FOLLOWER_UNIT, i, unit);
        put_column(s, EXP_SUM, i, only(less(get_column(s, RUNNER_UP, i), peak), splat(1)) + rest);
        put_column(s, LEADER_LOGIT, i, -log_rest);
        put_column(s, LEADER_ODDS, i, choose(less(rest, splat(1)), rest, 1 / rest));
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

INLINE field field_of(const sheet *s, strip at)
{
    return (field){line_of(s, at, PREDICTION),        line_of(s, at, SHARE),
                   get_row(at, s->column[RUNNER_UP]), get_row(at, s->column[FOLLOWER_UNIT]),
                   get_row(at, s->column[EXP_SUM]),   1 / get_row(at, s->column[SHARE_SUM])};
}

INLINE entrant entrant_at(const field *f, strip at, size_t j)
{
    const mask leads = less(f->runner_up, get_logit(at, f->z, j));
    const vec share = get(at, f->share, j);
    const vec e = choose(leads, splat(1), share * f->unit);
    return (entrant){leads, e, choose(leads, splat(0), 1 / (f->exp_sum - e)),
                     times(share, f->inverse_share_sum)};
}

static void apply_sigmoid_form(sheet *s)
{
    /* The squared errors need only the sign of y, and z - peak has that for a follower. */
    const bool needs_logit =
        s->plan->formula == FORMULA_INDEX(LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID) &&
        wants_terms(s->plan);
    FOR_STRIPS (at, s) {
        const field f = field_of(s, at);
        const line logit = line_of(s, at, ONE_VERSUS_REST);
        const line odds = line_of(s, at, ODDS);
        const vec peak = get_row(at, s->column[PEAK]);
        const vec leader_logit = get_row(at, s->column[LEADER_LOGIT]);
        const vec leader_odds = get_row(at, s->column[LEADER_ODDS]);
        FOR_VECTORS (j, at) {
            const entrant k = entrant_at(&f, at, j);
            vec y = get(at, f.z, j) - peak;
            if (needs_logit)
                y = min(y - vlog(f.exp_sum - k.e), splat(0));
            put(at, logit, j, choose(k.leads, leader_logit, y));
            put(at, odds, j, choose(k.leads, leader_odds, k.e * k.inverse_others));
        }
    }
    apply_formula(s, ONE_VERSUS_REST, false);
}

static void scan_composed_direction(sheet *s)
{
    FOR_STRIPS (at, s) {
        const field f = field_of(s, at);
        const line direction = line_of(s, at, DIRECTION);
        accumulator leader = {0};
        accumulator followers = {0};
        FOR_VECTORS (j, at) {
            const entrant k = entrant_at(&f, at, j);
            add(&leader, only(k.leads, get(at, direction, j)), j);
            add(&followers, times(k.share, get(at, direction, j)), j);
        }
        report_sum(s, at, DIRECTION_OF_LEADER, &leader);
        report_sum(s, at, DIRECTION_OF_FOLLOWERS, &followers);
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

INLINE derivatives derivatives_of(const sheet *s, strip at, const field *f, bool curved)
{
    derivatives y = {.gradient = line_of(s, at, GRADIENT)};
    if (curved) {
        y.hessian = line_of(s, at, HESSIAN);
        y.direction = line_of(s, at, DIRECTION);
    }
    if (y.direction.data) {
        y.leader_direction = get_row(at, s->column[DIRECTION_OF_LEADER]);
        y.mean_direction = get_row(at, s->column[DIRECTION_OF_FOLLOWERS]) - y.leader_direction;
        y.follower_direction = y.mean_direction * f->unit * get_row(at, s->column[SHARE_SUM]);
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

INLINE void collect(sheet *s, bool curved)
{
    FOR_STRIPS (at, s) {
        const field f = field_of(s, at);
        const derivatives y = derivatives_of(s, at, &f, curved);
        vec leader[SUMS] = {0};
        accumulator followers[SUMS] = {0};
        accumulator curve = {0};
        const vec rest = f.unit * get_row(at, s->column[SHARE_SUM]);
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
            report_sum(s, at, CURVE_AT_LEADER, &curve);
        for (int n = 0; n < (y.hessian.data ? 2 : 1); n++) {
            report_row_sum(s, at, OF_LEADER + n, row_sum(at, leader[n]));
            report_sum(s, at, OF_FOLLOWERS + n, &followers[n]);
        }
    }
}

/* P[x] at one class, from the n-th pair of collected sums. */
INLINE vec collected(const sheet *s, strip at, int n, entrant k, vec x)
{
    const vec followers = get_row(at, s->column[OF_FOLLOWERS + n]) - times(x, k.inverse_others);
    return times(followers, k.e) + times(get_row(at, s->column[OF_LEADER + n]), k.share);
}

INLINE void emit(sheet *s, bool curved)
{
    FOR_STRIPS (at, s) {
        const field f = field_of(s, at);
        const derivatives y = derivatives_of(s, at, &f, curved);
        FOR_VECTORS (j, at) {
            const operands o = operands_at(&f, &y, at, j);
            const vec from_others = collected(s, at, 0, o.first, o.v);
            put(at, y.gradient, j, o.v - from_others);
            if (!y.hessian.data)
                continue;
            vec curve = collected(s, at, 1, o.second, o.x) - times(from_others, o.d);
            if (!y.direction.data)
                curve = choose(o.first.leads, get_row(at, s->column[CURVE_AT_LEADER]), curve);
            put(at, y.hessian, j, o.own + curve);
        }
    }
}

static void collect_slopes(sheet *s) { collect(s, false); }
static void collect_curves(sheet *s) { collect(s, true); }
static void emit_slopes(sheet *s) { emit(s, false); }
static void emit_curves(sheet *s) { emit(s, true); }

static void composed(sheet *s)
{
    sweep(s, find_peak, SCAN);
    sweep(s, find_runner_up, SCAN);
    FOR_ROWS (i, s) {
        const mask shared = less(splat(1), get_column(s, PEAK_COUNT, i));
        put_column(s, RUNNER_UP, i,
                   choose(shared, get_column(s, PEAK, i), get_column(s, RUNNER_UP, i)));
    }
    sweep(s, write_shares, KEEP);
    finish_softmax(s);
    if (!s->matrix[GRADIENT].data) {
        sweep(s, apply_sigmoid_form, EMIT);
        return;
    }
    if (plan_has(s->plan, DIRECTION))
        sweep(s, scan_composed_direction, SCAN);
    sweep(s, apply_sigmoid_form, KEEP);
    const bool curved = plan_has(s->plan, HESSIAN);
    sweep(s, curved ? collect_curves : collect_slopes, SCAN);
    sweep(s, curved ? emit_curves : emit_slopes, EMIT);
}

row_program composed_program(const plan *p)
{
    const unsigned own = ROLE_BIT(ODDS) | ROLE_BIT(SHARE) | ROLE_BIT(ONE_VERSUS_REST);
    return (row_program){composed, separable_program(p).matrices | own |
                                       (plan_has(p, HESSIAN) ? ROLE_BIT(GRADIENT) : 0)};
}
