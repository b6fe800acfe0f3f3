/* Binary cross-entropy, -a log h - b log(1 - h), on probabilities and on logits. */
#include "core/routes.h"
#include "kernels/pointwise/floors.h"
#include "kernels/pointwise/sigmoid.h"

#define INNER_VARIANCE 0x1p-30 /* of z (1 - z), above which no derivative nears overflow */
#define MODERATE_WEIGHT 0x1p20 /* a pos_weight that then brings none near it either */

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
    return (masses){times_target(smooth(x.t, p), x.parameter), smooth(1 - x.t, p)};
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
    return (term){.loss = times_target(against, magnitude(x.z)),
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
                  .gradient = only(is_nonzero(m.a + m.b), m.b * s.h - m.a * s.complement),
                  .hessian = times(m.a + m.b, s.slope)};
}

/* With a target of 0 or 1, a single pos_weight is the factor of the logarithms of 1s. They become
 * the second excess, so that the kernel applies it to their sum. */
INLINE term by_outcome(term y, element x, const parameters *p)
{
    const mask one = equal(x.t, splat(1));
    const vec weight = choose(one, splat(p->parameter), splat(1));
    return (term){.loss = weight * y.loss,
                  .gradient = weight * y.gradient,
                  .excess = choose(one, splat(0), y.excess),
                  .second_excess = only(one, y.excess)};
}

INLINE bool may_weigh_by_outcome(const formula_tile *e)
{
    const parameters *p = e->parameters;
    return LANES > 1 && !e->parameter && !e->terms && !e->hessian && p->label_smoothing == 0 &&
           p->parameter > 1 / MODERATE_WEIGHT && p->parameter < MODERATE_WEIGHT &&
           route_is_wanted(ROUTE_WEIGHED_OUTCOME, true);
}

static void add_logarithms_of_ones(formula_tile *e)
{
    if (e->wants_sum)
        e->sum +=
            splat(e->parameters->parameter) * add_logarithms(e, e->staged[1], e->count, e->weight);
    route_was_taken(ROUTE_WEIGHED_OUTCOME);
}

INLINE vec softness_of(vec t) { return magnitude(mul_add(-t, t, t)); }

static bool has_hard_targets(const formula_tile *e)
{
    vec softness[2] = {0};
    size_t i = 0;
    for (; i + 2 * LANES <= e->count; i += 2 * LANES)
        FOR_BUNDLE (k, 2)
            softness[k] += softness_of(load(e->t + i + k * LANES));
    for (; i < e->count; i += LANES)
        softness[0] += softness_of(load_some(e->t + i, smaller(LANES, e->count - i)));
    return !any(is_nonzero(softness[0] + softness[1]));
}

INLINE term logistic_by_outcome(element x, const parameters *p)
{
    const mask one = equal(x.t, splat(1));
    const vec against = choose(one, -x.z, x.z);
    const vec miss = choose(is_positive(against), splat(1), x.staged[0]) / (1 + x.staged[0]);
    const term y = {.loss = max(against, splat(0)),
                    .excess = x.staged[0],
                    .gradient = choose(one, -miss, miss)};
    return by_outcome(y, x, p);
}

