/* What flushing to zero adds to the tolerances. */
#include "reference/reference.h"

#include <math.h>

static double factor(double x) { return fmax(fabs(x), 1); }
static double inverse_factor(double x) { return x == 0 ? 1 : factor(1 / x); }

static double largest_factor(const grid *g)
{
    double largest = 1;
    for (size_t i = 0; i < g->count; i++)
        largest = fmax(largest, fabs(g->data[i]));
    return largest;
}

/* A cross-entropy's targets weigh its logarithms. */
static bool is_weight(const problem *p, array a)
{
    return (a >= DIRECTION && a <= POS_WEIGHTS) ||
           (a == TARGET && HAS_TRAIT(p->loss, cross_entropy));
}

/* Returns whether any weight was subnormal. */
static bool copy_without_subnormal_weights(const problem *p, problem *copy)
{
    bool any = false;
    for (array a = 0; a < INPUTS; a++) {
        const grid *v = &p->input[a];
        double *x = v->data ? problem_add(copy, a, v->extent, v->type) : NULL;
        const double smallest = is_weight(p, a) ? limits_of(p)->smallest : 0;
        for (size_t i = 0; x && i < v->count; i++) {
            x[i] = fabs(v->data[i]) < smallest ? 0 : v->data[i];
            any |= x[i] == 0 && v->data[i] != 0;
        }
    }
    return any;
}

/* A subnormal weight may be flushed as it meets the other factors, before it meets its term. */
static void allow_lost_weights(const problem *p, const answer *exact)
{
    problem flushed = *p;
    answer other = copy_without_subnormal_weights(p, &flushed) ? reference(&flushed) : (answer){0};
    for (array a = INPUTS; a < ARRAYS; a++)
        for (size_t i = 0; i < other.count[a]; i++) {
            expected *x = &exact->output[a][i];
            const double without = other.output[a][i].value;
            if (isfinite(x->value) && isfinite(without))
                x->tolerance += 2 * fabs(x->value - without);
            else if (x->value != without && !isnan(without))
                *x = (expected){.tolerance = INFINITY};
        }
}

answer reference_with_flushing(const problem *p)
{
    const loss_options *o = &p->options;
    const answer exact = reference(p);
    const double divisor =
        o->divisor > 0 || !p->loss->function ? o->divisor : exact.output[TOTAL_WEIGHT]->value;
    double lost = LAST_FACTOR * limits_of(p)->smallest * factor(o->gradient_scale) *
                  factor(o->pos_weight) * inverse_factor(divisor) *
                  pow(inverse_factor(o->temperature), 2);
    for (array a = DIRECTION; a <= POS_WEIGHTS; a++)
        lost *= largest_factor(&p->input[a]);
    for (array a = INPUTS; a < ARRAYS; a++)
        for (size_t i = 0; i < exact.count[a]; i++)
            exact.output[a][i].tolerance += lost;
    allow_lost_weights(p, &exact);
    return exact;
}
