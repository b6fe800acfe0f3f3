/* The negative binomial with mean m = e^z and dispersion a. With L = log(1 + a m):
 *
 *     loss t (L - z) + L / a,   gradient (m - t) / (1 + a m),   Hessian m (1 + a t) / (1 + a m)^2.
 *
 * None overflows with m, which is therefore kept as the ratio n / d of 1 and exp(-|z|). */
#include "kernels/pointwise/sigmoid.h"

#define HUGE_EXCESS 0x1p100 /* nears overflow, and has long swallowed the 1 */
#define TINY_EXCESS 0x1p-60 /* L / a is then m to the last bit, and a m may underflow */

typedef struct ratio {
    vec n, d, sum; /* d + a n */
    vec excess;    /* a m */
    mask huge;     /* a m, and L is then z + log(sum) */
} ratio;

INLINE ratio mean_of(element x, const parameters *p)
{
    const mask large = is_positive(x.z);
    const vec n = choose(large, splat(1), x.staged[0]);
    const vec d = choose(large, x.staged[0], splat(1));
    const vec spread = splat(p->dispersion) * n;
    return (ratio){n, d, d + spread, spread / d, less(d * splat(HUGE_EXCESS), spread)};
}

INLINE vec logarithm(element x, const parameters *p)
{
    const ratio m = mean_of(x, p);
    return vlog(choose(m.huge, m.sum, 1 + m.excess));
}

INLINE term negative_binomial(element x, const parameters *p)
{
    const ratio m = mean_of(x, p);
    const vec log = choose(m.huge, x.z + x.staged[1], log1p_from(m.excess, x.staged[1]));
    const vec log_over_a =
        choose(less(m.excess, splat(TINY_EXCESS)), m.n / m.d, log * splat(1 / p->dispersion));
    const vec inverse = 1 / m.sum;
    return (term){.loss = times(x.t, choose(m.huge, x.staged[1], log - x.z)) + log_over_a,
                  .gradient = (m.n - x.t * m.d) * inverse,
                  .hessian = m.d * mul_add(splat(p->dispersion), x.t, splat(1)) * inverse *
                             (m.n * inverse)};
}

void KERNEL(negative_binomial)(formula_tile *e)
{
    if (e->parameters->dispersion < REAL_MIN) {
        KERNEL(poisson)(e);
        return;
    }
    stage_odds(e);
    if (wants_loss(e))
        stage(e, 1, logarithm);
    evaluate(e, negative_binomial, LONG);
}
