/* Sums over a symmetric window along one axis. They take whole vectors. */
#ifndef LOSS_KERNELS_SSIM_WINDOWS_H
#define LOSS_KERNELS_SSIM_WINDOWS_H

#include "simd/vec.h"

/* The places along a ring's axis that are averaged at once, so that they share their loads. */
#define STEPS ((size_t)8)

/* Its taps are `stride` values apart. In a ring they lie at `offset` instead, and there are STEPS
 * windows, each one tap further on, whose results are `stride` values apart. */
typedef struct window {
    const lane *weight; /* from an end to the centre */
    size_t radius, stride;
    const ptrdiff_t *offset;
} window;

#define average VARIANT(average)
#define find_moments VARIANT(find_moments)
#define pool_moments VARIANT(pool_moments)

void average(const window *w, const real *from, size_t n, real *to);

/* The mean of each window of neighbouring values, and `apart` from it the variance. Meanwhile it
 * fetches as many taps at `upcoming`. */
void find_moments(const window *w, const real *from, size_t n, real *to, size_t apart,
                  uintptr_t upcoming);

/* From such means and variances to those of a wider window. */
void pool_moments(const window *w, const real *from, size_t n, real *to, size_t apart);

#endif
