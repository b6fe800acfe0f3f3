/* The triplet margin. With u the sizes of a difference's items over the largest of them, m, and
 * S = sum u^p, its norm is m S^(1/p), and its gradient sign u^(p - 1) S^(1/p - 1). */
#include "kernels/pairs/pairs.h"

enum { ANCHOR, POSITIVE, NEGATIVE };

typedef enum norm {
    EUCLIDEAN, /* with m = 1, for rows of moderate size */
    MANHATTAN, /* with m = 1 */
    SCALED_EUCLIDEAN,
    LARGEST, /* S counts the items that tie for it */
    GENERAL
} norm;

typedef struct distance {
    const real *from, *to;
    lane eps, p;
    lane unit; /* m */
    double sum, value;
    double factor; /* S^(1/p - 1) */
} distance;

INLINE vec difference(const distance *d, size_t i, size_t n)
{
    return padded((load_some(d->from + i, n) - load_some(d->to + i, n)) + splat(d->eps), n, 0);
}

INLINE vec sign_of(vec x)
{
    return choose(is_positive(x), splat(1), choose(is_positive(-x), splat(-1), x));
}

/* sign u^(p - 1), and 0 at 0. */
INLINE vec slope(norm kind, const distance *d, vec x)
{
    if (kind == EUCLIDEAN || kind == MANHATTAN)
        return kind == EUCLIDEAN ? x : sign_of(x);
    const vec u = magnitude(x) / splat(d->unit);
    if (kind == GENERAL)
        return only(is_nonzero(u), sign_of(x) * vexp((d->p - 1) * vlog(u)));
    return sign_of(x) * (kind == LARGEST ? choose(less(u, splat(1)), splat(0), u) : u);
}

INLINE lane find_largest(const distance *d, size_t length)
{
    vec most = splat(0);
    FOR_LANES (i, n, length)
        most = max(most, magnitude(difference(d, i, n)));
    const lane largest = reduce_max(most);
    return largest > 0 && largest <= REAL_MAX ? largest : 1;
}

INLINE distance find_distance(norm kind, const loss_triplet_job *job, const embeddings *e, int from,
                              int to)
{
    distance d = {e->x[from], e->x[to], (lane)job->eps, (lane)job->p, 1};
    if (kind > MANHATTAN)
        d.unit = find_largest(&d, e->length);
    accumulator sum = {0};
    FOR_LANES (i, n, e->length) {
        const vec x = difference(&d, i, n);
        const vec u = kind > MANHATTAN ? magnitude(x) / splat(d.unit) : magnitude(x);
        add(&sum,
            kind == MANHATTAN   ? u
            : kind == GENERAL   ? vexp(d.p * vlog(u))
            : kind == LARGEST   ? magnitude(slope(kind, &d, x))
            : kind == EUCLIDEAN ? x * x
                                : u * u,
            i / LANES);
    }
    d.sum = row_total(&sum);
    const double root = kind == MANHATTAN ? d.sum
                        : kind == GENERAL ? pow(d.sum, 1 / job->p)
                        : kind == LARGEST ? (d.sum > 0 && d.sum < INFINITY ? 1 : d.sum)
                                          : sqrt(d.sum);
    d.value = d.unit * root;
    d.factor = kind == MANHATTAN ? 1 : d.sum == 0 ? 0 : root / d.sum;
    return d;
}

/* The rarer norms share one copy. */
static __attribute__((noinline)) distance
find_scaled_distance(norm kind, const loss_triplet_job *job, const embeddings *e, int from, int to)
{
    return kind == GENERAL
               ? find_distance(GENERAL, job, e, from, to)
               : find_distance(kind == LARGEST ? LARGEST : SCALED_EUCLIDEAN, job, e, from, to);
}

INLINE distance measure(norm kind, const loss_triplet_job *job, const embeddings *e, int from,
                        int to)
{
    return kind > MANHATTAN ? find_scaled_distance(kind, job, e, from, to)
                            : find_distance(kind, job, e, from, to);
}

/* False, with nothing written, if the rows are too large or too small for this kind of norm. */
INLINE bool try_to_compare(norm kind, const loss_triplet_job *job, const embeddings *e,
                           double *term)
{
    const distance near = measure(kind, job, e, ANCHOR, POSITIVE);
    const distance far = measure(kind, job, e, ANCHOR, NEGATIVE);
    const distance swapped = job->swap ? measure(kind, job, e, POSITIVE, NEGATIVE) : far;
    if (kind == EUCLIDEAN && !(is_moderate_square(near.sum) && is_moderate_square(far.sum) &&
                               is_moderate_square(swapped.sum)))
        return false;

    /* The swapped distance's share. At a tie, each has half. */
    const double share = swapped.value < far.value                 ? 1
                         : job->swap && swapped.value == far.value ? 0.5
                                                                   : 0;
    const double violation = near.value - (share == 1 ? swapped.value : far.value) + job->margin;
    *term = violation < 0 ? 0 : violation;
    if (violation <= 0 || !e->wants_gradients) {
        zero_gradients(e);
        return true;
    }
    const double scale = isnan(violation) ? violation : e->scale;
    const vec by_near = splat(scale * near.factor);
    const vec by_far = splat(scale * far.factor * (1 - share));
    const vec by_swapped = splat(scale * swapped.factor * share);
    FOR_LANES (i, n, e->length) {
        const vec pull = by_near * slope(kind, &near, difference(&near, i, n));
        const vec push = by_far * slope(kind, &far, difference(&far, i, n));
        const vec other =
            share > 0 ? by_swapped * slope(kind, &swapped, difference(&swapped, i, n)) : splat(0);
        put_gradient(e, ANCHOR, i, n, pull - push);
        put_gradient(e, POSITIVE, i, n, -pull - other);
        put_gradient(e, NEGATIVE, i, n, push + other);
    }
    return true;
}

static double compare(const void *state, const embeddings *row)
{
    const loss_triplet_job *job = state;
    const embeddings e = *row;
    double term;
    if (job->p == 1)
        try_to_compare(MANHATTAN, job, &e, &term);
    else if (job->p != 2 || !try_to_compare(EUCLIDEAN, job, &e, &term))
        try_to_compare(job->p == 2         ? SCALED_EUCLIDEAN
                       : job->p > REAL_MAX ? LARGEST
                                           : GENERAL,
                       job, &e, &term);
    return term;
}

outcome triplet_kernel(const plan *p, const chunk *c) { return run_embeddings(p, c, compare); }
