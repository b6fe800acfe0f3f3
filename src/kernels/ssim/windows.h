/* Sums over a symmetric window along one axis. Its taps may lie anywhere, so the same loops run
 * along a row, down a slice and through a ring of slices. They take whole vectors. */
#ifndef LOSS_KERNELS_SSIM_WINDOWS_H
#define LOSS_KERNELS_SSIM_WINDOWS_H

#include "simd/vec.h"

typedef struct window {
    const lane *weight;      /* from an end to the centre */
    const ptrdiff_t *offset; /* of each tap */
    size_t radius;
} window;

/* A mean and a variance for each place. */
typedef struct moments {
    real *mean, *variance;
} moments;

#define average_moments VARIANT(average_moments)
#define average VARIANT(average)

/* The moments of each window, from those of its taps. Pixels have a variance of NULL. */
void average_moments(window w, moments from, size_t n, moments to);
void average(window w, const real *from, size_t n, real *to);

#endif
