/* With u a tap less the window's centre, the variance is E[u^2] - E[u]^2. The centre has u = 0, so
 * this loses at most the centre's weight as a factor, however bright and flat the image is. */
#include "kernels/ssim/windows.h"

#define USUAL_RADIUS ((size_t)5) /* with it as a constant, weights and taps stay in registers */

typedef enum sum_kind { AVERAGE, MOMENTS } sum_kind;

typedef struct sums {
    window window;
    const real *from;
    real *mean, *variance;
    bool adds;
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
    const size_t place = i + first * s->window.stride;
    const vec centre = taps ? taps[r] : tap(s, in_ring, i, first + r);
    vec sum =
        kind == AVERAGE ? centre * (taps ? weights[r] : splat(s->window.weight[r])) : splat(0);
    vec squares = kind == MOMENTS && s->adds ? load(s->variance + place) : splat(0);
#pragma GCC unroll 5
    for (size_t k = 0; k < r; k++) {
        const vec weight = taps ? weights[k] : splat(s->window.weight[k]);
        vec a = taps ? taps[k] : tap(s, in_ring, i, first + k);
        vec b = taps ? taps[2 * r - k] : tap(s, in_ring, i, first + 2 * r - k);
        if (kind == MOMENTS) {
            a -= centre;
            b -= centre;
            squares = mul_add(weight, mul_add(b, b, a * a), squares);
        }
        sum = mul_add(weight, a + b, sum);
    }
    store(s->mean + place, kind == MOMENTS ? centre + sum : sum);
    if (kind == MOMENTS)
        store(s->variance + place, mul_add(-sum, sum, squares));
}

INLINE void sum_usual_windows(sum_kind kind, sums s, bool in_ring, size_t n)
{
    const size_t steps = in_ring ? STEPS : 1;
    vec weights[USUAL_RADIUS + 1], taps[2 * USUAL_RADIUS + STEPS];
    s.window.radius = USUAL_RADIUS;
#pragma GCC unroll 6
    for (size_t k = 0; k <= USUAL_RADIUS; k++)
        weights[k] = splat(s.window.weight[k]);
    for (size_t i = 0; i < n; i += LANES) {
#pragma GCC unroll 14
        for (size_t k = 0; k < 2 * USUAL_RADIUS + steps; k++)
            taps[k] = tap(&s, in_ring, i, k);
#pragma GCC unroll 4
        for (size_t j = 0; j < steps; j++)
            sum_window(kind, &s, in_ring, weights, taps + j, i, j);
    }
}

INLINE void sum_windows(sum_kind kind, sums s, size_t n)
{
    const bool in_ring = s.window.offset;
    const bool is_usual = LANES > 1 && s.window.radius == USUAL_RADIUS;
    if (is_usual && in_ring) {
        sum_usual_windows(kind, s, true, n);
    } else if (is_usual) {
        sum_usual_windows(kind, s, false, n);
    } else if (in_ring) {
        for (size_t i = 0; i < n; i += LANES)
            for (size_t j = 0; j < STEPS; j++)
                sum_window(kind, &s, true, NULL, NULL, i, j);
    } else {
        for (size_t i = 0; i < n; i += LANES)
            sum_window(kind, &s, false, NULL, NULL, i, 0);
    }
}

void average(const window *w, const real *from, size_t n, real *to)
{
    sum_windows(AVERAGE, (sums){*w, from, to}, n);
}

void find_moments(const window *w, const real *from, size_t n, real *mean, real *variance,
                  bool adds)
{
    sum_windows(MOMENTS, (sums){*w, from, mean, variance, adds}, n);
}
