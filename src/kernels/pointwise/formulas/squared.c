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

INLINE term on_sigmoid(element x, lane factor)
{
    const probability s = sigmoid(x);
    const vec r = choose(is_positive(x.z), (1 - x.t) - s.rarer, s.rarer - x.t);
    return square(r, s.slope, r * s.slope * (s.complement - s.h), factor);
}

INLINE term whole(element x, const parameters *p UNUSED) { return on_identity(x, 1); }
INLINE term half(element x, const parameters *p UNUSED) { return on_identity(x, 0.5F); }
INLINE term whole_of_sigmoid(element x, const parameters *p UNUSED) { return on_sigmoid(x, 1); }
INLINE term half_of_sigmoid(element x, const parameters *p UNUSED) { return on_sigmoid(x, 0.5F); }

void KERNEL(mse)(formula_tile *e) { evaluate(e, whole, ARITHMETIC); }
void KERNEL(half_squared_error)(formula_tile *e) { evaluate(e, half, ARITHMETIC); }

void KERNEL(sigmoid_mse)(formula_tile *e)
{
    stage_odds(e);
    evaluate(e, whole_of_sigmoid, LONG);
}

void KERNEL(sigmoid_half_squared_error)(formula_tile *e)
{
    stage_odds(e);
    evaluate(e, half_of_sigmoid, LONG);
}
