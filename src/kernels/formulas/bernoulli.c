/* Binary cross-entropy, -a log h - b log(1 - h), on probabilities and on logits. */
#include "kernels/floors.h"
#include "kernels/sigmoid.h"

typedef struct masses {
    vec a, b;
} masses;

/* t and 1 - t, each smoothed by itself so that neither cancels. */
INLINE masses smoothed(vec t, const parameters *p)
{
    const vec kept = splat(1 - p->smoothing);
    const vec spread = splat(p->smoothing / 2);
    return (masses){mul_add(kept, t, spread), mul_add(kept, 1 - t, spread)};
}

INLINE masses with_pos_weight(element x, const parameters *p)
{
    const masses m = smoothed(x.t, p);
    return (masses){times(m.a, x.parameter), m.b};
}

INLINE bool has_pos_weight(const elements *e) { return e->parameter || e->parameters->level != 1; }

INLINE term on_logit(element x, masses m)
{
    const probability s = sigmoid(x);
    return (term){.loss = linear_entropy(x.z, m.a, m.b),
                  .excess = x.staged[0],
                  .gradient = mul_add(m.b, s.h, -m.a * s.complement),
                  .hessian = s.h * s.complement};
}

INLINE term logistic(element x, const parameters *p) { return on_logit(x, smoothed(x.t, p)); }

INLINE term weighted_logistic(element x, const parameters *p)
{
    const masses m = with_pos_weight(x, p);
    term y = on_logit(x, m);
    y.log_factor = m.a + m.b;
    y.gradient = only(is_nonzero(y.log_factor), y.gradient);
    y.hessian = times(y.log_factor, y.hessian);
    return y;
}

void KERNEL(sigmoid_bernoulli)(elements *e)
{
    stage_odds(e);
    if (has_pos_weight(e))
        evaluate(e, weighted_logistic, SCALES_LOG1P);
    else
        evaluate(e, logistic, ADDS_LOG1P);
}

INLINE vec log_h(element x, const parameters *p) { return floored_log(vlog(x.z), p); }
INLINE vec log_complement(element x, const parameters *p) { return floored_log(vlog1p(-x.z), p); }

INLINE term on_probability(element x, const parameters *p)
{
    const masses m = with_pos_weight(x, p);
    const vec complement = 1 - x.z;
    vec over_h;
    vec over_complement;
    if (p->denominator_floor > 0) {
        const vec inverse = floored_inverse(x.z * complement, p->denominator_floor);
        over_h = complement * inverse;
        over_complement = x.z * inverse;
    } else {
        over_h = floored_inverse(x.z, 0);
        over_complement = floored_inverse(complement, 0);
    }
    return (term){.loss = 0 - times(m.a, x.staged[0]) - times(m.b, x.staged[1]),
                  .gradient = times(m.b, over_complement) - times(m.a, over_h),
                  .hessian =
                      times(m.b, over_complement * over_complement) + times(m.a, over_h * over_h)};
}

/* With a target of 0 or 1 and no floor in reach, one logarithm is left: that of the probability h
 * of the true outcome. As log1p((1 - h) / h), the loop takes it once per block. */
INLINE term on_probability_of_outcome(element x, const parameters *p UNUSED)
{
    const mask one = is_positive(x.t);
    const vec over_h = 1 / choose(one, x.z, 1 - x.z);
    return (term){.excess = choose(one, 1 - x.z, x.z) * over_h,
                  .gradient = choose(one, -over_h, over_h),
                  .hessian = over_h * over_h};
}

static bool has_plain_outcomes(const elements *e)
{
    const parameters *p = e->parameters;
    if (p->smoothing != 0 || has_pos_weight(e) || (e->t[0] != 0 && e->t[0] != 1))
        return false;
    const vec least_h = max(splat(p->least_probability), splat(REAL_MIN));
    const vec least_denominator = splat(p->denominator_floor);
    mask unusual = is_nan(least_h);
    for (size_t i = 0; i < e->count; i += LANES) {
        const size_t n = least(LANES, e->count - i);
        const vec t = load_some(e->t + i, n);
        const vec z = load_some(e->z + i, n);
        const mask here = not_equal(t * t, t) | less(magnitude(z + (t - 1)), least_h) |
                          less(z * (1 - z), least_denominator);
        unusual |= n == LANES ? here : here & first_lanes(n);
    }
    return !any(unusual);
}

void KERNEL(bernoulli)(elements *e)
{
    if (has_plain_outcomes(e)) {
        evaluate(e, on_probability_of_outcome, ADDS_LOG1P | SATURATES);
        return;
    }
    if (wants_loss(e)) {
        stage(e, 0, log_h);
        stage(e, 1, log_complement);
    }
    evaluate(e, on_probability, SATURATES);
}
