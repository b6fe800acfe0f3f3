/* Deviances of a mean exp(z), without the parts that do not depend on z. */
#include "core/routes.h"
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

/* A target or a constant may bring an exponential back into range. So the formulas below stage its
 * square root, and multiply by that twice. */
INLINE vec root_of_inverse_mean(element x, const parameters *p UNUSED)
{
    return vexp(x.z * splat(-0.5));
}

INLINE term gamma_deviance(element x, const parameters *p UNUSED)
{
    const vec ratio = x.t * x.staged[0] * x.staged[0];
    return (term){
        .loss = max(x.z, splat(-PAST_OVERFLOW)) + ratio, .gradient = 1 - ratio, .hessian = ratio};
}

void KERNEL(gamma)(formula_tile *e)
{
    stage(e, 0, root_of_inverse_mean);
    evaluate(e, gamma_deviance, ARITHMETIC);
}

INLINE vec upper_root(element x, const parameters *p)
{
    return vexp2(x.z * splat((2 - p->power) * (LOG2_E / 2)));
}
INLINE vec lower_root(element x, const parameters *p)
{
    return vexp2(x.z * splat((1 - p->power) * (LOG2_E / 2)));
}

/* a - b. Where both overflow, the limit is that of the faster one: a if z is positive. */
INLINE vec difference_or_limit(vec a, vec b, vec z)
{
    return choose(is_nan(a - b) & equal(a, b), a * z, a - b);
}

/* a / (2 - p) - b / (1 - p), with a = u^2 = exp((2 - p) z) and b = t v^2 = t exp((1 - p) z). */
INLINE term tweedie(element x, const parameters *p)
{
    const vec u = x.staged[0];
    const vec v = only(is_nonzero(x.t), x.staged[1]);
    const vec tv = x.t * v;
    const double i = 2 - p->power;
    const double j = 1 - p->power;
    return (term){.loss = difference_or_limit(u * splat(1 / i) * u, v * splat(1 / j) * tv, x.z),
                  .gradient = difference_or_limit(u * u, v * tv, x.z),
                  .hessian = difference_or_limit(u * splat(i) * u, v * splat(j) * tv, x.z)};
}

/* At the usual p = 3/2, the two roots are each other's inverse. */
INLINE term usual_tweedie(element x, const parameters *p UNUSED)
{
    const vec u = x.staged[0];
    const vec v = only(is_nonzero(x.t), 1 / u);
    const vec tv = x.t * v;
    return (term){.loss = mul_add(2 * u, u, 2 * v * tv),
                  .gradient = difference_or_limit(u * u, v * tv, x.z),
                  .hessian = mul_add(u / 2, u, v / 2 * tv)};
}

void KERNEL(tweedie)(formula_tile *e)
{
    if (e->parameters->power == 1) {
        KERNEL(poisson)(e);
    } else if (e->parameters->power == 2) {
        KERNEL(gamma)(e);
    } else if (e->parameters->power == 1.5 && takes_route(ROUTE_USUAL_POWER, true)) {
        stage(e, 0, upper_root);
        evaluate(e, usual_tweedie, LONG);
    } else {
        stage(e, 0, upper_root);
        stage(e, 1, lower_root);
        evaluate(e, tweedie, LONG);
    }
}
