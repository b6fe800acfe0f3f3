/* Labels and dense targets on a sheet. */
#ifndef LOSS_KERNELS_ROWS_TARGETS_H
#define LOSS_KERNELS_ROWS_TARGETS_H

#include "kernels/io/check.h"
#include "kernels/rows/sheet.h"

#define pick_labelled VARIANT(pick_labelled)
#define sum_targets VARIANT(sum_targets)

/* Fills a column with each row's value at its label, where this segment has that. */
void pick_labelled(sheet *s, int from, real *picks);

INLINE mask has_label(const sheet *s, size_t i)
{
    const vec place = load(s->label_place + i);
    return less_equal(splat(0), place) & less(place, splat((int)s->part.classes));
}

/* In a narrow panel, comparing every class with the labels beats reaching for each label. */
INLINE bool compares_labels(const sheet *s, strip at)
{
    return at.panel && s->part.classes <= 3 * LANES;
}

INLINE size_t rows_in(strip at) { return at.panel ? smaller(LANES, at.rows - at.row) : 1; }

/* Where the i-th row of a strip has its label; NULL if another segment has that. */
INLINE real *at_label_of(const sheet *s, strip at, line x, size_t i)
{
    const size_t place =
        (size_t)s->in.label[at.row + i] - (s->plan->batch.first_class + s->part.first_class);
    return place < s->part.classes ? x.data + (ptrdiff_t)place * (at.panel ? x.step : 1) + i : NULL;
}

INLINE vec target_mass(strip at, line t, const real *weights, size_t j)
{
    return weights ? both_weights(class_weight_at(at, weights, j), get(at, t, j)) : get(at, t, j);
}

typedef struct target_sums {
    column mass, sum; /* of w t and of t */
} target_sums;

pass sum_targets;

#endif
