/* With u a tap less the window's centre, the variance is E[u^2] - E[u]^2. The centre has u = 0, so
 * this loses at most the centre's weight as a factor, however bright and flat the image is. */
#include "kernels/ssim/windows.h"

#include "kernels/io/prefetch.h"

#define USUAL_RADIUS ((size_t)5) /* with it as a constant, weights and taps stay in registers */

/* POOLED_MOMENTS are those of taps that have variances of their own. */
typedef enum sum_kind { AVERAGE, MOMENTS, POOLED_MOMENTS } sum_kind;

typedef struct sums {
    window window;
    const real *from;
    real *to;
    size_t apart; /* a variance from its mean */
    uintptr_t upcoming;
} sums;

INLINE vec tap(const sums *s, bool in_ring, size_t i, size_t k)
{
    return in_register(
        load(s->from + i + (in_ring ? s->window.offset[k] : (ptrdiff_t)(k * s->window.stride))));
}

/* Of the window whose first tap is `taps[0]`, or else the `first`. */
INLINE void sum_window(sum_kind kind, const sums *s, bool in_ring, const vec *weights,
                       const vec *taps, size_t i, size_t first)
{
    const size_t r = s->window.radius;
    real *to = s->to + i + first * s->window.stride;
    const vec centre = taps ? taps[r] : tap(s, in_ring, i, first + r);
    vec sum =
        kind == AVERAGE ? centre * (taps ? weights[r] : splat(s->window.weight[r])) : splat(0);
    vec squares = kind == POOLED_MOMENTS ? load(to + s->apart) : splat(0);
#pragma GCC unroll 5
    for (size_t k = 0; k < r; k++) {
        const vec weight = taps ? weights[k] : splat(s->window.weight[k]);
        vec a = taps ? taps[k] : tap(s, in_ring, i, first + k);
        vec b = taps ? taps[2 * r - k] : tap(s, in_ring, i, first + 2 * r - k);
        if (kind != AVERAGE) {
            a -= centre;
            b -= centre;
            squares = mul_add(weight, mul_add(b, b, a * a), squares);
        }
        sum = mul_add(weight, a + b, sum);
    }
    store(to, kind == AVERAGE ? sum : centre + sum);
    if (kind != AVERAGE)
        store(to + s->apart, mul_add(-sum, sum, squares));
}

/* The windows that start at one vector. `weights` are given for the usual radius. */
INLINE void sum_steps(sum_kind kind, const sums *s, bool in_ring, const vec *weights, size_t i)
{
    const size_t steps = in_ring ? STEPS : 1;
    if (!weights) {
        for (size_t j = 0; j < steps; j++)
            sum_window(kind, s, in_ring, NULL, NULL, i, j);
        return;
    }
    vec taps[2 * USUAL_RADIUS + STEPS];
#pragma GCC unroll 18
    for (size_t k = 0; k < 2 * USUAL_RADIUS + steps; k++)
        taps[k] = tap(s, in_ring, i, k);
#pragma GCC unroll 8
    for (size_t j = 0; j < steps; j++)
        sum_window(kind, s, in_ring, weights, taps + j, i, j);
}

/* Averages and fetches wait for memory, and moments for arithmetic, so they share a loop. */
INLINE void sum_line(sum_kind kind, sums s, bool in_ring, const vec *weights, size_t n)
{
    const sums variances = {s.window, s.from + s.apart, s.to + s.apart};
    for (size_t i = 0; i < n; i += LANES) {
        if (kind == POOLED_MOMENTS)
            sum_steps(AVERAGE, &variances, in_ring, weights, i);
        if (kind == MOMENTS)
            prefetch_address(s.upcoming + i * sizeof(real));
        sum_steps(kind, &s, in_ring, weights, i);
    }
}

INLINE void sum_windows(sum_kind kind, sums s, size_t n)
{
    const bool in_ring = kind != MOMENTS && s.window.offset;
    if (LANES == 1 || s.window.radius != USUAL_RADIUS) {
        if (in_ring)
            sum_line(kind, s, true, NULL, n);
        else
            sum_line(kind, s, false, NULL, n);
        return;
    }
    vec weights[USUAL_RADIUS + 1];
    s.window.radius = USUAL_RADIUS;
#pragma GCC unroll 6
    for (size_t k = 0; k <= USUAL_RADIUS; k++)
        weights[k] = splat(s.window.weight[k]);
    if (in_ring)
        sum_line(kind, s, true, weights, n);
    else
        sum_line(kind, s, false, weights, n);
}

void average(const window *w, const real *from, size_t n, real *to)
{
    sum_windows(AVERAGE, (sums){*w, from, to}, n);
}

void find_moments(const window *w, const real *from, size_t n, real *to, size_t apart,
                  uintptr_t upcoming)
{
    sum_windows(MOMENTS, (sums){{w->weight, w->radius, 1}, from, to, apart, upcoming}, n);
}

void pool_moments(const window *w, const real *from, size_t n, real *to, size_t apart)
{
    sum_windows(POOLED_MOMENTS, (sums){*w, from, to, apart}, n);
}
