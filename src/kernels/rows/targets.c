#include "kernels/rows/targets.h"

#include "core/routes.h"

/* In a narrow panel, comparing every class with the labels beats reaching for each label. */
INLINE bool compares_labels(const sheet *s)
{
    return s->panel && takes_route(ROUTE_COMPARED_LABELS, s->part.classes <= LANES);
}

typedef enum way { PICK, PLACE } way;

INLINE void compare_labels(const sheet *s, way w, int which, real *values)
{
    for (strip at = first_strip(s, true); at.row < at.rows; at.row += LANES) {
        const line x = line_of(s, at, which);
        vec place = get_row(at, s->label_place);
        vec value = w == PICK ? splat(0) : get_row(at, values);
        for (strip_vector j = {0}; j.index < at.whole; j.index++, place -= 1) {
            const mask labelled = equal(place, splat(0));
            if (w == PICK)
                value = choose(labelled, get(at, x, j), value);
            else
                put(at, x, j, choose(labelled, value, get(at, x, j)));
        }
        if (w == PICK)
            put_row(at, values, value);
    }
}

INLINE void reach_labels(const sheet *s, way w, int which, real *values)
{
    const matrix m = s->matrix[which];
    const ptrdiff_t row_step = s->panel ? 1 : m.pitch;
    const ptrdiff_t class_step = s->panel ? m.pitch : 1;
    const size_t start = s->plan->batch.first_class + s->part.first_class;
    const size_t rows = s->part.rows;
    const size_t classes = s->part.classes;
#pragma GCC unroll 2
    for (size_t i = 0; i < rows; i++) {
        const size_t place = (size_t)s->in.label[i] - start;
        const ptrdiff_t offset = (ptrdiff_t)i * row_step + (ptrdiff_t)place * class_step;
        if (w == PICK)
            values[i] = place < classes ? m.data[offset] : 0;
        else if (place < classes)
            m.data[offset] = values[i];
    }
}

void pick_labelled(const sheet *restrict s, int from, real *picks)
{
    if (compares_labels(s))
        compare_labels(s, PICK, from, picks);
    else
        reach_labels(s, PICK, from, picks);
}

void place_labelled(const sheet *restrict s, const real *values, int to)
{
    if (compares_labels(s))
        compare_labels(s, PLACE, to, (real *)values);
    else
        reach_labels(s, PLACE, to, (real *)values);
}

void report_labelled(const sheet *s, int from, real *picks)
{
    if (s->replaying)
        return;
    column here;
    pick_labelled(s, from, s->part.first_class ? here : picks);
    for (size_t i = 0; s->part.first_class && i < s->part.rows; i += LANES)
        put_column(picks, i,
                   choose(has_label(s, i), get_column(s, here, i), get_column(s, picks, i)));
}

void sum_targets(sheet *restrict s, void *columns)
{
    target_sums *sums = columns;
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line t = line_of(s, at, TARGET);
        accumulator mass = {0};
        accumulator sum = {0};
        FOR_VECTORS (j, at) {
            add(&mass, target_mass(at, t, weights, j), j.index);
            add(&sum, get(at, t, j), j.index);
        }
        report_sum(s, at, sums->mass, &mass);
        report_sum(s, at, sums->sum, &sum);
    }
}
