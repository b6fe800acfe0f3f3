#include "reference/formulas.h"

#include "reference/storage.h"

#include <math.h>

static const type_traits *limits(const problem *p) { return traits(arithmetic(p)); }

static double option(const problem *p, loss_flag flag, double value, double otherwise)
{
    return value != 0 || p->options.flags & flag ? value : otherwise;
}

static real square(real x) { return mul(x, x); }
static real scaled(double a, real x) { return times(number(a), x); }
static real minus(double a, double b) { return exact(sub(approach(a), number(b))); }
static real absolute(real x) { return is_less(x, number(0)) ? neg(x) : x; }
static real at_least(real x, double floor) { return is_less(x, number(floor)) ? number(floor) : x; }

static term make(real loss, real gradient, real hessian)
{
    return (term){loss, gradient, hessian, number(0), number(0)};
}

real in_range(const problem *p, real x)
{
    const type_traits *t = limits(p);
    const long double m = magnitude(x);
    if (m < t->smallest && !is_zero(x))
        x.size += t->smallest / (8 * t->epsilon);
    if (m > t->largest)
        x.size = INFINITY;
    return x;
}

static real exponential(const problem *p, real a) { return in_range(p, apply(mpfr_exp, exact(a))); }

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

/* total h - part, where total = part + rest. It is no difference when the rest is 0. */
static real excess(probability s, real part, real rest)
{
    return is_zero(rest) ? neg(times(part, s.c)) : sub(mul(add(part, rest), s.h), part);
}

/* (1 - s) t + s / K */
static real smoothed(const problem *p, real t, double classes)
{
    const double s = p->options.label_smoothing;
    return s == 0 ? t : add(times(minus(1, s), t), quotient(number(s), number(classes)));
}

real target_mass(const problem *p, const element *e, size_t unmasked)
{
    const double classes = e->z == -INFINITY ? INFINITY : (double)unmasked;
    return exact(scaled(e->class_weight, smoothed(p, number(e->t), classes)));
}

/* Either cross-entropy is -a log h - b log(1 - h). */
typedef struct coefficients {
    real a, b;
} coefficients;

static coefficients entropy_coefficients(const problem *p, const element *e, real q)
{
    if (p->loss->function != LOSS_BINARY_CROSS_ENTROPY)
        return (coefficients){q, number(0)};
    const double pos_weight = p->input[POS_WEIGHTS].data
                                  ? e->pos_weight
                                  : option(p, LOSS_HAS_POS_WEIGHT, p->options.pos_weight, 1);
    return (coefficients){scaled(pos_weight, smoothed(p, number(e->t), 2)),
                          smoothed(p, minus(1, e->t), 2)};
}

static real entropy(coefficients k, real log_h, real log_c)
{
    return neg(add(times(k.a, log_h), times(k.b, log_c)));
}

term activated_term(const problem *p, const element *e, real q, probability s)
{
    const loss_function f = p->loss->function;
    const real slope = mul(s.h, s.c);
    if (f == LOSS_SQUARED_ERROR || f == LOSS_HALF_SQUARED_ERROR) {
        const double k = f == LOSS_SQUARED_ERROR ? 2 : 1;
        const real r = e->t == 1 ? neg(s.c) : sub(s.h, approach(e->t));
        return (term){
            .loss = scaled(k / 2, square(r)),
            .gradient = scaled(k, mul(r, slope)),
            .hessian = scaled(k, mul(slope, add(slope, mul(r, sub(s.c, s.h))))),
            .by_log = scaled(k, mul(r, s.h)),
            .by_log2 = scaled(k, mul(s.h, add(s.h, r))),
        };
    }
    const coefficients k = entropy_coefficients(p, e, q);
    term t = make(entropy(k, s.log_h, s.log_c), excess(s, k.a, k.b), times(add(k.a, k.b), slope));
    t.by_log = neg(k.a);
    if (!is_zero(k.b) && p->loss->activation == LOSS_SOFTMAX) {
        const real odds = mul(k.b, quotient(s.h, s.c));
        t.by_log = sub(odds, k.a);
        t.by_log2 = quotient(odds, s.c);
    }
    return t;
}

static real floored_log(const problem *p, real h)
{
    return p->options.log_floor != 0 ? at_least(apply(mpfr_log, h), p->options.log_floor)
                                     : apply(mpfr_log, at_least(h, limits(p)->smallest));
}

