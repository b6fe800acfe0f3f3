/* Losses that grow linearly with the residual r. */
#include "reference/doubles.h"
#include "reference/formulas.h"

/* Two straight lines that meet at r = 0. */
static term kink(real r, real left, real right)
{
    const real slope = is_zero(r) ? r : is_less(r, number(0)) ? left : right;
    return make(mul(slope, r), slope, number(0));
}

static term huber(const problem *p, real r, double delta)
{
    if (!is_less(number(delta), absolute(r)))
        return make(scaled(0.5, square(r)), r, number(1));
    /* The Hessian jumps at delta, and r may round onto it. */
    real hessian = number(0);
    if (round_to(arithmetic(p), fabs(to_double(r))) <= round_to(arithmetic(p), delta))
        hessian.size = INFINITY;
    return make(exact(scaled(delta, sub(absolute(r), number(delta / 2)))),
                number(copysign(delta, to_double(r))), hessian);
}

static term log_cosh(const problem *p, real r)
{
    /* Near 0, cosh r - 1 = 2 sinh^2(r / 2). Far from it, cosh r = e^|r| / 2. */
    const real loss = r.size < 100
                          ? apply(mpfr_log1p, scaled(2, square(apply(mpfr_sinh, scaled(0.5, r)))))
                          : exact(sub(absolute(r), apply(mpfr_log, number(2))));
    return make(loss, apply(mpfr_tanh, r), tanh_slope(p, r));
}

static term quantile(const problem *p, const element *e)
{
    const double level = p->input[LEVELS].data ? e->level : option_or(p, OPTION_level, 0.5);
    return kink(minus(e->z, e->t), number(-level), minus(1, level));
}

REFERENCE(l1, kink(minus(e->z, e->t), number(-1), number(1)));
REFERENCE(huber, huber(p, minus(e->z, e->t), option_or(p, OPTION_delta, 1)));
REFERENCE(log_cosh, log_cosh(p, minus(e->z, e->t)));
REFERENCE(quantile, quantile(p, e));

/* ---- In double, for the sweep over all floats ---- */

SWEPT double sign_of(double r) { return r > 0 ? 1 : r < 0 ? -1 : 0; }

SWEPT estimate swept_huber(point x)
{
    const double a = fabs(x.z);
    return plain_estimate(a <= 1 ? a * a / 2 : a - 0.5, a <= 1 ? x.z : sign_of(x.z),
                          a <= 1 ? 1 : 0);
}

SWEPT estimate swept_log_cosh(point x)
{
    const double a = fabs(x.z);
    const double sech = 2 * x.e / (1 + x.e * x.e);
    const double loss = a < 20 ? log1p(x.less_one * x.less_one / (2 * x.e)) : a - log(2);
    return (estimate){plain(loss), plain(sign_of(x.z) * -x.less_one * (1 + x.e) / (1 + x.e * x.e)),
                      of_exponent(plain(sech * sech), x.z)};
}

SWEEP(l1, plain_estimate(fabs(x.z), sign_of(x.z), 0));
SWEEP(huber, swept_huber(x));
SWEEP(log_cosh, swept_log_cosh(x));
SWEEP(quantile, plain_estimate(fabs(x.z) / 2, sign_of(x.z) / 2, 0));
