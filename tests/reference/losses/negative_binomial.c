/* (t + 1/a) log(1 + a e^z) - t z */
#include "reference/formulas.h"

static term negative_binomial(const problem *p, const element *e, const context *c)
{
    const real a = number(option_or(p, OPTION_dispersion, 1));
    if (is_zero(a))
        return formula_of[ID_poisson](p, e, c);
    const real z = approach(e->z);
    const real one = number(1);
    const real small = exponential(p, e->z > 0 ? neg(z) : z);
    const real n = e->z > 0 ? one : small;
    const real d = e->z > 0 ? small : one;
    const real sum = add(d, mul(a, n));
    /* Beyond MPFR's exponents, by log(1 + a e^z) = z + log(e^-z + a). */
    const bool far = e->z > 1000;
    const real log =
        far ? add(z, apply(mpfr_log, sum)) : apply(mpfr_log1p, mul(a, apply(mpfr_exp, z)));
    const real above_z = far ? apply(mpfr_log, sum) : sub(log, z);
    return make(add(scaled(e->t, above_z), quotient(log, a)),
                quotient(sub(n, scaled(e->t, d)), sum),
                quotient(mul(mul(n, d), add(one, scaled(e->t, a))), square(sum)));
}

REFERENCE(negative_binomial, negative_binomial(p, e, c));
