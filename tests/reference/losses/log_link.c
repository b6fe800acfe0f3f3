/* Losses that predict the mean e^z. */
#include "reference/doubles.h"
#include "reference/formulas.h"

/* a - b. If both are infinite, the one that grows faster decides. */
static real outgrow(real a, real b, bool a_is_faster)
{
    if (isinf(magnitude(a)) && isinf(magnitude(b)))
        return a_is_faster ? a : neg(b);
    return sub(a, b);
}

static term tweedie(const problem *p, const element *e, double power)
{
    const real h = approach(e->z);
    const real i = minus(2, power);
    const real j = minus(1, power);
    const bool rounded = power != 1 && power != 2;
    real (*const exp_of)(const problem *, real) = rounded ? rounded_exp : exponential;
    const real a = exp_of(p, mul(i, h));
    const real b = scaled(e->t, exp_of(p, mul(j, h)));
    /* With the constant dropped, e^(i h) / i tends to h as i tends to 0. */
    const real integral_a = power == 2 ? h : quotient(a, i);
    const real integral_b = power == 1 ? scaled(e->t, h) : quotient(b, j);
    return make(outgrow(integral_a, integral_b, e->z > 0), outgrow(a, b, e->z > 0),
                outgrow(times(i, a), times(j, b), e->z > 0));
}

REFERENCE(poisson, tweedie(p, e, 1));
REFERENCE(gamma, tweedie(p, e, 2));
REFERENCE(tweedie, tweedie(p, e, option_or(p, OPTION_power, 1.5)));

/* ---- In double, for the sweep over all floats ---- */

SWEPT estimate swept_poisson(point x)
{
    const double mean = x.z < 0 ? x.e : 1 / x.e;
    return (estimate){difference(mean, x.t * x.z), difference(mean, x.t), plain(mean)};
}

SWEPT estimate swept_gamma_deviance(point x)
{
    const double ratio = x.z < 0 ? 1 / x.e : x.e;
    return (estimate){difference(ratio, -x.z), difference(1, ratio), plain(ratio)};
}

SWEPT estimate swept_tweedie(point x)
{
    const double inverse = 1 / x.root;
    const sized a = of_exponent(plain(x.z < 0 ? x.root : inverse), x.z / 2);
    const sized b = of_exponent(plain(x.t * (x.z < 0 ? inverse : x.root)), x.z / 2);
    /* Half of an exponential that overflows is not promised. */
    const sized both = total(a, b);
    return (estimate){multiple(2, both), total(a, multiple(-1, b)),
                      (sized){both.value / 2, both.value > FLT_MAX / 2 ? FAR : both.size / 2}};
}

SWEEP(poisson, swept_poisson(x));
SWEEP(gamma, swept_gamma_deviance(x));
SWEEP(tweedie, swept_tweedie(x));
