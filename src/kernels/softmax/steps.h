/* The steps of every softmax, on plain lines of values. With m a row's peak, e = exp(z - m) and
 * S = 1 + rest, the softmax is e / S and its complement ((1 - e) + rest) / S: exact where e is 1.
 */
#ifndef LOSS_KERNELS_SOFTMAX_STEPS_H
#define LOSS_KERNELS_SOFTMAX_STEPS_H

#include "kernels/io/strip.h"
#include "simd/math.h"
#include "simd/probability.h"

INLINE vec lane_maxima(strip at, line z)
{
    vec m = splat(-INFINITY);
    for (vec x[4]; take_four(&at, &z, x);)
        m = max(m, max(max(x[0], x[1]), max(x[2], x[3])));
    FOR_VECTORS (j, at)
        m = max(m, get_logit(at, z, j));
    return m;
}

/* e is 2 to this power. */
INLINE vec exponent_of(vec z, vec m, vec factor) { return below_peak(z, m) * factor; }

/* The one slow loop, so it also hides the wait for the first `count` of the upcoming arrays. */
INLINE void exponentiate_runs(vec (*f)(vec), runs from, runs to, const upcoming *ahead, int count)
{
    for (size_t n = 0; n < from.count; n++) {
        uintptr_t address[UPCOMING];
#pragma GCC unroll 4
        for (int k = 0; k < count; k++)
            address[k] = ahead[k].address + n * ahead[k].run;
        const real *x = from.data + (ptrdiff_t)n * from.pitch;
        real *y = to.data + (ptrdiff_t)n * to.pitch;
        size_t i = 0;
        for (; i + LANES <= from.length; i += LANES) {
#pragma GCC unroll 4
            for (int k = 0; k < count; k++) {
                prefetch_address(address[k]);
                address[k] += ahead[k].step;
            }
            store(y + i, f(load(x + i)));
        }
        if (i < from.length)
            store_partial(y + i, f(load_partial(x + i, from.length - i)), from.length - i);
    }
}

/* The sum less 1 does not cancel if it is 1 or more. Otherwise just one exponential is 1, and the
 * others are summed without it. */
INLINE vec rest_of(vec sum, vec sum_without_ones)
{
    return choose(less(sum, splat(2)), sum_without_ones, sum - 1);
}

/* The rest in one pass down a panel: a row's exponentials but for one that is 1, which would
 * swallow the others. */
typedef struct rest_sum {
    accumulator sum;
    vec set_aside; /* 1, once there has been one */
} rest_sum;

/* Returns the lanes in which e is now the one that is set aside. */
INLINE mask add_to_rest(rest_sum *r, vec e, size_t k)
{
    const mask is_top = equal(e, splat(1));
    add(&r->sum, choose(is_top, r->set_aside, e), k);
    r->set_aside = choose(is_top, e, r->set_aside);
    return is_top;
}

INLINE probability softmax_of(vec e, vec rest, vec inverse_sum)
{
    return (probability){e * inverse_sum, ((1 - e) + rest) * inverse_sum};
}

#endif
