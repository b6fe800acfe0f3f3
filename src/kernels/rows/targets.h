/* Labels and dense targets on a sheet. */
#ifndef LOSS_KERNELS_ROWS_TARGETS_H
#define LOSS_KERNELS_ROWS_TARGETS_H

#include "kernels/io/check.h"
#include "kernels/rows/sheet.h"

#define pick_labelled VARIANT(pick_labelled)
#define place_labelled VARIANT(place_labelled)
#define report_labelled VARIANT(report_labelled)
#define sum_targets VARIANT(sum_targets)

/* Fills a column with each row's value at its label, where this segment has that. */
void pick_labelled(const sheet *s, int from, real *picks);
/* The other way. */
void place_labelled(const sheet *s, const real *values, int to);
/* Picks from whichever segment has the label, over a sweep. */
void report_labelled(const sheet *s, int from, real *picks);

INLINE mask has_label(const sheet *s, size_t i)
{
    const vec place = load(s->label_place + i);
    return less_equal(splat(0), place) & less(place, splat((int)s->part.classes));
}

INLINE vec target_mass(strip at, line t, const real *weights, strip_vector j)
{
    return weights ? both_weights(class_weight_at(at, weights, j), get(at, t, j)) : get(at, t, j);
}

typedef struct target_sums {
    column mass, sum; /* of w t and of t */
} target_sums;

pass sum_targets;

#endif
