#include "kernels/io/check.h"

/* A quick look at n values, a multiple of four vectors. A NaN may make it false. */
INLINE bool is_within(const real *x, size_t n, vec low, vec high, bool has_high)
{
    /* A NaN as the bound is either passed over or kept, and so hides no other value. */
    vec least_of[4] = {low, low, low, low};
    vec most_of[4] = {high, high, high, high};
    for (size_t i = 0; i < n; i += 4 * LANES) {
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++) {
            least_of[k] = min(least_of[k], load(x + i + k * LANES));
            most_of[k] = has_high ? max(most_of[k], load(x + i + k * LANES)) : high;
        }
    }
    const vec lowest = min(min(least_of[0], least_of[1]), min(least_of[2], least_of[3]));
    const vec highest = max(max(most_of[0], most_of[1]), max(most_of[2], most_of[3]));
    return !any(not_equal(lowest, low) | not_equal(highest, high));
}

bool is_normal_up_to(const real *x, size_t n, double high)
{
    return n % (4 * LANES) == 0 &&
           (high < INFINITY ? is_within(x, n, splat(REAL_MIN), splat(high), true)
                            : is_within(x, n, splat(REAL_MIN), splat(high), false));
}

bool is_out_of_range(const real *x, const real *weight, size_t n, range r)
{
    if (r == RANGE_ANY)
        return false;
    const vec low = splat(r == RANGE_POSITIVE ? REAL_MIN : 0);
    const vec high = splat(r == RANGE_UNIT ? 1 : REAL_MAX);
    mask outside = less(high, low);
    size_t i = r == RANGE_SIGN ? 0 : n / (4 * LANES) * 4 * LANES;
    if (i > 0 &&
        !(r == RANGE_NONNEGATIVE || r == RANGE_POSITIVE ? is_within(x, i, low, high, false)
                                                        : is_within(x, i, low, high, true)))
        i = 0;
    for (; i < n; i += LANES) {
        const size_t lanes = smaller(LANES, n - i);
        const vec value = load_some(x + i, lanes);
        const mask counted = weight ? is_nonzero(load_some(weight + i, lanes)) : first_lanes(lanes);
        outside |= is_outside(value, r) & counted;
    }
    return any(outside);
}
