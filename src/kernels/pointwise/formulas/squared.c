/* Squared error and its half, on the prediction or on its sigmoid. */
#include "kernels/pointwise/sigmoid.h"

/* For a residual r with the derivatives `slope` and `curve` by z. */
INLINE term square(vec r, vec slope, vec curve, lane factor)
{
    return (term){.loss = factor * r * r,
                  .gradient = r * slope * (2 * factor),
                  .hessian = 2 * factor * (slope * slope + curve)};
}

INLINE term on_identity(element x, lane factor)
{
    return square(x.z - x.t, splat(1), splat(0), factor);
}

INLINE term on_sigmoid(element x, const parameters *p)
{
    const probability s = sigmoid(x);
    const vec r = choose(is_positive(x.z), (1 - x.t) - s.rarer, s.rarer - x.t);
    return square(r, s.slope, r * s.slope * (s.complement - s.h), (lane)p->parameter);
}

INLINE term whole(element x, const parameters *p UNUSED) { return on_identity(x, 1); }
INLINE term half(element x, const parameters *p UNUSED) { return on_identity(x, 0.5F); }

void KERNEL(mse)(formula_tile *e) { evaluate(e, whole, ARITHMETIC); }
void KERNEL(half_squared_error)(formula_tile *e) { evaluate(e, half, ARITHMETIC); }

/* Beside an exponential one more product is lost, so both losses share a loop. */
static void evaluate_on_sigmoid(formula_tile *e, double factor)
{
    const parameters *given = e->parameters;
    const parameters with_factor = {.parameter = factor};
    e->parameters = &with_factor;
    stage_odds(e);
    evaluate(e, on_sigmoid, LONG);
    e->parameters = given;
}

void KERNEL(sigmoid_mse)(formula_tile *e) { evaluate_on_sigmoid(e, 1); }
void KERNEL(sigmoid_half_squared_error)(formula_tile *e) { evaluate_on_sigmoid(e, 0.5); }
