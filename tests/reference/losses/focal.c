/* The focal loss of a sigmoid. */
#include "reference/doubles.h"
#include "reference/formulas.h"

/* m^gamma ce, with the miss m = h (1 - t) + (1 - h) t, whose logarithm has the derivative rho. */
static term focal(const problem *p, const element *e)
{
    const double gamma = option_or(p, OPTION_gamma, 2);
    const double alpha = option_or(p, OPTION_alpha, NAN);
    const probability s = sigmoid(p, approach(e->z));
    const coefficients k = {number(e->t), minus(1, e->t)};
    const real ce = entropy(k, s.log_h, s.log_c);
    const real ce1 = entropy_slope(s, k.a, k.b);
    const real ce2 = mul(s.h, s.c);
    real log_m = e->t == 1 ? s.log_c : s.log_h;
    real rho = e->t == 1 ? neg(s.h) : s.c;
    if (e->t != 0 && e->t != 1) {
        const real m = add(mul(s.h, k.b), mul(s.c, k.a));
        log_m = apply(mpfr_log, m);
        rho = quotient(mul(ce2, sub(k.b, k.a)), m);
    }
    real factor = rounded_exp(p, scaled(gamma, log_m));
    if (!isnan(alpha))
        factor = times(add(scaled(alpha, k.a), mul(minus(1, alpha), k.b)), factor);
    const real first = scaled(gamma, rho);
    const real second = mul(first, add(sub(first, rho), sub(s.c, s.h)));
    return make(times(factor, ce), times(factor, add(mul(first, ce), ce1)),
                times(factor, add(add(mul(second, ce), scaled(2, mul(first, ce1))), ce2)));
}

REFERENCE(sigmoid_focal, focal(p, e));

/* ---- In double, for the sweep over all floats ---- */

SWEPT estimate swept_focal(point x)
{
    const odds s = odds_of(x);
    const double factor = s.miss * s.miss;
    const double exponent = 2 * s.miss_entropy;
    const sized bend = total(multiple(2 * s.hit * s.entropy, difference(2 * s.hit, s.miss)),
                             plain(5 * s.hit * s.miss));
    return (estimate){
        of_exponent(plain(factor * s.entropy), exponent),
        of_exponent(plain(-s.sign * factor * (2 * s.hit * s.entropy + s.miss)), exponent),
        of_exponent(multiple(factor, bend), exponent)};
}

SWEEP(sigmoid_focal, swept_focal(x));
