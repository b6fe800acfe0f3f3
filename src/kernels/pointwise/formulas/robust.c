/* Regression losses that grow linearly with the residual r = z - t. */
#include "kernels/pointwise/formula.h"
#include "simd/hyperbolic.h"

/* The slope of a kink at r = 0: there 0, and NaN for NaN. A tiny r is flushed, and has no sign. */
INLINE vec kink(element x, vec left, vec right)
{
    return choose(less(x.t, x.z), right, choose(less(x.z, x.t), left, x.z - x.t));
}

INLINE term l1(element x, const parameters *p UNUSED)
{
    return (term){.loss = magnitude(x.z - x.t), .gradient = kink(x, splat(-1), splat(1))};
}

void KERNEL(l1)(formula_tile *e) { evaluate(e, l1, ARITHMETIC); }

INLINE term quantile(element x, const parameters *p UNUSED)
{
    const vec r = x.z - x.t;
    const vec slope = kink(x, -x.parameter, x.parameter_complement);
    return (term){.loss = times(slope, r), .gradient = slope};
}

void KERNEL(quantile)(formula_tile *e) { evaluate(e, quantile, ARITHMETIC); }

/* With c the residual clamped to delta, both pieces are c (r - c/2). */
INLINE term huber(element x, const parameters *p)
{
    const vec r = x.z - x.t;
    const vec c = clamp(r, splat(-p->delta), splat(p->delta));
    const mask quadratic = equal(c, r);
    return (term){.loss = c * choose(quadratic, r / 2, r - c / 2),
                  .gradient = c,
                  .hessian = only(quadratic, splat(1))};
}

void KERNEL(huber)(formula_tile *e) { evaluate(e, huber, ARITHMETIC); }

INLINE vec decay(element x, const parameters *p UNUSED)
{
    return exp_nonpositive(-magnitude(x.z - x.t));
}

/* With a = |r| and e = exp(-a): log cosh a = a - ln 2 + log1p(e^2). That cancels for small a, which
 * take log1p(cosh a - 1) with cosh a - 1 = sinh^2 a / (1 + sinh a + e). */
INLINE term log_cosh(element x, const parameters *p UNUSED)
{
    const vec r = x.z - x.t;
    const vec a = magnitude(r);
    const vec e = x.staged[0];
    const hyperbolic y = hyperbolic_of(a, e);
    return (term){.loss = choose(y.small, splat(0), a - splat(LN_2)),
                  .excess = choose(y.small, y.sinh * y.sinh / (1 + y.sinh + e), e * e),
                  .gradient = with_sign_of(r, y.tanh),
                  .hessian = y.sech * y.sech};
}

void KERNEL(log_cosh)(formula_tile *e)
{
    stage(e, 0, decay);
    evaluate(e, log_cosh, ADDS_LOG1P | LONG);
}
