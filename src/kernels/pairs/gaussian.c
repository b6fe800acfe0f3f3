/* With r = mean - target, the variance v and q = r / v:
 *
 *     term (log v + r q) / 2,   gradient q by the mean, and (1 - r q) / (2 v) by the variance. */
#include "kernels/io/check.h"
#include "kernels/pairs/pairs.h"

#define HALF_LOG_2_PI 0.91893853320467274178

enum { MEAN, OBSERVED, VARIANCE };

/* A tile of each array, by role. An absent one is NULL. */
typedef struct runs {
    real *of[PAIR_ROLES];
    size_t length;
} runs;

INLINE void put(const runs *r, int role, size_t i, size_t n, vec x)
{
    if (r->of[role])
        store_some(r->of[role] + i, x, n);
}

/* The one slow loop, so it also hides the wait for the other arrays. */
static __attribute__((noinline)) void take_logarithms(const runs *r, lane floor, real *to)
{
    const real *variance = r->of[PAIR_VARIANCE];
    FOR_LANES (i, n, r->length) {
        for (int k = 0; k < MOST_PREDICTIONS; k++)
            prefetch(r->of[k] + i, k == VARIANCE ? TILE * sizeof(real) : 0);
        store(to + i, vlog_of_input(max(padded(load_some(variance + i, n), n, 1), splat(floor))));
    }
}

/* `terms` holds the logarithms, and gets the weighted terms; it is NULL if they are not wanted. */
INLINE void evaluate(const plan *p, runs r, bool weighted, real *terms)
{
    const loss_gaussian_job *job = p->job;
    const vec floor = splat(job->variance_floor);
    const vec constant = splat(job->full ? HALF_LOG_2_PI : 0);
    const vec scale = splat(plan_reciprocal(p) * p->parameters.gradient_scale);
    FOR_LANES (i, n, r.length) {
        const vec w = weighted ? load_some(r.of[PAIR_WEIGHT] + i, n) : splat(1);
        const vec factor = weighted ? times(w, scale) : scale;
        const vec v = max(load_some(r.of[VARIANCE] + i, n), floor);
        const vec residual = load_some(r.of[MEAN] + i, n) - load_some(r.of[OBSERVED] + i, n);
        const vec q = residual / v;
        const vec half_square = residual / 2 * q;
        const vec by_mean = weighted ? times(factor, q) : factor * q;
        put(&r, PAIR_GRADIENT + MEAN, i, n, by_mean);
        put(&r, PAIR_GRADIENT + OBSERVED, i, n, -by_mean);
        vec by_variance = (splat(0.5) - half_square) / v;
        const mask overflows = equal(half_square, splat(INFINITY));
        if (__builtin_expect(any(overflows), 0))
            by_variance = choose(overflows, q / -2 * q, by_variance);
        put(&r, PAIR_GRADIENT + VARIANCE, i, n,
            weighted ? times(factor, by_variance) : factor * by_variance);
        if (terms) {
            const vec term = mul_add(load(terms + i), splat(0.5), constant) + half_square;
            store(terms + i, weighted ? times(w, term) : term);
        }
    }
}

/* False if a variance is out of range. */
static bool run_tile(const plan *p, const block *b, term_sum *total)
{
    ALIGNED real spare[PAIR_ROLES][TILE];
    const unsigned gradients = p->batch.roles & p->batch.outputs & ~ROLE_BIT(PAIR_TERMS);
    runs r = {.length = b->rows * b->classes};
    for (unsigned roles = p->batch.roles & ~p->batch.outputs; roles;) {
        const int k = take_role(&roles);
        r.of[k] = (real *)load_run(&p->batch.array[k], b, spare[k]);
    }
    for (unsigned roles = gradients; roles;) {
        const int k = take_role(&roles);
        r.of[k] = as_run(&p->batch.array[k], b);
        r.of[k] = r.of[k] ? r.of[k] : spare[k];
    }

    real *terms = p->reduction.wants_sum || plan_has(p, PAIR_TERMS) ? spare[PAIR_TERMS] : NULL;
    if (terms)
        take_logarithms(&r, (lane)((const loss_gaussian_job *)p->job)->variance_floor, terms);
    if (r.of[PAIR_WEIGHT])
        evaluate(p, r, true, terms);
    else
        evaluate(p, r, false, terms);

    for (unsigned roles = p->batch.roles & p->batch.outputs; roles;) {
        const int k = take_role(&roles);
        if (k == PAIR_TERMS || r.of[k] == spare[k])
            store_run(spare[k], b, &p->batch.array[k]);
    }
    if (terms)
        add_terms(total, terms, r.length);
    return !is_out_of_range(r.of[VARIANCE], r.of[PAIR_WEIGHT], r.length, p->range[PAIR_VARIANCE]);
}

outcome gaussian_kernel(const plan *p, const chunk *c)
{
    const block whole = c->part;
    const size_t classes = smaller(whole.classes, TILE);
    const size_t rows = TILE / classes;
    term_sum total = {0};
    bool valid = true;
    for (size_t i = 0; i < whole.rows; i += rows)
        for (size_t k = 0; k < whole.classes; k += classes) {
            const block b = {whole.first_row + i, smaller(rows, whole.rows - i),
                             whole.first_class + k, smaller(classes, whole.classes - k)};
            valid &= run_tile(p, &b, &total);
        }
    return (outcome){term_total(&total), !valid};
}
