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

INLINE char *start_of(const ssim_scale *s, const pixel_run *run, const view *v)
{
    const size_t line = (run->sample * s->extent[SLICES] + run->at[SLICES]) * s->extent[LINES];
    return view_at(v, (line + run->at[LINES]) * s->extent[COLUMNS] + run->at[COLUMNS],
                   run->channel);
}

/* Whether kernels can use its pixels as they lie. */
INLINE bool is_plain(const view *v)
{
    return v->type == REAL_TYPE && v->row_stride == sizeof(real);
}

#define load_pixels VARIANT(load_pixels)
#define halve VARIANT(halve)
#define combine VARIANT(combine)

/* x + y and x - y in the scale's unit, in whole vectors that end in zeros. */
void load_pixels(const ssim_scale *s, const char *x, const char *y, size_t length, real *sum,
                 real *difference);

kernel halve, combine;

#endif
