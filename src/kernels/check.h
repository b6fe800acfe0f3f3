/* Range checks on a tile. */
#ifndef LOSS_KERNELS_CHECK_H
#define LOSS_KERNELS_CHECK_H

#include "plan.h"
#include "simd/vec.h"

/* Not negative just where x is in range, which for [0, 1] is where x (1 - x) is. */
INLINE vec slack(vec x, bool unit) { return unit ? mul_add(-x, x, x) : x; }

/* A quick look at n values, a multiple of two vectors, that may miss only subnormal ones. */
INLINE bool has_slack(const real *x, size_t n, bool unit, vec low)
{
    vec even = splat(1);
    vec odd = splat(1);
    for (size_t i = 0; i < n; i += 2 * LANES) {
        even = min(even, slack(load(x + i), unit));
        odd = min(odd, slack(load(x + i + LANES), unit));
    }
    const vec lowest = min(even, odd);
    return !any(less(lowest, low) | is_nan(even + odd));
}

/* Whether a value is out of range, other than where `weight`, if given, is 0. */
INLINE bool is_out_of_range(const real *x, const real *weight, size_t n, range r)
{
    if (r == ANY)
        return false;
    const vec low = splat(range_low(r, REAL_TYPE));
    const vec high = splat(range_high(r, REAL_TYPE));
    mask outside = less(high, low);
    size_t i = n / (2 * LANES) * 2 * LANES;
    if (r == FINITE_NONNEGATIVE ||
        !(r == UNIT ? has_slack(x, i, true, low) : has_slack(x, i, false, low)))
        i = 0;
    for (; i < n; i += LANES) {
        const size_t lanes = least(LANES, n - i);
        const vec value = load_some(x + i, lanes);
        const mask counted = weight ? is_nonzero(load_some(weight + i, lanes)) : first_lanes(lanes);
        outside |= (less(value, low) | less(high, value)) & counted;
    }
    return any(outside);
}

/* The product of two weights, either of which masks the other. */
INLINE vec both_weights(vec a, vec b) { return only(is_nonzero(a) & is_nonzero(b), a * b); }

#endif
