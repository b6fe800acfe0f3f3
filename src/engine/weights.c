#include "engine/weights.h"

#include "engine/values.h"
#include "kernels/pointwise/table.h"
#include "runtime/chunks.h"

/* How many weights a row has. */
static size_t width_of(const plan *p, int weights)
{
    return p->batch.array[weights].class_stride ? p->batch.classes : 1;
}

int loss_find_shift(const plan *p, int weights)
{
    double largest = 0;
    for (size_t row = 0; row < p->batch.rows; row++)
        for (size_t k = 0; k < width_of(p, weights); k++)
            largest = larger_finite(largest, fabs(value_as_given(p, weights, row, k)));
    return shift_for(p, largest);
}

void loss_apply_shift(plan *p, int weights, int terms, int shift)
{
    p->batch.array[weights].shift = (int16_t)shift;
    p->reduction.shift += shift;
    p->reduction.divisor = ldexp(p->reduction.divisor, shift);
    if (plan_has(p, terms))
        p->batch.array[terms].shift += shift;
}

outcome loss_sum_weights(const plan *p, const view *weights, const view *factors, size_t rows,
                         size_t classes)
{
    plan alone = *p;
    alone.batch.rows = rows;
    alone.batch.classes = classes;
    alone.batch.inner = smaller(rows, p->batch.inner);
    alone.batch.roles = alone.batch.outputs = 0;
    alone.batch.leader = SAMPLE_WEIGHT;
    plan_set(&alone, SAMPLE_WEIGHT, *weights);
    if (factors)
        plan_set(&alone, CLASS_WEIGHT, *factors);
    return loss_run_on_elements(&alone, p->kernels->pointwise->survey);
}

/* A factor that overflowed would turn derivatives of 0 into NaN. */
loss_status loss_check_scale(const plan *p)
{
    const double largest = p->kernels->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX;
    const double given = fabs(p->parameters.gradient_scale);
    const double scale = given <= DBL_MAX ? given : 1; /* NaN and infinity are meant to spread */
    const double divisor = p->reduction.finds_divisor ? 1 : p->reduction.divisor;
    if (scale > largest || (scale > 1 ? scale : 1) > largest * divisor)
        return REFUSE("gradient_scale",
                      "is %g and divisor %g, but the arithmetic's factors end at %g",
                      p->parameters.gradient_scale, p->parameters.divisor, largest);
    return LOSS_OK;
}

static loss_status find_total_weight(plan *p, int weights)
{
    const size_t width = width_of(p, weights);
    const outcome found = loss_sum_weights(p, &p->batch.array[weights], NULL, p->batch.rows, width);
    for (size_t i = 0; found.bad_data && i < p->batch.rows * width; i++)
        TRY(loss_check_weight(p, weights, (position){i / width, i % width}));
    p->reduction.total_weight = counts_rows(p) ? found.sum / (double)width
                                : width == 1   ? found.sum * (double)p->batch.classes
                                               : found.sum;
    return found.bad_data ? loss_reject_changed_input() : LOSS_OK;
}

loss_status loss_weigh_terms(plan *p, int weights, int terms)
{
    reduction *r = &p->reduction;
    if (plan_has(p, weights) && has_row_terms(p) && width_of(p, weights) > 1)
        return REFUSE("sample_weight", "has a stride along the classes, but %s takes one per row",
                      p->loss->name);
    count_terms(p);
    if (plan_has(p, weights) && needs_total_weight(p)) {
        TRY(find_total_weight(p, weights));
        const int shift = weighs_moderately(p) ? 0 : loss_find_shift(p, weights);
        if (may_shift(p, shift)) {
            loss_apply_shift(p, weights, terms, shift);
            TRY(find_total_weight(p, weights));
        }
        r->divisor = r->finds_divisor ? r->total_weight : r->divisor;
    }
    return loss_check_scale(p);
}
