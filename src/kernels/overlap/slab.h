/* A slab has a line for each of a few pixels, and a cell to a lane, so that no sum is reduced
 * across the lanes. It serves groups with too few rows for panels, and rows of many classes.
 *
 * A line holds the classes of one group or, if groups are in the lanes, a run of `width` groups for
 * each class. A strip is the vectors of a line that make up one row, or LANES rows. */
#ifndef LOSS_KERNELS_OVERLAP_SLAB_H
#define LOSS_KERNELS_OVERLAP_SLAB_H

#include "kernels/overlap/element.h"

typedef struct slab {
    const plan *plan;
    form form;    /* never labelled: labels become dense targets */
    lane ignored; /* the t that does not count, or NaN */
    bool groups_in_lanes;
    size_t most_pixels, most_groups;

    size_t first_row, pixels, groups; /* the row is the first group's */
    size_t width;                     /* from one of a strip's vectors to the next */
    size_t cells;                     /* in a line, with its padding */

    /* Matrices. */
    real *z; /* under softmax, relative to the peak */
    real *t;
    real *p;         /* packed */
    real *logarithm; /* for the cross-entropy */

    real *slopes;            /* CELL_SLOPES lines */
    double *compensations;   /* CELL_SUMS lines, in double */
    double *table, *weights; /* if the plan has no tables */
    bool bad_data;
} slab;

#define slab_bytes VARIANT(slab_bytes)
#define start_slabs VARIANT(start_slabs)
#define load_slab VARIANT(load_slab)
#define store_slab VARIANT(store_slab)
#define scan_slabs VARIANT(scan_slabs)
#define emit_slabs VARIANT(emit_slabs)
#define take_samples VARIANT(take_samples)

kernel scan_slabs, emit_slabs, take_samples;
size_t slab_bytes(const plan *p);

/* Returns the bytes that it needs, which is all that it finds if `scratch` is NULL. */
size_t start_slabs(slab *s, const plan *p, void *scratch);

/* For at most most_groups. */
INLINE void set_groups(slab *s, size_t groups)
{
    const size_t classes = s->plan->batch.classes;
    s->groups = groups;
    s->width = s->groups_in_lanes ? table_pitch(groups) : LANES;
    s->cells = s->groups_in_lanes ? classes * s->width : table_pitch(classes);
}

/* Fills the matrices with as many of the first group's rows from `row` to `end` as fit, and with
 * the same pixels of the other groups. If it `recalls`, p comes from the gradient, and z is not
 * loaded. */
void load_slab(slab *s, size_t row, size_t end, bool recalls);

/* Stores p as the gradient. */
void store_slab(const slab *s);

/* A strip's vectors are at first, first + width, ... up to end. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_SLAB_STRIPS(first, end, s)                                                   \
    for (size_t end = (s)->cells; end <= (s)->pixels * (s)->cells; end += (s)->cells)    \
        for (size_t first = end - (s)->cells; first < end - (s)->cells + (s)->width; first += LANES)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

INLINE strip strip_of(const slab *s) { return (strip){.panel = s->groups_in_lanes}; }

#endif
