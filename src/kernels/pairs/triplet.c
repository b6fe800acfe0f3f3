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
    vec unit; /* m */
    vec sum, value;
    vec factor; /* S^(1/p - 1) */
} distance;

INLINE vec difference(const embeddings *e, const distance *d, size_t i, size_t n)
{
    return padded((items(e, d->from, i, n) - items(e, d->to, i, n)) + splat(d->eps), n, 0);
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
    const vec u = magnitude(x) / d->unit;
    if (kind == GENERAL)
        return only(is_nonzero(u), sign_of(x) * vexp((d->p - 1) * vlog(u)));
    return sign_of(x) * (kind == LARGEST ? choose(less(u, splat(1)), splat(0), u) : u);
}

INLINE vec find_largest(const embeddings *e, const distance *d)
{
    vec most = splat(0);
    FOR_LANES (i, n, e->length)
        most = max(most, magnitude(difference(e, d, i, n)));
    most = row_maxima(e, most);
    return choose(is_positive(most) & less(most, splat(INFINITY)), most, splat(1));
}

INLINE distance find_distance(norm kind, const loss_triplet_job *job, const embeddings *e, int from,
                              int to)
{
    const vec one = splat(1);
    distance d = {e->x[from], e->x[to], (lane)job->eps, (lane)job->p, one};
    if (kind > MANHATTAN)
        d.unit = find_largest(e, &d);
    accumulator sum = {0};
    FOR_LANES (i, n, e->length) {
        const vec x = difference(e, &d, i, n);
        const vec u = kind > MANHATTAN ? magnitude(x) / d.unit : magnitude(x);
        add(&sum,
            kind == MANHATTAN   ? u
            : kind == GENERAL   ? vexp(d.p * vlog(u))
            : kind == LARGEST   ? magnitude(slope(kind, &d, x))
            : kind == EUCLIDEAN ? x * x
                                : u * u,
            i / LANES);
    }
    d.sum = row_totals(e, &sum);
    const vec root = kind == MANHATTAN ? d.sum
                     : kind == GENERAL ? for_each_row(e->panel, pow, d.sum, 0.5 / job->p)
                     : kind == LARGEST
                         ? choose(less(d.sum, splat(INFINITY)), min(d.sum, one), d.sum)
                         : square_root(d.sum);
    /* For a general p, `root` is applied twice, since S^(1/p) may overflow where the norm fits. */
    const vec again = kind == GENERAL ? root : one;
    d.value = d.unit * root * again;
    d.factor = kind == MANHATTAN ? one : only(is_nonzero(d.sum), root / d.sum * again);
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

/* False, with nothing written, if a row or its scale is too large or too small for this kind of
 * norm. */
INLINE bool try_to_compare(norm kind, const loss_triplet_job *job, const embeddings *rows,
                           vec *term)
{
    const embeddings e = *rows;
    const embeddings *measured = kind > MANHATTAN ? rows : &e; /* the copy stays in registers */
    const distance near = measure(kind, job, measured, ANCHOR, POSITIVE);
    const distance far = measure(kind, job, measured, ANCHOR, NEGATIVE);
    const distance swapped = job->swap ? measure(kind, job, measured, POSITIVE, NEGATIVE) : far;
    if (kind == EUCLIDEAN &&
        any(e.counts & (is_extreme_square(near.sum) | is_extreme_square(far.sum) |
                        is_extreme_square(swapped.sum) | is_extreme_square(magnitude(e.scale)))))
        return false;

    /* The swapped distance's share. At a tie, each has half. */
    const mask swaps = less(swapped.value, far.value);
    const vec share =
        choose(swaps, splat(1), only(equal(swapped.value, far.value), splat(job->swap ? 0.5 : 0)));
    *term =
        max(near.value - choose(swaps, swapped.value, far.value) + splat(job->margin), splat(0));
    const mask active = e.counts & is_nonzero(*term);
    if (!e.wants_gradients || !any(active)) {
        zero_gradients(rows);
        return true;
    }
    /* Unless it is known to be moderate, the scale comes last: only the result may leave the range.
     */
    const vec scale = only(active, choose(is_nan(*term), *term, e.scale));
    const vec first = kind == EUCLIDEAN ? scale : splat(1),
              last = kind == EUCLIDEAN ? splat(1) : scale;
    const vec by_near = first * near.factor;
    const vec by_far = first * far.factor * (1 - share);
    const vec by_swapped = first * swapped.factor * share;
    const mask shared = active & is_positive(share);
    FOR_LANES (i, n, e.length) {
        const vec pull = only(active, by_near * slope(kind, &near, difference(&e, &near, i, n)));
        const vec push = only(active, by_far * slope(kind, &far, difference(&e, &far, i, n)));
        const vec other =
            any(shared)
                ? only(shared, by_swapped * slope(kind, &swapped, difference(&e, &swapped, i, n)))
                : splat(0);
        put_gradient(&e, ANCHOR, i, n, (pull - push) * last);
        put_gradient(&e, POSITIVE, i, n, (-pull - other) * last);
        put_gradient(&e, NEGATIVE, i, n, (push + other) * last);
    }
    return true;
}

static vec compare_distances(const void *state, const embeddings *e)
{
    const loss_triplet_job *job = state;
    vec term;
    if (job->p == 1)
        try_to_compare(MANHATTAN, job, e, &term);
    else if (job->p != 2 || !try_to_compare(EUCLIDEAN, job, e, &term))
        try_to_compare(job->p == 2         ? SCALED_EUCLIDEAN
                       : job->p > REAL_MAX ? LARGEST
                                           : GENERAL,
                       job, e, &term);
    return term;
}

outcome triplet_kernel(const plan *p, const chunk *c)
{
    return run_embeddings(p, c, compare_distances);
}
