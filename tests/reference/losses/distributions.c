/* The entropy of a softmax, the reverse KL and Jensen-Shannon divergences, and the losses of a
 * label among several classes. */
#include "reference/formulas.h"

#include <math.h>

/* A term h x, whose derivative by log h is h x and a multiple of h. Over a row, that multiple adds
 * nothing to the gradient, since the h sum to 1. */
static term weighted_by(probability s, real x)
{
    const real loss = times(s.h, x);
    term t = make(loss, times(s.c, loss), number(0));
    t.by_log = loss;
    return t;
}

static term reverse_divergence(probability s, probability teacher)
{
    term t = weighted_by(s, sub(s.log_h, teacher.log_h));
    t.by_teacher_log = neg(s.h);
    return t;
}

/* log(a e^first + b e^second) for a + b = 1, from the larger exponent. */
static real log_mixture(real a, real first, real b, real second)
{
    const bool swapped = is_less(first, second);
    const real x = swapped ? second : first;
    const real y = swapped ? first : second;
    const real gap = is_less(number(-INFINITY), x) ? sub(y, x) : number(0);
    real shortfall = apply(mpfr_log1p, mul(swapped ? a : b, apply(mpfr_expm1, exact(gap))));
    shortfall.size = fminl(gap.size, fmaxl(shortfall.size, 1));
    return add(x, shortfall);
}

static term jensen_shannon(double beta, probability s, probability teacher)
{
    const real log_m = log_mixture(number(beta), teacher.log_h, minus(1, beta), s.log_h);
    term t = weighted_by(s, mul(minus(1, beta), sub(s.log_h, log_m)));
    t.by_teacher_log = times(teacher.h, scaled(beta, sub(teacher.log_h, log_m)));
    t.loss = add(t.loss, t.by_teacher_log);
    return t;
}

/* q c^gamma l, with l = -log h. The power magnifies the error of c. */
static term focal(const problem *p, real q, probability s)
{
    const double gamma = option_or(p, OPTION_gamma, 2);
    const real l = neg(s.log_h);
    real focus = rounded_exp(p, scaled(gamma, apply(mpfr_log, s.c)));
    if (!is_zero(s.c))
        focus.slack += gamma * focus.size * (2 * s.c.size + s.c.slack) / magnitude(s.c);
    const real ratio = is_zero(s.c) ? number(1) : times(s.h, quotient(l, s.c));
    const real by_log = neg(times(q, mul(focus, add(number(1), scaled(gamma, ratio)))));
    term t = make(times(q, mul(focus, l)), times(by_log, s.c), number(0));
    t.by_log = by_log;
    return t;
}

/* The label's own gradient is left to the row. */
static term multi_margin(const problem *p, const element *e, const context *c, bool squared)
{
    const real margin = number(option_or(p, OPTION_margin, 1));
    const real lead = exact(sub(number(e->z), number(c->labelled.z)));
    const real h = in_range(p, add(lead, margin));
    const real zero = number(0);
    if (e->t == 1 || is_zero(number(c->labelled.class_weight)))
        return make(zero, zero, zero);
    if (isnan(to_double(h)))
        return make(h, h, zero);
    /* The slope jumps at 0, and rounding or flushing may take h across that. */
    const type_traits *type = limits_of(p);
    const bool is_near = magnitude(h) < fmaxl(2 * type->epsilon * h.size, type->smallest);
    const bool counts = is_less(zero, h) || is_near;
    const real weight = quotient(number(c->labelled.class_weight), number((double)p->classes));
    real slope = squared ? scaled(2, h) : number(is_less(zero, h));
    if (is_near && !squared && !is_zero(h))
        slope.size = INFINITY;
    return counts ? make(mul(weight, squared ? square(h) : h), mul(weight, slope), zero)
                  : make(zero, zero, zero);
}

REFERENCE(entropy, weighted_by(c->s, neg(c->s.log_h)));
REFERENCE(reverse_kl_divergence_with_logits, reverse_divergence(c->s, c->teacher));
REFERENCE(js_divergence_with_logits,
          jensen_shannon(option_or(p, OPTION_beta, 0.5), c->s, c->teacher));
REFERENCE(softmax_focal, focal(p, c->q, c->s));
REFERENCE(multi_margin, multi_margin(p, e, c, false));
REFERENCE(squared_multi_margin, multi_margin(p, e, c, true));
