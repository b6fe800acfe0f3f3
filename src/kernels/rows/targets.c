#include "kernels/rows/targets.h"

void pick_labelled(sheet *s, int from, real *picks)
{
    FOR_STRIPS (at, s) {
        const line x = line_of(s, at, from);
        if (!compares_labels(s, at)) {
            for (size_t i = 0; i < rows_in(at); i++) {
                const real *value = at_label_of(s, at, x, i);
                picks[at.row + i] = value ? *value : 0;
            }
            continue;
        }
        vec place = get_row(at, s->label_place);
        vec picked = splat(0);
        FOR_VECTORS (j, at) {
            picked = choose(equal(place, splat(0)), get(at, x, j), picked);
            place -= 1;
        }
        put_row(at, picks, picked);
    }
}

void sum_targets(sheet *s, void *columns)
{
    target_sums *sums = columns;
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line t = line_of(s, at, TARGET);
        accumulator mass = {0};
        accumulator sum = {0};
        FOR_VECTORS (j, at) {
            add(&mass, target_mass(at, t, weights, j), j);
            add(&sum, get(at, t, j), j);
        }
        report_sum(s, at, sums->mass, &mass);
        report_sum(s, at, sums->sum, &sum);
    }
}
