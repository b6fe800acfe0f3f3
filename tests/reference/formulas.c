#include "reference/formulas.h"

formula *formula_of[LOSS_COUNT];

real square(real x) { return mul(x, x); }
real scaled(double a, real x) { return times(number(a), x); }
real minus(double a, double b) { return exact(sub(approach(a), number(b))); }
real absolute(real x) { return is_less(x, number(0)) ? neg(x) : x; }
real at_least(real x, double floor) { return is_less(x, number(floor)) ? number(floor) : x; }

term make(real loss, real gradient, real hessian)
{
    const real zero = number(0);
    return (term){loss, gradient, hessian, zero, zero, zero};
}

real in_range(const problem *p, real x)
{
    const type_traits *t = limits_of(p);
    const long double m = magnitude(x);
    if (m < t->smallest && !is_zero(x))
        x.size += t->smallest / (8 * t->epsilon);
    if (m > t->largest)
        x.size = INFINITY;
    return x;
}

real exponential(const problem *p, real a) { return in_range(p, apply(mpfr_exp, exact(a))); }

static real with_exponent(const problem *p, real x, long double exponent)
{
    if (x.size > 0)
        x.slack += 2 * exponent * x.size;
    return in_range(p, x);
}

real rounded_exp(const problem *p, real a)
{
    return with_exponent(p, apply(mpfr_exp, exact(a)), a.size);
}

real tanh_slope(const problem *p, real x)
{
    return with_exponent(p, square(apply(mpfr_sech, x)), x.size);
}

probability sigmoid(const problem *p, real z)
{
    const real e = apply(mpfr_exp, neg(absolute(z)));
    const real large = exact(quotient(number(1), add(number(1), e)));
    const real small = in_range(p, mul(e, large));
    const real log_large = in_range(p, neg(apply(mpfr_log1p, e)));
    const real log_small = sub(log_large, absolute(z));
    return is_less(z, number(0)) ? (probability){small, large, log_small, log_large}
                                 : (probability){large, small, log_large, log_small};
}

real entropy_slope(probability s, real part, real rest)
{
    return is_zero(rest) ? neg(times(part, s.c)) : sub(mul(add(part, rest), s.h), part);
}

real smoothed(const problem *p, real t, double classes)
{
    const double s = p->options.label_smoothing;
    return s == 0 ? t : add(times(minus(1, s), t), quotient(number(s), number(classes)));
}

real target_mass(const problem *p, const element *e, size_t unmasked)
{
    const double classes = e->z == -INFINITY ? INFINITY : (double)unmasked;
    return exact(scaled(e->class_weight, smoothed(p, number(e->t), classes)));
}

real entropy(coefficients k, real log_h, real log_c)
{
    return neg(add(times(k.a, log_h), times(k.b, log_c)));
}

term entropy_term(coefficients k, probability s)
{
    term t = make(entropy(k, s.log_h, s.log_c), entropy_slope(s, k.a, k.b),
                  times(add(k.a, k.b), mul(s.h, s.c)));
    t.by_log = neg(k.a);
    return t;
}
