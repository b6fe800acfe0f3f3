/* Dual coordinate ascent. A row keeps a slope a, and W = -X' a / l2. To visit a row is to make a
 * the loss's slope at the score z that the row has after that change. With s its score before, and
 * q = |x|^2 / l2, that is z = s - q (slope(z) - a).
 *
 * An intercept asks that the slopes sum to 0. The method of multipliers sees to that: the bias is a
 * weight whose penalty is centred anew after each pass. So is the weight of a column that dwarfs
 * the rest, which the caller has shrunk. */
#include <stdlib.h>

#include "simd/math.h"
#include "solvers/kernels/quadratic.h"

dual_solver VARIANT(solve_dual);

enum {
    MOST_NEWTON_STEPS = 50, /* for one row; a backstop, since a short step ends them */
    ROWS_AHEAD = 4          /* are prefetched, as the hardware cannot foresee a shuffled order */
};

/* After a Newton step that moves a logit by less than this, the rest waits for the next pass. */
#define SHORT_STEP 0.25

/* A row that is visited again has settled once its change is so many times below the mean. */
#define SETTLED 4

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
    FOR_OUTPUTS (k, n, p) {
        const vec own = load_some(p->slopes + first + k, n) + load_some(p->target + first + k, n);
        const vec offset = p->offset ? load_some(p->offset + first + k, n) : splat(0);
        store(s + k, load(s + k) + offset + q * own);
    }
    for (int count = 0; count < MOST_NEWTON_STEPS; count++) {
        vec pull = splat(0);
        vec weight = splat(0);
        FOR_OUTPUTS (k, n, p) {
            const vec hk = load_some(h + k, n);
            const vec inverse = 1 / (1 + c * hk);
            const vec dk = (load(s + k) - load_some(z + k, n) - c * hk) * inverse;
            store(d + k, dk);
            pull += hk * dk;
            weight += hk * inverse;
        }
        const vec mean = splat(reduce_sum(pull) / reduce_sum(weight));
        vec longest = splat(0);
        FOR_OUTPUTS (k, n, p) {
            const vec ch = c * load_some(h + k, n);
            const vec dk = only(first_lanes(n), load(d + k) + mean * ch / (1 + ch));
            store(d + k, dk);
            longest = max(longest, magnitude(dk));
        }
        const double share = safe_share(reduce_max(longest));
        vec peak = splat(-INFINITY);
        FOR_OUTPUTS (k, n, p) {
            const vec zk = load_some(z + k, n) + share * load(d + k);
            store_some(z + k, zk, n);
            store(d + k, choose(first_lanes(n), zk, splat(-INFINITY)));
            peak = max(peak, load(d + k));
        }
        const double top = reduce_max(peak);
        vec sum = splat(0);
        FOR_OUTPUTS (k, n, p) {
            store(d + k, vexp(load(d + k) - top));
            sum += load(d + k);
        }
        const double inverse_sum = 1 / reduce_sum(sum);
        FOR_OUTPUTS (k, n, p)
            store_some(h + k, load(d + k) * inverse_sum, n);
        if (share == 1)
            break;
    }
    FOR_OUTPUTS (k, n, p)
        store(s + k, p->mass[i] * load_some(h + k, n) - load_some(p->target + first + k, n));
}

