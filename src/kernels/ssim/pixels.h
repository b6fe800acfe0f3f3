/* From the caller's images to their sum and difference, and between the scales. */
#ifndef LOSS_KERNELS_SSIM_PIXELS_H
#define LOSS_KERNELS_SSIM_PIXELS_H

#include "kernels/io/tile.h"
#include "kernels/ssim/table.h"

/* Some pixels of a row. */
typedef struct pixel_run {
    size_t sample, channel;
    size_t at[AXES], length;
} pixel_run;

#define load_pixels VARIANT(load_pixels)
#define store_pixels VARIANT(store_pixels)
#define halve VARIANT(halve)
#define combine VARIANT(combine)

/* x + y and x - y in the scale's unit, in whole vectors that end in zeros. */
void load_pixels(const ssim_scale *s, const pixel_run *run, real *sum, real *difference);
void store_pixels(const real *from, const ssim_scale *s, const pixel_run *run, const view *to);

kernel halve, combine;

#endif
