/* Dual coordinate ascent. A row keeps a slope a, and W = -X' a / l2. To visit a row is to make a
 * the loss's slope at the score z that the row has after that change. With s its score before, and
 * q = |x|^2 / l2, that is z = s - q (slope(z) - a).
 *
 * An intercept asks that the slopes sum to 0. The method of multipliers sees to that: the bias is a
 * weight whose penalty is centred anew after each pass. */
#include <stdlib.h>

#include "simd/math.h"
#include "solvers/kernels/quadratic.h"

dual_solver VARIANT(solve_dual);

enum { MOST_NEWTON_STEPS = 50, ROWS_AHEAD = 2 };

/* After a Newton step that moves a logit by less than this, the rest waits for the next pass. */
#define SHORT_STEP 0.25

/* The share of a Newton step that is sure to descend, as the curvature of a sigmoid or softmax
 * changes by at most e^d over a distance d. */
INLINE double safe_share(double longest)
{
    return longest > SHORT_STEP ? log1p(longest) / longest : 1;
}

INLINE double line_slope(const dual_problem *p, size_t i, double s, double q)
{
    const double a = (s - p->knot[i] + q * p->slopes[i]) / (p->compliance[i] + q);
    return a > p->high[i] ? p->high[i] : a >= p->low[i] ? a : p->low[i];
}

/* `scores` holds the logit at which the row last took its slope, and then that logit's sigmoid. */
INLINE double sigmoid_slope(const dual_problem *p, size_t i, double s, double q)
{
    double *z = p->scores + 2 * i;
    double *h = z + 1;
    const double mass = p->mass[i];
    const double aim = s + (p->offset ? p->offset[i] : 0) + q * (p->slopes[i] + p->target[i]);
    for (int n = 0; n < MOST_NEWTON_STEPS; n++) {
        const double d = (aim - *z - q * mass * *h) / (1 + q * mass * *h * (1 - *h));
        *z += d * safe_share(fabs(d));
        *h = 1 / (1 + exp(-*z));
        if (!(fabs(d) > SHORT_STEP))
            break;
    }
    return mass * *h - p->target[i];
}

#define FOR_OUTPUTS(k, n, p) \
    for (size_t k = 0, n; (n) = smaller(LANES, (p)->outputs - (k)), (k) < (p)->outputs; (k) += (n))

/* Likewise, with the logits and then their softmax. It turns the scores `s` into the slopes. The
 * Newton step solves (I + c (diag(h) - h h')) d = r, by Sherman and Morrison's formula. */
INLINE void softmax_slopes(const dual_problem *p, size_t i, double *s, double *d, double q)
{
    const size_t first = i * p->outputs;
    double *z = p->scores + 2 * first;
    double *h = z + p->outputs;
    const vec c = splat(q * p->mass[i]);
    FOR_OUTPUTS(k, n, p)
    {
        const vec own = load_some(p->slopes + first + k, n) + load_some(p->target + first + k, n);
        const vec offset = p->offset ? load_some(p->offset + first + k, n) : splat(0);
        store(s + k, load(s + k) + offset + q * own);
    }
    for (int count = 0; count < MOST_NEWTON_STEPS; count++) {
        vec pull = splat(0);
        vec weight = splat(0);
        FOR_OUTPUTS(k, n, p)
        {
            const vec hk = load_some(h + k, n);
            const vec inverse = 1 / (1 + c * hk);
            const vec dk = (load(s + k) - load_some(z + k, n) - c * hk) * inverse;
            store(d + k, dk);
            pull += hk * dk;
            weight += hk * inverse;
        }
        const vec mean = splat(reduce_sum(pull) / reduce_sum(weight));
        vec longest = splat(0);
        FOR_OUTPUTS(k, n, p)
        {
            const vec ch = c * load_some(h + k, n);
            const vec dk = only(first_lanes(n), load(d + k) + mean * ch / (1 + ch));
            store(d + k, dk);
            longest = max(longest, magnitude(dk));
        }
        const double share = safe_share(reduce_max(longest));
        vec peak = splat(-INFINITY);
        FOR_OUTPUTS(k, n, p)
        {
            const vec zk = load_some(z + k, n) + share * load(d + k);
            store_some(z + k, zk, n);
            store(d + k, choose(first_lanes(n), zk, splat(-INFINITY)));
            peak = max(peak, load(d + k));
        }
        const double top = reduce_max(peak);
        vec sum = splat(0);
        FOR_OUTPUTS(k, n, p)
        {
            store(d + k, vexp(load(d + k) - top));
            sum += load(d + k);
        }
        const double inverse_sum = 1 / reduce_sum(sum);
        FOR_OUTPUTS(k, n, p)
        store_some(h + k, load(d + k) * inverse_sum, n);
        if (share == 1)
            break;
    }
    FOR_OUTPUTS(k, n, p)
    store(s + k, p->mass[i] * load_some(h + k, n) - load_some(p->target + first + k, n));
}

INLINE column row_of(const lines *rows, size_t i)
{
    const int64_t start = rows->starts[i];
    return (column){rows->values + start, rows->indices + start,
                    (size_t)(rows->starts[i + 1] - start)};
}