/* These return the squared change of the row's slopes. */
INLINE double visit_one(const dual_problem *p, size_t i, column x, double q)
{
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
INLINE double visit_several(const dual_problem *p, size_t i, column x, double q, column next,
                            double *room)
{
    const size_t outputs = p->outputs;
    double *bias = p->parameters + p->rows.length * outputs;
    FOR_OUTPUTS (k, n, p) {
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
    FOR_OUTPUTS (k, n, p) {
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

/* What a pass needs of a row, in one place. */
typedef struct visit {
    int64_t start;
    uint32_t length, row;
    double q, change;
} visit;

INLINE column entries_of(const dual_problem *p, const visit *v)
{
    return (column){p->rows.values + v->start, p->rows.indices + v->start, v->length};
}

/* Fisher and Yates's shuffle, on Knuth's linear congruential generator. */
static void shuffle(visit *order, size_t count, uint64_t *seed)
{
    for (size_t i = count; i > 1; i--) {
        *seed = *seed * 6364136223846793005U + 1442695040888963407U;
        const size_t j = (size_t)((*seed >> 32) * i >> 32);
        const visit swapped = order[j];
        order[j] = order[i - 1];
        order[i - 1] = swapped;
    }
}

INLINE void prefetch_row(const dual_problem *p, const visit *v)
{
    const column x = entries_of(p, v);
    for (size_t e = 0; e < x.length; e += 16) {
        __builtin_prefetch(x.x + e);
        __builtin_prefetch(x.x + e + 8);
        __builtin_prefetch(x.row + e);
    }
    const size_t first = v->row * p->outputs;
    const bool is_line = p->form == CLIPPED_LINE;
    __builtin_prefetch(p->slopes + first);
    __builtin_prefetch(is_line ? p->knot + first : p->target + first);
    __builtin_prefetch(is_line ? p->compliance + first : p->mass + v->row);
    __builtin_prefetch(is_line ? p->low + first : p->scores + 2 * first);
    __builtin_prefetch(is_line ? p->high + first : p->scores + 2 * first + p->outputs);
}

/* Visits the first `count` rows in a new order, and returns the sum of their changes. */
static double run_pass(dual_problem *p, visit *order, size_t count, double *room)
{
    double total = 0;
    shuffle(order, count, &p->seed);
    for (visit *v = order, *last = order + count - 1; v <= last; v++) {
        prefetch_row(p, v + ROWS_AHEAD < last ? v + ROWS_AHEAD : last);
        const column x = entries_of(p, v);
        v->change = p->form == SOFTMAX
                        ? visit_several(p, v->row, x, v->q, entries_of(p, v + (v < last)), room)
                        : visit_one(p, v->row, x, v->q);
        total += v->change;
    }
    return total;
}

/* Moves the rows that changed by more than `least` to the front, and counts them. */
static size_t select_restless(visit *order, size_t count, double least)
{
    size_t restless = 0;
    for (size_t n = 0; n < count; n++) {
        const visit v = order[n];
        order[n] = order[restless];
        order[restless] = v;
        restless += v.change > least;
    }
    return restless;
}

static void recentre(const dual_problem *p)
{
    double *bias = p->parameters + p->rows.length * p->outputs;
    for (size_t i = 0; p->bias_step != 0 && i < p->rows.count; i++)
        add_multiple(bias, -p->bias_step, p->slopes + i * p->outputs, p->outputs);
    for (size_t n = 0; n < p->large * p->outputs; n++) {
        const size_t j = n / p->outputs;
        double *w = p->parameters + (size_t)p->large_columns[j] * p->outputs + n % p->outputs;
        const double centre = (1 - p->shrink[j] * p->shrink[j]) * *w;
        *w += centre - p->centres[n];
        p->centres[n] = centre;
    }
}

/* After each pass over all the rows, those that changed more than the mean get up to as many visits
 * again. They are the ones that are nearly alike, or that have not come to rest at a bound. */
static solver_status ascend(dual_problem *p, visit *order, double *room)
{
    const size_t rows = p->rows.count;
    for (size_t i = 0; i < rows; i++) {
        const int64_t start = p->rows.starts[i];
        order[i] = (visit){start, (uint32_t)(p->rows.starts[i + 1] - start), (uint32_t)i};
        const column x = entries_of(p, order + i);
        order[i].q = dot(x.x, x.x, x.length) / p->l2 + p->bias_step;
    }
    for (size_t visits = 0; rows && visits < p->most_passes * rows;) {
        p->change = run_pass(p, order, rows, room);
        recentre(p);
        visits += rows;
        p->passes = visits / rows;
        if (!isfinite(p->change))
            return INDEFINITE;
        if (p->change <= p->enough)
            return SOLVED;
        const double mean = p->change / (double)rows;
        size_t count = select_restless(order, rows, mean);
        for (const size_t end = visits + rows; count && visits + count < end;) {
            run_pass(p, order, count, room);
            visits += count + 1;
            count = select_restless(order, count, mean / SETTLED);
        }
    }
    return UNFINISHED;
}

solver_status VARIANT(solve_dual)(dual_problem *p)
{
    visit *order = malloc(p->rows.count * sizeof *order);
    double *room = malloc(2 * whole_vectors(p->outputs) * sizeof *room);
    const solver_status status = order && room ? ascend(p, order, room) : NO_MEMORY;
    free(room);
    free(order);
    return status;
}
