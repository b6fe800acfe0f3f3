/* The cosine c = a.b / (|a| |b|). Its gradient by either row is the part of the other that is
 * perpendicular to it, over |a| |b|.
 *
 * Near c = 1 or -1 those parts cancel, as does 1 - c. There a gives way to r = a - k b, with k near
 * a.b / b.b and one rounding, which is nearly perpendicular to b. Then 1 - c = sin^2 / (1 + c). */
#include "kernels/pairs/pairs.h"

/* The rows as they are seen: y = b b_unit and x = a a_unit - k y. The units are powers of two. */
typedef struct basis {
    lane a_unit, b_unit, k;
} basis;

typedef struct products {
    double xx, xy, yy;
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
    *x = load_some(e->x[0] + i, n);
    *y = load_some(e->x[1] + i, n);
    if (in) {
        *y *= splat(in->b_unit);
        *x = fused(splat(-in->k), *y, *x * splat(in->a_unit));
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
    return (products){row_total(&xx), row_total(&xy), row_total(&yy)};
}

/* The power of two that brings a row's largest value near 1. */
static lane find_unit(const real *x, size_t length)
{
    vec most = splat(REAL_MIN);
    FOR_LANES (i, n, length)
        most = max(most, magnitude(load_some(x + i, n)));
    return (lane)ldexp(1, -ilogb(fmin(reduce_max(most), 1 / REAL_MIN)));
}

/* A gradient, as multiples of x and of y. */
typedef struct mixture {
    double of_x, of_y;
} mixture;

INLINE void emit(const embeddings *e, const basis *in, double scale, mixture by_a, mixture by_b)
{
    const vec ax = splat(scale * by_a.of_x);
    const vec ay = splat(scale * by_a.of_y);
    const vec bx = splat(scale * by_b.of_x);
    const vec by = splat(scale * by_b.of_y);
    FOR_LANES (i, n, e->length) {
        vec x;
        vec y;
        read_pair(e, in, i, n, &x, &y);
        put_gradient(e, 0, i, n, mul_add(ax, x, ay * y) * splat(in ? in->a_unit : 1));
        put_gradient(e, 1, i, n, mul_add(bx, x, by * y) * splat(in ? in->b_unit : 1));
    }
}

static double compare(const void *job, const embeddings *row)
{
    const embeddings e = *row;
    basis in = {1, 1, 0};
    products s = multiply(&e, NULL);
    const bool rescales = !is_moderate_square(s.xx) || !is_moderate_square(s.yy);
    if (rescales) {
        in = (basis){find_unit(e.x[0], e.length), find_unit(e.x[1], e.length), 0};
        s = multiply(&e, &in);
    }
    const double inverse = s.xx * s.yy == 0 ? 0 : 1 / sqrt(s.xx * s.yy);
    const double c = s.xy * inverse;
    double gap = 1 - c;
    mixture by_a = {-s.xy / s.xx, 1};
    mixture by_b = {1, -s.xy / s.yy};

    const bool aligned = fabs(c) > 0.5;
    if (aligned) {
        in.k = (lane)-by_b.of_y;
        const products r = multiply(&e, &in);
        by_b.of_y = -r.xy / s.yy;
        const double sine_squared = fmax(r.xx + by_b.of_y * r.xy, 0) / s.xx;
        by_a.of_y = sine_squared + by_a.of_x * by_b.of_y;
        gap = c > 0 ? sine_squared / (1 + c) : gap;
    }

    const double margin = ((const loss_cosine_job *)job)->margin;
    const double term = e.sign > 0 ? gap : aligned && c > 0 ? (1 - margin) - gap : c - margin;
    const double scale = -e.sign * e.scale * inverse;
    if ((e.sign < 0 && term <= 0) || inverse == 0)
        zero_gradients(&e);
    else if (e.wants_gradients && (aligned || rescales))
        emit(&e, &in, scale, by_a, by_b);
    else if (e.wants_gradients)
        emit(&e, NULL, scale, by_a, by_b);
    return term < 0 ? 0 : term;
}

outcome cosine_kernel(const plan *p, const chunk *c) { return run_embeddings(p, c, compare); }
