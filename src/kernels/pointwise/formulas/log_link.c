/* Deviances of a mean exp(z), without the parts that do not depend on z. */
#include "kernels/pointwise/formula.h"

/* Beyond this an exponential is infinite. Holding the linear part here avoids inf - inf. */
#define PAST_OVERFLOW 1000

INLINE vec mean(element x, const parameters *p UNUSED) { return vexp(x.z); }

INLINE term poisson(element x, const parameters *p UNUSED)
{
    const vec mu = x.staged[0];
    return (term){.loss = mu - times(x.t, min(x.z, splat(PAST_OVERFLOW))),
                  .gradient = mu - x.t,
                  .hessian = mu};
}

void KERNEL(poisson)(formula_tile *e)
{
    stage(e, 0, mean);
    evaluate(e, poisson, ARITHMETIC);
}

INLINE vec inverse_mean(element x, const parameters *p UNUSED) { return vexp(-x.z); }

INLINE term gamma_deviance(element x, const parameters *p UNUSED)
{
    const vec ratio = x.t * x.staged[0];
    return (term){
        .loss = max(x.z, splat(-PAST_OVERFLOW)) + ratio, .gradient = 1 - ratio, .hessian = ratio};
}

void KERNEL(gamma)(formula_tile *e)
{
    stage(e, 0, inverse_mean);
    evaluate(e, gamma_deviance, ARITHMETIC);
}

INLINE vec upper_power(element x, const parameters *p)
{
    return vexp2(x.z * splat((2 - p->power) * LOG2_E));
}
INLINE vec lower_power(element x, const parameters *p)
{
    return vexp2(x.z * splat((1 - p->power) * LOG2_E));
}

/* a / (2 - p) - b / (1 - p), with a = exp((2 - p) z) and b = t exp((1 - p) z). */
INLINE term tweedie(element x, const parameters *p)
{
    vec a = x.staged[0];
    vec b = times(x.t, x.staged[1]);
    /* Where both overflow, the limit is that of the faster one. */
    const mask both = equal(min(a, magnitude(b)), splat(INFINITY));
    a = choose(both & less(x.z, splat(0)), splat(0), a);
    b = choose(both & is_positive(x.z), splat(0), b);
    return (term){.loss = a * splat(1 / (2 - p->power)) - b * splat(1 / (1 - p->power)),
                  .gradient = a - b,
                  .hessian = a * splat(2 - p->power) - b * splat(1 - p->power)};
}

/* At the usual p = 3/2, the two exponentials are each other's inverse. */
INLINE vec larger_power(element x, const parameters *p UNUSED)
{
    return vexp2(magnitude(x.z) * splat(LOG2_E / 2));
}

INLINE term usual_tweedie(element x, const parameters *p)
{
    const vec large = x.staged[0];
    x.staged[0] = choose(is_positive(x.z), large, 1 / large);
    x.staged[1] = choose(is_positive(x.z), 1 / large, large);
    return tweedie(x, p);
}

void KERNEL(tweedie)(formula_tile *e)
{
    if (e->parameters->power == 1) {
        KERNEL(poisson)(e);
    } else if (e->parameters->power == 2) {
        KERNEL(gamma)(e);
    } else if (e->parameters->power == 1.5) {
        stage(e, 0, larger_power);
        evaluate(e, usual_tweedie, ARITHMETIC);
    } else {
        stage(e, 0, upper_power);
        stage(e, 1, lower_power);
        evaluate(e, tweedie, ARITHMETIC);
    }
}