/* These return the squared change of the row's slopes. */
INLINE double visit_one(const dual_problem *p, size_t i, double q)
{
    const column x = row_of(&p->rows, i);
    double *restrict w = p->parameters;
    double *bias = p->parameters + p->rows.length;
    const double s = gather(x, w) + *bias;
    const double a = p->form == SIGMOID ? sigmoid_slope(p, i, s, q) : line_slope(p, i, s, q);
    const double change = a - p->slopes[i];
    if (change == 0)
        return 0;
    p->slopes[i] = a;
    const double factor = change / p->l2;
    for (size_t e = 0; e < x.length; e++)
        w[x.row[e]] -= factor * x.x[e];
    *bias -= change * p->bias_step;
    return change * change;
}

/* `room` holds two rows of whole vectors. */
INLINE double visit_several(const dual_problem *p, size_t i, double q, column next, double *room)
{
    const column x = row_of(&p->rows, i);
    const size_t outputs = p->outputs;
    double *bias = p->parameters + p->rows.length * outputs;
    FOR_OUTPUTS(k, n, p)
    {
        vec sum = load_some(bias + k, n);
        for (size_t e = 0; e < x.length; e++)
            sum = mul_add(splat(x.x[e]), load_some(p->parameters + x.row[e] * outputs + k, n), sum);
        store(room + k, sum);
    }
    for (size_t e = 0; e < next.length; e++) {
        __builtin_prefetch(p->parameters + next.row[e] * outputs);
        __builtin_prefetch(p->parameters + (next.row[e] + 1) * outputs - 1);
    }
    softmax_slopes(p, i, room, room + whole_vectors(outputs), q);
    vec squares = splat(0);
    FOR_OUTPUTS(k, n, p)
    {
        const vec change = load(room + k) - load_some(p->slopes + i * outputs + k, n);
        const vec factor = change / -p->l2;
        store_some(p->slopes + i * outputs + k, load(room + k), n);
        for (size_t e = 0; e < x.length; e++) {
            double *w = p->parameters + x.row[e] * outputs + k;
            store_some(w, mul_add(splat(x.x[e]), factor, load_some(w, n)), n);
        }
        store_some(bias + k, load_some(bias + k, n) - p->bias_step * change, n);
        squares += change * change;
    }
    return reduce_sum(squares);
}

/* Fisher and Yates's shuffle, on Knuth's linear congruential generator. */
static void shuffle(uint32_t *order, size_t count, uint64_t *seed)
{
    for (size_t i = count; i > 1; i--) {
        *seed = *seed * 6364136223846793005U + 1442695040888963407U;
        const size_t j = (size_t)((*seed >> 32) * i >> 32);
        const uint32_t swapped = order[j];
        order[j] = order[i - 1];
        order[i - 1] = swapped;
    }
}

INLINE void prefetch_row(column x)
{
    for (size_t e = 0; e < x.length; e += 8) {
        __builtin_prefetch(x.x + e);
        __builtin_prefetch(x.row + e);
    }
}

/* Visits the first `count` rows of `order`, and moves those whose slopes changed to its front. */
static size_t run_pass(dual_problem *p, uint32_t *order, size_t count, const double *q,
                       double *room)
{
    size_t moving = 0;
    shuffle(order, count, &p->seed);
    p->change = 0;
    for (size_t n = 0; n < count; n++) {
        const uint32_t i = order[n];
        prefetch_row(row_of(&p->rows, order[smaller(n + ROWS_AHEAD, count - 1)]));
        const double change =
            p->form == SOFTMAX
                ? visit_several(p, i, q[i], row_of(&p->rows, order[smaller(n + 1, count - 1)]),
                                room)
                : visit_one(p, i, q[i]);
        p->change += change;
        order[n] = order[moving];
        order[moving] = i;
        moving += change != 0;
    }
    return moving;
}

static void recentre_bias(const dual_problem *p)
{
    double *bias = p->parameters + p->rows.length * p->outputs;
    for (size_t i = 0; p->bias_step != 0 && i < p->rows.count; i++)
        add_multiple(bias, -p->bias_step, p->slopes + i * p->outputs, p->outputs);
}

static solver_status ascend(dual_problem *p, uint32_t *order, double *q, double *room)
{
    const size_t rows = p->rows.count;
    for (size_t i = 0; i < rows; i++) {
        const column x = row_of(&p->rows, i);
        q[i] = dot(x.x, x.x, x.length) / p->l2 + p->bias_step;
        order[i] = (uint32_t)i;
    }
    /* Rows that rest at a bound are skipped, until the others have settled further. */
    double recheck = 0;
    size_t visits = 0;
    for (size_t count = rows; visits < p->most_passes * rows;) {
        const size_t moving = run_pass(p, order, count, q, room);
        recentre_bias(p);
        visits += count + rows / 64;
        p->passes = visits / rows;
        if (!isfinite(p->change))
            return INDEFINITE;
        if (count == rows && p->change <= p->enough)
            return SOLVED;
        recheck = count == rows ? fmax(p->change / 100, p->enough) : recheck;
        count = p->change <= recheck || moving > rows - rows / 8 ? rows : moving;
    }
    return UNFINISHED;
}

solver_status VARIANT(solve_dual)(dual_problem *p)
{
    const size_t rows = p->rows.count;
    uint32_t *order = malloc(rows * sizeof *order);
    double *q = malloc((rows + 2 * whole_vectors(p->outputs)) * sizeof *q);
    const solver_status status = order && q ? ascend(p, order, q, q + rows) : NO_MEMORY;
    free(q);
    free(order);
    return status;
}
