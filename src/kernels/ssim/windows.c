/* With u a tap less the window's centre, the variance is E[u^2] - E[u]^2. The centre has u = 0, so
 * this loses at most the centre's weight as a factor, however bright and flat the image is. Windows
 * that share a centre lose at most three times as much. */
#include "kernels/ssim/windows.h"

#include "core/routes.h"
#include "kernels/io/prefetch.h"

#define USUAL_RADIUS ((size_t)5) /* with it as a constant, weights and taps stay in registers */
#define USUAL_SIDE (2 * USUAL_RADIUS + 1)
#define SHARING ((size_t)4) /* windows of a ring that take u from one centre, the second's */

/* POOLED_MOMENTS are those of taps that have variances of their own. */
typedef enum sum_kind { AVERAGE, MOMENTS, POOLED_MOMENTS } sum_kind;
/* Where a window's taps lie. */
typedef enum spacing { ADJACENT, STRIDED, IN_RING } spacing;

typedef struct sums {
    window window;
    const real *from;
    real *to;
    size_t apart; /* a variance from its mean */
    uintptr_t upcoming;
} sums;

INLINE vec tap(const sums *s, spacing at, size_t i, size_t k)
{
    return load(s->from + i +
                (at == IN_RING ? s->window.offset[k] : (ptrdiff_t)(k * s->window.stride)));
}

/* E[u^2] of the taps k and l, added up, whose u are a and b. */
INLINE vec square_pair(sum_kind kind, const sums *s, spacing at, size_t i, size_t k, size_t l,
                       vec a, vec b)
{
    if (kind == MOMENTS)
        return mul_add(b, b, a * a);
    return mul_add(a, a, tap(s, at, i + s->apart, k)) + mul_add(b, b, tap(s, at, i + s->apart, l));
}

/* Of a window of any size, from the `first` tap on. */
INLINE void sum_window(sum_kind kind, const sums *s, spacing at, size_t i, size_t first)
{
    const size_t r = s->window.radius;
    real *to = s->to + i + first * s->window.stride;
    const vec centre = tap(s, at, i, first + r);
    const vec most = splat(s->window.weight[r]);
    vec sum = kind == AVERAGE ? most * centre : splat(0);
    vec squares = kind == POOLED_MOMENTS ? most * tap(s, at, i + s->apart, first + r) : splat(0);
    for (size_t k = 0; k < r; k++) {
        const vec weight = splat(s->window.weight[k]);
        vec a = tap(s, at, i, first + k);
        vec b = tap(s, at, i, first + 2 * r - k);
        if (kind != AVERAGE) {
            a -= centre;
            b -= centre;
            squares = mul_add(
                weight, square_pair(kind, s, at, i, first + k, first + 2 * r - k, a, b), squares);
        }
        sum = mul_add(weight, a + b, sum);
    }
    store(to, kind == AVERAGE ? sum : centre + sum);
    if (kind != AVERAGE)
        store(to + s->apart, mul_add(-sum, sum, squares));
}

INLINE vec usual_average(const vec *weights, const vec *taps)
{
    vec sum = weights[USUAL_RADIUS] * taps[USUAL_RADIUS];
#pragma GCC unroll 5
    for (size_t k = 0; k < USUAL_RADIUS; k++)
        sum = mul_add(weights[k], taps[k] + taps[USUAL_SIDE - 1 - k], sum);
    return sum;
}

/* As sum_window, from taps that are loaded. */
INLINE void usual_moments(sum_kind kind, const sums *s, const vec *weights, const vec *taps,
                          size_t i)
{
    const size_t r = USUAL_RADIUS;
    const vec centre = taps[r];
    vec mean = splat(0);
    vec squares = kind == MOMENTS ? splat(0) : weights[r] * tap(s, STRIDED, i + s->apart, r);
#pragma GCC unroll 5
    for (size_t k = 0; k < r; k++) {
        const vec a = taps[k] - centre, b = taps[2 * r - k] - centre;
        squares =
            mul_add(weights[k], square_pair(kind, s, STRIDED, i, k, 2 * r - k, a, b), squares);
        mean = mul_add(weights[k], a + b, mean);
    }
    store(s->to + i, centre + mean);
    store(s->to + i + s->apart, mul_add(-mean, mean, squares));
}

/* The shared centre is at most two taps from a window's own, and must weigh a third as much. */
INLINE bool can_share_centres(const window *w)
{
    return 3 * w->weight[USUAL_RADIUS - 2] >= w->weight[USUAL_RADIUS];
}

