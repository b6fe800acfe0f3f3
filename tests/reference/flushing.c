#include "reference/flushing.h"

#include "reference/storage.h"

#include <math.h>

static double factor(double x) { return fmax(fabs(x), 1); }
static double inverse_factor(double x) { return x == 0 ? 1 : factor(1 / x); }

static double largest_factor(const problem *p, array a)
{
    const values *v = &p->input[a];
    double largest = 1;
    for (size_t i = 0; v->data && i < rows_of(p, v->extent) * classes_of(p, v->extent); i++)
        largest = fmax(largest, fabs(v->data[i]));
    return largest;
}

answer reference_with_flushing(const problem *p)
{
    const loss_options *o = &p->options;
    const answer exact = reference(p);
    const double divisor =
        o->divisor > 0 || !p->loss->function ? o->divisor : exact.output[TOTAL_WEIGHT]->value;
    double lost = LAST_FACTOR * traits(arithmetic(p))->smallest * factor(o->gradient_scale) *
                  factor(o->pos_weight) * inverse_factor(divisor) *
                  pow(inverse_factor(o->temperature), 2);
    for (array a = DIRECTION; a <= POS_WEIGHTS; a++)
        lost *= largest_factor(p, a);
    for (array a = INPUTS; a < ARRAYS; a++) {
        const extent e = extent_of(p, a);
        for (size_t i = 0; exact.output[a] && i < rows_of(p, e) * classes_of(p, e); i++)
            exact.output[a][i].tolerance += lost;
    }
    return exact;
}
