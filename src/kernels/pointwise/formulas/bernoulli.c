/* Binary cross-entropy, -a log h - b log(1 - h), on probabilities and on logits. */
#include "kernels/pointwise/floors.h"
#include "kernels/pointwise/sigmoid.h"

typedef struct masses {
    vec a, b;
} masses;

INLINE vec smooth(vec t, const parameters *p)
{
    return mul_add(splat(1 - p->label_smoothing), t, splat(p->label_smoothing / 2));
}

/* t and 1 - t are each smoothed by itself, so that neither cancels. */
INLINE masses masses_of(element x, const parameters *p)
{
    return (masses){times(smooth(x.t, p), x.parameter), smooth(1 - x.t, p)};
}

INLINE bool has_pos_weight(const formula_tile *e)
{
    return e->parameter || e->parameters->parameter != 1;
}

/* With `against` the target's mass on the side that z speaks against, h - t = +-(against - rarer).
 */
INLINE term logistic(element x, const parameters *p)
{
    const mask positive = is_positive(x.z);
    const vec against = smooth(choose(positive, 1 - x.t, x.t), p);
    const vec rarer = x.staged[0] / (1 + x.staged[0]);
    return (term){.loss = times(against, magnitude(x.z)),
                  .excess = x.staged[0],
                  .gradient = choose(positive, against - rarer, rarer - against),
                  .hessian = mul_add(-rarer, rarer, rarer)};
}

INLINE term weighted_logistic(element x, const parameters *p)
{
    const masses m = masses_of(x, p);
    const probability s = sigmoid(x);
    return (term){.loss = linear_entropy(x.z, m.a, m.b),
                  .excess = x.staged[0],
                  .log_factor = m.a + m.b,
                  .gradient = times(m.b, s.h) - times(m.a, s.complement),
                  .hessian = times(m.a + m.b, s.h * s.complement)};
}

void KERNEL(binary_cross_entropy_with_logits)(formula_tile *e)
{
    stage_odds(e);
    if (has_pos_weight(e))
        evaluate(e, weighted_logistic, SCALES_LOG1P);
    else
        evaluate(e, logistic, ADDS_LOG1P);
}

INLINE vec log_h(element x, const parameters *p UNUSED) { return vlog_of_input(x.z); }
INLINE vec log_complement(element x, const parameters *p UNUSED) { return vlog(1 - x.z); }

INLINE term on_probability(element x, const parameters *p)
{
    const masses m = masses_of(x, p);
    /* One division gives both inverses. By default h and 1 - h are floored, and not their product.
     */
    const vec least = splat(p->denominator_floor > 0 ? 0 : REAL_MIN);
    const vec h = max(x.z, least);
    const vec complement = max(1 - x.z, least);
    const vec inverse = floored_inverse(h * complement, p->denominator_floor);
    const vec over_h = complement * inverse;
    const vec over_complement = h * inverse;
    const vec pull_up = times(m.a, over_h);
    const vec pull_down = times(m.b, over_complement);
    const vec excess_weight = max(m.a, splat(1)); /* pos_weight / h alone may overflow */
    const vec largest =
        max(max(only(is_nonzero(m.a), over_h), only(is_nonzero(m.b), over_complement)), splat(1));
    return (term){.loss = 0 - times(m.a, floored_log(x.staged[0], p)) -
                          times(m.b, floored_log(log1p_from(-x.z, x.staged[1]), p)),
                  .gradient = pull_down / excess_weight - times(min(m.a, splat(1)), over_h),
                  .gradient_factor = excess_weight,
                  .hessian = times(pull_up, over_h / largest) +
                             times(pull_down, over_complement / largest),
                  .hessian_factor = largest};
}

/* With a target of 0 or 1 and no floor in reach, one logarithm is left: that of the probability h
 * of the true outcome. As log1p((1 - h) / h), the loop takes it once per block. */
INLINE term on_probability_of_outcome(element x, const parameters *p UNUSED)
{
    const mask one = equal(x.t, splat(1));
    const vec over_h = 1 / choose(one, x.z, 1 - x.z);
    return (term){.excess = choose(one, 1 - x.z, x.z) * over_h,
                  .gradient = choose(one, -over_h, over_h),
                  .hessian = over_h,
                  .hessian_factor = over_h};
}

typedef struct extremes {
    vec softness, least_h, least_denominator;
} extremes;

INLINE void widen(extremes *x, vec z, vec t)
{
    x->softness += magnitude(mul_add(-t, t, t));
    x->least_h = min(x->least_h, magnitude(z + (t - 1)));
    x->least_denominator = min(x->least_denominator, z * (1 - z));
}

/* If so, z and t are in [0, 1] as well. */
static bool has_plain_outcomes(const formula_tile *e)
{
    const parameters *p = e->parameters;
    if (p->label_smoothing != 0 || has_pos_weight(e) || (e->t[0] != 0 && e->t[0] != 1))
        return false;
    extremes x = {splat(0), splat(1), splat(1)};
    size_t i = 0;
    for (; i + LANES <= e->count; i += LANES)
        widen(&x, load(e->z + i), load(e->t + i));
    if (i < e->count) {
        const size_t n = e->count - i;
        widen(&x, choose(first_lanes(n), load_partial(e->z + i, n), splat(0.5)),
              load_partial(e->t + i, n));
    }
    return !any(is_nonzero(x.softness) | is_nan(x.least_h) |
                less(x.least_h, max(splat(p->least_probability), splat(REAL_MIN))) |
                less(x.least_denominator, splat(p->denominator_floor)));
}

void KERNEL(binary_cross_entropy)(formula_tile *e)
{
    e->in_range = has_plain_outcomes(e);
    if (e->in_range) {
        evaluate(e, on_probability_of_outcome, ADDS_LOG1P | SATURATES | FETCHES);
        return;
    }
    if (wants_loss(e)) {
        stage(e, 0, log_h);
        stage(e, 1, log_complement);
    }
    evaluate(e, on_probability, SATURATES | SCALES_GRADIENT);
}
