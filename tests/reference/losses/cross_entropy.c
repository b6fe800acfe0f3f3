/* The binary and categorical cross-entropies. */
#include "reference/doubles.h"
#include "reference/formulas.h"

static coefficients binary(const problem *p, const element *e)
{
    const double pos_weight =
        p->input[POS_WEIGHTS].data ? e->pos_weight : option_or(p, OPTION_pos_weight, 1);
    return (coefficients){scaled(pos_weight, smoothed(p, number(e->t), 2)),
                          smoothed(p, minus(1, e->t), 2)};
}

static coefficients categorical(const context *c) { return (coefficients){c->q, number(0)}; }

static term binary_of_softmax(coefficients k, probability s)
{
    term t = entropy_term(k, s);
    if (!is_zero(k.b)) {
        const real by_odds = mul(k.b, quotient(s.h, s.c));
        t.by_log = sub(by_odds, k.a);
        t.by_log2 = quotient(by_odds, s.c);
    }
    return t;
}

static real floored_log(const problem *p, real h)
{
    return p->options.log_floor != 0 ? at_least(apply(mpfr_log, h), p->options.log_floor)
                                     : apply(mpfr_log, at_least(h, limits_of(p)->smallest));
}

/* A cross-entropy of a given probability. */
static term given_entropy(const problem *p, const element *e, coefficients k)
{
    const double floor = p->options.denominator_floor;
    const real h = number(e->z);
    const real c = minus(1, e->z);
    real over_h = quotient(number(1), at_least(h, floor > 0 ? floor : limits_of(p)->smallest));
    real over_c = quotient(number(1), at_least(c, limits_of(p)->smallest));
    if (floor > 0 && p->loss->function == LOSS_BINARY_CROSS_ENTROPY) {
        over_h = quotient(c, at_least(mul(h, c), floor));
        over_c = quotient(h, at_least(mul(h, c), floor));
    }
    /* 1 - h need not fit in the reference's precision. */
    const real log_c =
        e->z < 0.5 ? at_least(apply(mpfr_log1p, neg(h)), option_or(p, OPTION_log_floor, -INFINITY))
                   : floored_log(p, c);
    return make(entropy(k, floored_log(p, h), log_c), sub(times(k.b, over_c), times(k.a, over_h)),
                add(times(k.a, square(over_h)), times(k.b, square(over_c))));
}

REFERENCE(binary_cross_entropy, given_entropy(p, e, binary(p, e)));
REFERENCE(binary_cross_entropy_with_logits, entropy_term(binary(p, e), c->s));
REFERENCE(softmax_binary_cross_entropy, binary_of_softmax(binary(p, e), c->s));
REFERENCE(categorical_cross_entropy, given_entropy(p, e, categorical(c)));
REFERENCE(sigmoid_categorical_cross_entropy, entropy_term(categorical(c), c->s));
REFERENCE(softmax_cross_entropy, entropy_term(categorical(c), c->s));
REFERENCE(nll, make(neg(times(c->q, number(e->z))), neg(c->q), number(0)));

/* ---- In double, for the sweep over all floats ---- */

SWEPT estimate swept_logistic(point x)
{
    const odds s = odds_of(x);
    return plain_estimate(s.entropy, -s.sign * s.miss, s.hit * s.miss);
}

SWEPT estimate swept_on_probability(point x)
{
    const double over_h = 1 / most(x.t == 1 ? x.z : 1 - x.z, FLT_MIN);
    return plain_estimate(x.t == 1 ? -x.log : -x.log_complement, (1 - 2 * x.t) * over_h,
                          over_h * over_h);
}

SWEEP(binary_cross_entropy, swept_on_probability(x));
SWEEP(binary_cross_entropy_with_logits, swept_logistic(x));
SWEEP(categorical_cross_entropy, swept_on_probability(x));
SWEEP(sigmoid_categorical_cross_entropy, swept_logistic(x));
SWEEP(sigmoid, plain_estimate(0, odds_of(x).hit, 0));
