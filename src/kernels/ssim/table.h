/* The kernels of SSIM. A plane is one channel of one sample, and a position is a place where the
 * whole window fits, numbered by its first pixel. */
#ifndef LOSS_KERNELS_SSIM_TABLE_H
#define LOSS_KERNELS_SSIM_TABLE_H

#include "core/kernels.h"

enum ssim_role {
    SSIM_PREDICTION,
    SSIM_TARGET,
    SSIM_WEIGHT,
    SSIM_TERMS,
    SSIM_GRADIENT,
    SSIM_TARGET_GRADIENT
};

/* A plane is a stack of slices. An image's slice is one row, along which its window is 1 high. */
enum { SLICES, LINES, COLUMNS, AXES };

#define MOST_ABREAST 8 /* boxes, each of which has a total on the stack */

/* The images at one scale: a plan's state during a pass. */
typedef struct ssim_scale {
    size_t extent[AXES], window[AXES];
    size_t box[AXES], boxes[AXES]; /* a task's pixels along each axis, and the tasks */
    size_t abreast;                /* the most boxes that run together, one in each line */
    const double *gaussian;        /* the window along one axis */
    double unit;                   /* a power of 2 that brings the data's range near 1 */
    double c1, c2;                 /* in that unit */

    /* The caller's x and y or, at a coarser scale, x + y and x - y in the unit. */
    view input[2];
    bool is_coarse;
    bool contrast_only;

    double *sums; /* receives each box's sum of terms */
    bool differentiates;
    view gradient[2];      /* of those sums, by x and by y; each may have no data */
    const double *factors; /* what multiplies each plane's gradient; NULL for 1 */

    /* With several scales, `combine` gives each gradient its factor, and adds the coarser one. */
    view combined[2];
    const struct ssim_scale *coarser; /* or NULL */
} ssim_scale;

static inline size_t product_of(const size_t n[AXES]) { return n[SLICES] * n[LINES] * n[COLUMNS]; }

/* Halving an odd length puts a 0 before it. */
static inline size_t halving_pad(const ssim_scale *s, int axis)
{
    return s->window[axis] > 1 ? s->extent[axis] % 2 : 0;
}

typedef struct ssim_kernels {
    kernel *compare; /* its rows are boxes, by sample, then place, then channel */
    size_t (*scratch_bytes)(const ssim_scale *s);
    /* The rows of these are the slices that they write, in the same order. */
    kernel *halve; /* makes the coarser scale's input */
    kernel *combine;
    void (*store_term)(const view *terms, size_t sample, double term);
} ssim_kernels;

#endif
