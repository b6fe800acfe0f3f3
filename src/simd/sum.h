/* Sums whose error does not grow with their length: plain addition within a block of
 * SUM_BLOCK vectors, and Kahan's compensation between blocks. */
#ifndef LOSS_SIMD_SUM_H
#define LOSS_SIMD_SUM_H

#include "simd/vec.h"

#define SUM_BLOCK ((size_t)16)

typedef struct accumulator {
    vec recent, sum, compensation; /* the total is recent + sum - compensation */
} accumulator;

INLINE void add_block(accumulator *a, vec x)
{
    const vec corrected = x - a->compensation;
    const vec sum = a->sum + corrected;
    /* An infinite sum has no compensation, and must not turn into NaN. */
    a->compensation = only(less(magnitude(sum), splat(INFINITY)), (sum - a->sum) - corrected);
    a->sum = sum;
}

/* Adds the i-th vector of a run. */
INLINE void add(accumulator *a, vec x, size_t i)
{
    a->recent += x;
    if (__builtin_expect(i % SUM_BLOCK == SUM_BLOCK - 1, 0)) {
        add_block(a, a->recent);
        a->recent = splat(0);
    }
}

INLINE vec lane_totals(const accumulator *a) { return a->sum + (a->recent - a->compensation); }

/* In double, where float lanes can neither overflow nor lose another bit. */
INLINE double grand_total(const accumulator *a)
{
#if LOSS_REAL_BITS == 32
    real lanes[LANES];
    double total[LANES];
    store(lanes, lane_totals(a));
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        total[i] = lanes[i];
#pragma GCC unroll 4
    for (size_t width = LANES / 2; width > 0; width /= 2)
#pragma GCC unroll 8
        for (size_t i = 0; i < width; i++)
            total[i] += total[i + width];
    return total[0];
#else
    return reduce_sum(lane_totals(a));
#endif
}

/* A sum of terms. Those that the lanes cannot hold (not finite, or so large that a float sum
 * overflows) are added in double. */
typedef struct term_sum {
    accumulator lanes;
    double overflow;
    bool started;
} term_sum;

/* Adds a vector, or returns false if the lanes cannot hold it. */
INLINE bool try_to_add(term_sum *total, vec x)
{
    if (any(is_not_finite((magnitude(total->lanes.sum) + magnitude(x)) * 4)))
        return false;
    if (total->started)
        add_block(&total->lanes, x);
    else /* the same, without a small call's waiting for it */
        total->lanes.sum = x;
    total->started = true;
    return true;
}

INLINE void add_terms(term_sum *total, const real *terms, size_t n)
{
    for (size_t first = 0, end; first < n; first = end) {
        end = smaller(n, first + SUM_BLOCK * LANES);
        vec sum = splat(0);
        size_t i = first;
        for (; i + 2 * LANES <= end; i += 2 * LANES)
            sum += load(terms + i) + load(terms + i + LANES);
        for (; i < end; i += LANES)
            sum += load_some(terms + i, smaller(LANES, end - i));
        if (!try_to_add(total, sum))
            for (i = first; i < end && !isnan(total->overflow); i++)
                total->overflow += terms[i];
    }
}

INLINE double term_total(const term_sum *total)
{
    return grand_total(&total->lanes) + total->overflow;
}

#endif
