/* Squared errors, k (h - t)^2 / 2. */
#include "reference/doubles.h"
#include "reference/formulas.h"

static term squared(const element *e, double k)
{
    const real r = minus(e->z, e->t);
    return make(scaled(k / 2, square(r)), scaled(k, r), number(k));
}

static term activated(const element *e, probability s, double k)
{
    const real slope = mul(s.h, s.c);
    const real r = e->t == 1 ? neg(s.c) : sub(s.h, approach(e->t));
    return (term){
        .by_teacher_log = number(0),
        .loss = scaled(k / 2, square(r)),
        .gradient = scaled(k, mul(r, slope)),
        .hessian = scaled(k, mul(slope, add(slope, mul(r, sub(s.c, s.h))))),
        .by_log = scaled(k, mul(r, s.h)),
        .by_log2 = scaled(k, mul(s.h, add(s.h, r))),
    };
}

REFERENCE(mse, squared(e, 2));
REFERENCE(sigmoid_mse, activated(e, c->s, 2));
REFERENCE(softmax_mse, activated(e, c->s, 2));
REFERENCE(half_squared_error, squared(e, 1));
REFERENCE(sigmoid_half_squared_error, activated(e, c->s, 1));
REFERENCE(softmax_half_squared_error, activated(e, c->s, 1));

/* ---- In double, for the sweep over all floats ---- */

SWEPT estimate swept_half_squared(point x) { return plain_estimate(x.z * x.z / 2, x.z, 1); }

SWEPT estimate swept_sigmoid_half_squared(point x)
{
    const odds s = odds_of(x);
    const double slope = s.hit * s.miss;
    const sized bend = total(plain(slope), multiple(s.miss, difference(s.hit, s.miss)));
    return (estimate){plain(s.miss * s.miss / 2), plain(-s.sign * s.miss * slope),
                      multiple(slope, bend)};
}

SWEPT estimate twice(estimate y)
{
    return (estimate){multiple(2, y.loss), multiple(2, y.gradient), multiple(2, y.hessian)};
}

SWEEP(mse, twice(swept_half_squared(x)));
SWEEP(sigmoid_mse, twice(swept_sigmoid_half_squared(x)));
SWEEP(half_squared_error, swept_half_squared(x));
SWEEP(sigmoid_half_squared_error, swept_sigmoid_half_squared(x));
