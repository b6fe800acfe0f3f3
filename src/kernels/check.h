/* Range checks on a tile. */
#ifndef LOSS_KERNELS_CHECK_H
#define LOSS_KERNELS_CHECK_H

#include "plan.h"
#include "simd/vec.h"

/* Whether a value is out of range, other than where `weight`, if given, is 0. */
INLINE bool is_out_of_range(const real *x, const real *weight, size_t n, range r)
{
    if (r == ANY)
        return false;
    const vec low = splat(range_low(r, REAL_TYPE));
    const vec high = splat(range_high(r, REAL_TYPE));
    mask outside = less(high, low);
    size_t i = 0;
    for (; !weight && i + LANES <= n; i += LANES)
        outside |= less(load(x + i), low) | less(high, load(x + i));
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