/* With one centre, SHARING windows also have each u and its square in common. */
INLINE void pool_together(const sums *s, const vec *weights, size_t i, size_t first)
{
    vec u[USUAL_SIDE + SHARING - 1], mean[SHARING];
    real *to = s->to + i + first * s->window.stride;
    const vec centre = tap(s, IN_RING, i, first + USUAL_RADIUS + 1);
#pragma GCC unroll 14
    for (size_t k = 0; k < USUAL_SIDE + SHARING - 1; k++)
        u[k] = tap(s, IN_RING, i, first + k) - centre;
#pragma GCC unroll 4
    for (size_t j = 0; j < SHARING; j++) {
        mean[j] = usual_average(weights, u + j);
        store(to + j * s->window.stride, centre + mean[j]);
    }
#pragma GCC unroll 14
    for (size_t k = 0; k < USUAL_SIDE + SHARING - 1; k++)
        u[k] = mul_add(u[k], u[k], tap(s, IN_RING, i + s->apart, first + k));
#pragma GCC unroll 4
    for (size_t j = 0; j < SHARING; j++)
        store(to + s->apart + j * s->window.stride,
              mul_add(-mean[j], mean[j], usual_average(weights, u + j)));
}

/* The windows that start at one vector. `weights` are given for the usual radius. */
INLINE void sum_steps(sum_kind kind, const sums *s, spacing at, const vec *weights, size_t i)
{
    const size_t steps = at == IN_RING ? STEPS : 1;
    if (!weights) {
        for (size_t j = 0; j < steps; j++)
            sum_window(kind, s, at, i, j);
        return;
    }
    if (kind == POOLED_MOMENTS && at == IN_RING) {
#pragma GCC unroll 2
        for (size_t j = 0; j < steps; j += SHARING)
            pool_together(s, weights, i, j);
        return;
    }
    const size_t loaded = at == ADJACENT ? GROUP : 1;
    vec taps[USUAL_SIDE + STEPS - 1];
#pragma GCC unroll 18
    for (size_t k = 0; k < USUAL_SIDE + steps - 2 + loaded; k += loaded) {
        taps[k] = in_register(tap(s, at, i, k));
        if (at == ADJACENT && k > 0)
            fill_between(taps + k - GROUP);
    }
    if (kind != AVERAGE)
        usual_moments(kind, s, weights, taps, i);
    else
#pragma GCC unroll 8
        for (size_t j = 0; j < steps; j++)
            store(s->to + i + j * s->window.stride, usual_average(weights, taps + j));
}

/* Fetches wait for memory, and moments for arithmetic, so they share a loop. */
INLINE void sum_line(sum_kind kind, sums s, spacing at, const vec *weights, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        if (kind == MOMENTS)
            prefetch_address(s.upcoming + i * sizeof(real));
        sum_steps(kind, &s, at, weights, i);
    }
}

INLINE void sum_windows(sum_kind kind, sums s, size_t n)
{
    const bool in_ring = kind != MOMENTS && s.window.offset;
    if (LANES == 1 || s.window.radius != USUAL_RADIUS ||
        !route_is_wanted(ROUTE_USUAL_WINDOW, true) ||
        (kind == POOLED_MOMENTS && in_ring && !can_share_centres(&s.window))) {
        if (in_ring)
            sum_line(kind, s, IN_RING, NULL, n);
        else
            sum_line(kind, s, STRIDED, NULL, n);
        return;
    }
    vec weights[USUAL_RADIUS + 1];
#pragma GCC unroll 6
    for (size_t k = 0; k <= USUAL_RADIUS; k++)
        weights[k] = splat(s.window.weight[k]);
    if (in_ring)
        sum_line(kind, s, IN_RING, weights, n);
    else if (kind != POOLED_MOMENTS && s.window.stride == 1)
        sum_line(kind, s, ADJACENT, weights, n);
    else
        sum_line(kind, s, STRIDED, weights, n);
    route_was_taken(ROUTE_USUAL_WINDOW);
}

void average(const window *w, const real *from, size_t n, real *to)
{
    sum_windows(AVERAGE, (sums){*w, from, to}, n);
}

void find_moments(const window *w, const real *from, size_t n, real *to, size_t apart,
                  uintptr_t upcoming)
{
    sum_windows(MOMENTS, (sums){{w->weight, w->radius, 1}, from, to, apart, upcoming}, n);
    /* The last window's other taps, and the cache line in which they end. */
    const size_t end = (n + 2 * w->radius) * sizeof(real) + CACHE_LINE;
    for (size_t at = n * sizeof(real); at < end; at += CACHE_LINE)
        prefetch_address(upcoming + at);
}

void pool_moments(const window *w, const real *from, size_t n, real *to, size_t apart)
{
    sum_windows(POOLED_MOMENTS, (sums){*w, from, to, apart}, n);
}
