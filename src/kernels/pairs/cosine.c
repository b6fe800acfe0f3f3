/* The cosine c = a.b / (|a| |b|). Its gradient for either row is the part of the other that is
 * perpendicular to it, over |a| |b|.
 *
 * Near c = 1 or -1 those parts cancel, as does 1 - c. There a gives way to r = a - k b, with k near
 * a.b / b.b and one rounding, which is nearly perpendicular to b. Then 1 - c = sin^2 / (1 + c). */
#include "kernels/pairs/pairs.h"

/* The rows as they are seen: y = b b_unit and x = a a_unit - k y. The units are powers of two. */
typedef struct basis {
    vec a_unit, b_unit, k;
} basis;

typedef struct products {
    vec xx, xy, yy;
} products;

/* a b + c, even where mul_add would round twice. */
INLINE vec fused(vec a, vec b, vec c)
{
    if (LANES > 1)
        return mul_add(a, b, c);
    const double x = reduce_sum(a);
    return splat(BY_TYPE(x * reduce_sum(b) + reduce_sum(c), fma(x, reduce_sum(b), reduce_sum(c))));
}

/* A basis of NULL leaves the rows as they are. */
INLINE void read_pair(const embeddings *e, const basis *in, size_t i, size_t n, vec *x, vec *y)
{
    *x = items(e, e->x[0], i, n);
    *y = items(e, e->x[1], i, n);
    if (in) {
        *y *= in->b_unit;
        *x = fused(-in->k, *y, *x * in->a_unit);
    }
}

INLINE products multiply(const embeddings *e, const basis *in)
{
    accumulator xx = {0};
    accumulator xy = {0};
    accumulator yy = {0};
    FOR_LANES (i, n, e->length) {
        vec x;
        vec y;
        read_pair(e, in, i, n, &x, &y);
        add(&xx, x * x, i / LANES);
        add(&xy, x * y, i / LANES);
        add(&yy, y * y, i / LANES);
    }
    return (products){row_totals(e, &xx), row_totals(e, &xy), row_totals(e, &yy)};
}

static double inverse_power_of_two(double x, double most)
{
    return ldexp(1, -ilogb(fmin(x, most)));
}

/* The power of two that brings a row's largest value near 1. */
static __attribute__((noinline)) vec find_unit(const embeddings *e, int which)
{
    vec most = splat(REAL_MIN);
    FOR_LANES (i, n, e->length)
        most = max(most, magnitude(items(e, e->x[which], i, n)));
    return for_each_row(e->panel, inverse_power_of_two, row_maxima(e, most), 1 / REAL_MIN);
}

/* A gradient, as multiples of x and of y. */
typedef struct mixture {
    vec of_x, of_y;
} mixture;

/* x times two factors, so that only the result can leave the range. If they lie on either side of
 * 1, their product cannot, and otherwise both steps lead the same way. */
INLINE vec times_both(vec x, vec scale, vec unit)
{
    const mask offset = less((magnitude(scale) - 1) * (unit - 1), splat(0));
    return x * choose(offset, scale * unit, scale) * choose(offset, splat(1), unit);
}

/* Without a basis, `factor` includes the scale. */
INLINE void emit(const embeddings *e, const basis *in, mask active, vec factor, mixture by_a,
                 mixture by_b)
{
    const vec ax = factor * by_a.of_x;
    const vec ay = factor * by_a.of_y;
    const vec bx = factor * by_b.of_x;
    const vec by = factor * by_b.of_y;
    FOR_LANES (i, n, e->length) {
        vec x;
        vec y;
        read_pair(e, in, i, n, &x, &y);
        const vec a = mul_add(ax, x, ay * y);
        const vec b = mul_add(bx, x, by * y);
        put_gradient(e, 0, i, n, only(active, in ? times_both(a, e->scale, in->a_unit) : a));
        put_gradient(e, 1, i, n, only(active, in ? times_both(b, e->scale, in->b_unit) : b));
    }
}

static vec compare_angles(const void *job, const embeddings *rows)
{
    const embeddings e = *rows;
    const vec one = splat(1);
    basis in = {one, one, splat(0)};
    products s = multiply(&e, NULL);
    const bool rescales = any(e.counts & (is_extreme_square(s.xx) | is_extreme_square(s.yy)));
    if (rescales) {
        in.a_unit = find_unit(rows, 0);
        in.b_unit = find_unit(rows, 1);
        s = multiply(&e, &in);
    }
    const vec inverse = only(is_nonzero(s.xx * s.yy), 1 / square_root(s.xx * s.yy));
    const vec c = s.xy * inverse;
    const double margin = ((const loss_cosine_job *)job)->margin;
    vec gap = 1 - c;
    vec violation = c - splat(margin);
    mixture by_a = {-s.xy / s.xx, one};
    mixture by_b = {one, -s.xy / s.yy};

    const mask aligned = less(splat(0.5), magnitude(c));
    if (any(aligned)) {
        in.k = only(aligned, -by_b.of_y);
        const products r = multiply(&e, &in);
        by_b.of_y = -r.xy / s.yy;
        const vec sine_squared = max(mul_add(by_b.of_y, r.xy, r.xx), splat(0)) / s.xx;
        by_a.of_y = choose(aligned, mul_add(by_a.of_x, by_b.of_y, sine_squared), one);
        const mask parallel = aligned & is_positive(c);
        gap = choose(parallel, sine_squared / (1 + c), gap);
        violation = choose(parallel, splat(1 - margin) - gap, violation);
    }

    const mask similar = is_positive(e.sign);
    const vec term = max(choose(similar, gap, violation), splat(0));
    const mask active = e.counts & is_nonzero(inverse) & (similar | is_nonzero(term));
    const vec factor = -e.sign * inverse;
    if (!e.wants_gradients)
        return term;
    if (any(aligned | (e.counts & is_extreme_square(magnitude(e.scale)))) || rescales)
        emit(&e, &in, active, factor, by_a, by_b);
    else
        emit(&e, NULL, active, factor * e.scale, by_a, by_b);
    return term;
}

outcome cosine_kernel(const plan *p, const chunk *c)
{
    return run_embeddings(p, c, compare_angles);
}