void KERNEL(binary_cross_entropy_with_logits)(formula_tile *e)
{
    stage_odds(e);
    e->in_range = has_pos_weight(e) && may_weigh_by_outcome(e) && has_hard_targets(e);
    if (!has_pos_weight(e)) {
        evaluate(e, logistic, ADDS_LOG1P);
    } else if (e->in_range) {
        evaluate(e, logistic_by_outcome, ADDS_LOG1P | HAS_SECOND_EXCESS | LONG);
        add_logarithms_of_ones(e);
    } else {
        evaluate(e, weighted_logistic, SCALES_LOG1P | LONG);
    }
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
    const vec large_weight = max(m.a, splat(1)); /* pos_weight / h alone may overflow */
    const vec largest =
        max(max(only(is_nonzero(m.a), over_h), only(is_nonzero(m.b), over_complement)), splat(1));
    return (term){.loss = 0 - times(m.a, floored_log(x.staged[0], p)) -
                          times(m.b, floored_log(log1p_from(-x.z, x.staged[1]), p)),
                  .gradient = pull_down / large_weight - times(min(m.a, splat(1)), over_h),
                  .gradient_factor = large_weight,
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

INLINE term on_probability_by_outcome(element x, const parameters *p)
{
    return by_outcome(on_probability_of_outcome(x, p), x, p);
}

/* With a target of 0 or 1, pos_weight is a sample weight. */
INLINE vec outcome_weight(element x, const parameters *p)
{
    return choose(equal(x.t, splat(1)), splat(p->parameter), splat(1));
}

/* With a target of 0 or 1 and smoothing s, the loss is -(1 - s) log h - (s/2) log(z (1 - z)). Both
 * factors are the same throughout, so the kernel applies them to the sums. */
INLINE term on_smoothed_outcome(element x, const parameters *p)
{
    const mask one = equal(x.t, splat(1));
    const vec miss = choose(one, 1 - x.z, x.z);
    const vec inverse = 1 / (x.z * (1 - x.z));
    const vec spread = splat(p->label_smoothing / 2);
    return (term){.excess = miss * miss * inverse,
                  .second_excess = inverse - 1,
                  .gradient = choose(one, spread - miss, miss - spread) * inverse};
}

INLINE vec rarer_of(vec h) { return min(h, 1 - h); }

INLINE vec odds_of_probability(element x, const parameters *p UNUSED)
{
    return rarer_of(x.z) / max(x.z, 1 - x.z);
}

INLINE vec log_odds(element x, const parameters *p UNUSED) { return vlog(x.staged[0]); }

/* Away from 0 and 1, a soft target also needs just one: that of the odds, which give the loss as
 * they do on logits. */
INLINE term on_inner_probability(element x, const parameters *p)
{
    const mask likely = less(splat(0.5), x.z);
    const vec against = smooth(choose(likely, 1 - x.t, x.t), p);
    const vec along = smooth(choose(likely, x.t, 1 - x.t), p);
    const vec rarer = rarer_of(x.z);
    const vec inverse = 1 / mul_add(-rarer, rarer, rarer);
    const vec over_rarer = (1 - rarer) * inverse;
    const vec over_likelier = 1 + x.staged[0];
    return (term){.loss = against * -x.staged[1],
                  .excess = x.staged[0],
                  .gradient = choose(likely, against - rarer, rarer - against) * inverse,
                  .hessian =
                      against * over_rarer * over_rarer + along * over_likelier * over_likelier,
                  .hessian_factor = splat(1)};
}

/* Over a tile. A NaN is either passed over or kept, and so hides no other value. */
typedef struct extremes {
    vec softness;       /* the sum of |t (1 - t)| */
    vec least_h;        /* of the true outcome, if t is 0 or 1 */
    vec least_variance; /* z (1 - z) */
} extremes;

INLINE void widen(extremes *x, vec z, vec t)
{
    x->softness += softness_of(t);
    x->least_h = min(x->least_h, magnitude(z + (t - 1)));
    x->least_variance = min(x->least_variance, z * (1 - z));
}

static extremes extremes_of(const formula_tile *e)
{
    extremes x = {splat(0), splat(1), splat(1)};
    size_t i = 0;
    for (; i + LANES <= e->count; i += LANES)
        widen(&x, load(e->z + i), load(e->t + i));
    if (i < e->count) {
        const size_t n = e->count - i;
        widen(&x, choose(first_lanes(n), load_partial(e->z + i, n), splat(0.5)),
              load_partial(e->t + i, n));
    }
    return x;
}

void KERNEL(binary_cross_entropy)(formula_tile *e)
{
    const parameters *p = e->parameters;
    const real *weight = e->weight;
    const bool weighs_outcomes = has_pos_weight(e);
    const bool smooths = p->label_smoothing != 0;
    const extremes x = weighs_outcomes && (weight || e->parameter || smooths)
                           ? (extremes){.least_variance = splat(NAN)}
                           : extremes_of(e);
    const vec least = max(splat(p->least_probability), splat(REAL_MIN));
    const bool unfloored =
        !any(is_nan(x.least_variance) | less(x.least_variance, splat(p->denominator_floor)));
    const bool inner = unfloored && !any(less(x.least_variance, max(least, splat(INNER_VARIANCE))));
    e->in_range = unfloored && !any(is_nonzero(x.softness) | less(x.least_h, least));
    if (e->in_range && inner && weighs_outcomes && may_weigh_by_outcome(e)) {
        evaluate(e, on_probability_by_outcome,
                 ONLY_LOG1P | HAS_SECOND_EXCESS | SATURATES | FETCHES | LONG);
        add_logarithms_of_ones(e);
    } else if (e->in_range && !smooths) {
        if (weighs_outcomes) {
            stage(e, 2, outcome_weight);
            e->weight = e->staged[2];
        }
        evaluate(e, on_probability_of_outcome, ONLY_LOG1P | SATURATES | FETCHES);
        e->weight = weight;
    } else if (e->in_range && inner && !e->terms && !e->hessian &&
               route_is_wanted(ROUTE_SMOOTHED_OUTCOME, true)) {
        evaluate(e, on_smoothed_outcome,
                 ONLY_LOG1P | HAS_SECOND_EXCESS | SATURATES | FETCHES | LONG);
        if (e->wants_sum)
            e->sum =
                splat(1 - p->label_smoothing) * e->sum +
                splat(p->label_smoothing / 2) * add_logarithms(e, e->staged[1], e->count, weight);
        route_was_taken(ROUTE_SMOOTHED_OUTCOME);
    } else if (inner && !weighs_outcomes && takes_route(ROUTE_SOFT_TARGETS, true)) {
        stage(e, 0, odds_of_probability);
        if (wants_loss(e))
            stage(e, 1, log_odds);
        evaluate(e, on_inner_probability, ADDS_LOG1P | SATURATES | LONG);
    } else {
        if (wants_loss(e)) {
            stage(e, 0, log_h);
            stage(e, 1, log_complement);
        }
        evaluate(e, on_probability, SATURATES | SCALES_GRADIENT | VERY_LONG);
    }
}