/* A cross-entropy of a given probability. */
static term given_entropy(const problem *p, const element *e, real q)
{
    const coefficients k = entropy_coefficients(p, e, q);
    const double floor = p->options.denominator_floor;
    const real h = number(e->z);
    const real c = minus(1, e->z);
    real over_h = quotient(number(1), at_least(h, floor > 0 ? floor : limits(p)->smallest));
    real over_c = quotient(number(1), at_least(c, limits(p)->smallest));
    if (floor > 0 && p->loss->function == LOSS_BINARY_CROSS_ENTROPY) {
        over_h = quotient(c, at_least(mul(h, c), floor));
        over_c = quotient(h, at_least(mul(h, c), floor));
    }
    /* 1 - h need not fit in the reference's precision. */
    const real log_c = e->z < 0.5 ? at_least(apply(mpfr_log1p, neg(h)),
                                             option(p, 0, p->options.log_floor, -INFINITY))
                                  : floored_log(p, c);
    return make(entropy(k, floored_log(p, h), log_c), sub(times(k.b, over_c), times(k.a, over_h)),
                add(times(k.a, square(over_h)), times(k.b, square(over_c))));
}

static term divergence(const problem *p, const element *e)
{
    const bool logarithm = p->options.flags & LOSS_LOG_TARGET;
    const real t = logarithm ? exponential(p, number(e->t)) : number(e->t);
    const real log_t = logarithm ? number(e->t) : apply(mpfr_log, t);
    return make(times(t, sub(log_t, number(e->z))), neg(t), number(0));
}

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

static term hinge(const element *e, bool squared)
{
    const double y = e->t > 0 ? 1 : -1;
    const real margin = neg(minus(y * e->z, 1));
    if (!is_less(number(0), margin))
        return make(number(0), number(0), number(0));
    return squared ? make(square(margin), scaled(-2 * y, margin), number(2))
                   : make(margin, number(-y), number(0));
}

/* m^gamma ce, with the miss m = h (1 - t) + (1 - h) t, whose logarithm has the derivative rho. */
static term focal(const problem *p, const element *e)
{
    const double gamma = option(p, LOSS_HAS_GAMMA, p->options.gamma, 2);
    const double alpha = option(p, LOSS_HAS_ALPHA, p->options.alpha, NAN);
    const probability s = sigmoid(p, approach(e->z));
    const coefficients k = {number(e->t), minus(1, e->t)};
    const real ce = entropy(k, s.log_h, s.log_c);
    const real ce1 = excess(s, k.a, k.b);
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

term plain_term(const problem *p, const element *e, real q)
{
    const loss_options *o = &p->options;
    if (takes_probabilities(p->loss))
        return given_entropy(p, e, q);
    if (p->loss->function == LOSS_NLL)
        return make(neg(times(q, number(e->z))), neg(q), number(0));
    if (p->loss->function == LOSS_KL_DIVERGENCE)
        return divergence(p, e);
    if (isnan(e->z) || isnan(e->t))
        return make(number(NAN), number(NAN), number(NAN));

    const real r = minus(e->z, e->t);
    const double level = p->input[LEVELS].data ? e->level : option(p, LOSS_HAS_LEVEL, o->level, .5);
    switch (p->loss->function) {
    case LOSS_SQUARED_ERROR:
        return make(square(r), scaled(2, r), number(2));
    case LOSS_HALF_SQUARED_ERROR:
        return make(scaled(0.5, square(r)), r, number(1));
    case LOSS_L1:
        return kink(r, number(-1), number(1));
    case LOSS_QUANTILE:
        return kink(r, number(-level), minus(1, level));
    case LOSS_HUBER:
        return huber(p, r, option(p, 0, o->delta, 1));
    case LOSS_LOG_COSH:
        return log_cosh(p, r);
    case LOSS_POISSON:
        return tweedie(p, e, 1);
    case LOSS_GAMMA:
        return tweedie(p, e, 2);
    case LOSS_TWEEDIE:
        return tweedie(p, e, option(p, LOSS_HAS_POWER, o->power, 1.5));
    case LOSS_HINGE:
    case LOSS_SQUARED_HINGE:
        return hinge(e, p->loss->function == LOSS_SQUARED_HINGE);
    default:
        return focal(p, e);
    }
}
