/* The Brier score's value and gradient: the squares of r = s - t, and softmax's Jacobian times 2 r.
 * No logarithm needs a class's odds, so this takes half of composed.c's time. */
#include "kernels/softmax/brier.h"

#include "kernels/softmax/curvature.h"

typedef struct brier {
    softmax softmax;
    column squares;
} brier;

static void write_residuals(sheet *restrict s, void *restrict columns)
{
    brier *b = columns;
    const softmax *x = &b->softmax;
    FOR_STRIPS (at, s) {
        const line exponential = line_of(s, at, x->exponentials);
        const line dense = line_of(s, at, TARGET);
        const line out = line_of(s, at, GRADIENT);
        const vec inverse = get_row(at, x->inverse_sum);
        const vec complement = get_row(at, x->rest) * inverse; /* of s at the peak */
        const vec place = dense.data ? splat(0) : get_row(at, s->label_place);
        accumulator squares = {0};
        FOR_VECTORS (j, at) {
            const vec e = get(at, exponential, j);
            const vec t =
                dense.data ? get(at, dense, j) : only(equal(class_at(at, j), place), splat(1));
            const vec r = choose(equal(e, splat(1)), (1 - t) - complement, mul_add(e, inverse, -t));
            add(&squares, r * r, j.index);
            if (out.data)
                put(at, out, j, r);
        }
        report_sum(s, at, b->squares, &squares);
    }
}

static void evaluate_brier(sheet *s)
{
    const vec factor = splat(s->plan->loss->function == LOSS_SQUARED_ERROR ? 1 : 0.5);
    brier b;
    curvature jacobian;
    start_softmax(s, &b.softmax);
    find_softmax(s, &b.softmax, KEEP);
    sweep(s, write_residuals, &b, KEEP);
    start_jacobian(&b.softmax, GRADIENT, GRADIENT, &jacobian);
    FOR_ROWS (i, s) {
        put_column(s->term, i, times(load(s->in.weight + i), factor * get_column(s, b.squares, i)));
        put_column(jacobian.inner, i, 2 * factor * derivative_scale(s, i));
        put_column(jacobian.outer, i, splat(0));
    }
    if (!s->outputs)
        return;
    sweep(s, scan_direction, &jacobian, SCAN);
    sweep(s, emit_curvature, &jacobian, EMIT);
}

outcome run_brier(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_brier, ROLE_BIT(EXPONENTIAL));
}
