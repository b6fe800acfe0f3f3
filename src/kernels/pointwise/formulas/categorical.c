/* One class's share of a loss that sums over a row. Any smoothing is in t already. */
#include "kernels/io/check.h"
#include "kernels/pointwise/floors.h"
#include "kernels/pointwise/sigmoid.h"

/* One-hot targets leave most vectors with no logarithm to take. */
INLINE vec log_of_h(element x, const parameters *p)
{
    return any(is_nonzero(x.t)) ? floored_log(vlog_of_input(x.z), p) : splat(0);
}

INLINE vec log_of_normal_h(element x, const parameters *p)
{
    return any(is_nonzero(x.t)) ? floored_log(vlog(x.z), p) : splat(0);
}

INLINE term class_on_probability(element x, const parameters *p)
{
    const vec over_h = floored_inverse(x.z, p->denominator_floor);
    return (term){.loss = times(x.t, -x.staged[0]),
                  .gradient = times(x.t, -over_h),
                  .hessian = times(x.t, over_h),
                  .hessian_factor = over_h};
}

void KERNEL(categorical_cross_entropy)(formula_tile *e)
{
    e->in_range = is_normal_up_to(e->z, e->count, 1);
    if (wants_loss(e) && e->in_range)
        stage(e, 0, log_of_normal_h);
    else if (wants_loss(e))
        stage(e, 0, log_of_h);
    evaluate(e, class_on_probability, SATURATES | LONG);
}

INLINE term on_logit(element x, const parameters *p UNUSED)
{
    const probability s = sigmoid(x);
    return (term){.loss = linear_entropy(x.z, x.t, splat(0)),
                  .excess = x.staged[0],
                  .log_factor = x.t,
                  .gradient = times(x.t, -s.complement),
                  .hessian = times(x.t, s.slope)};
}

void KERNEL(sigmoid_categorical_cross_entropy)(formula_tile *e)
{
    stage_odds(e);
    evaluate(e, on_logit, SCALES_LOG1P | LONG);
}

INLINE term nll(element x, const parameters *p UNUSED)
{
    return (term){.loss = times(x.t, -x.z), .gradient = 0 - x.t};
}

void KERNEL(nll)(formula_tile *e) { evaluate(e, nll, ARITHMETIC); }

INLINE vec log_t(element x, const parameters *p UNUSED) { return vlog_of_input(x.t); }
INLINE vec log_of_normal_t(element x, const parameters *p UNUSED) { return vlog(x.t); }
INLINE vec exp_t(element x, const parameters *p UNUSED) { return vexp(x.t); }

INLINE term divergence(element x, const parameters *p)
{
    const vec t = p->log_target ? x.staged[0] : x.t;
    const vec log_of_t = p->log_target ? x.t : x.staged[0];
    return (term){.loss = times(t, log_of_t - x.z), .gradient = 0 - t};
}

void KERNEL(kl_divergence)(formula_tile *e)
{
    e->in_range = e->parameters->log_target || is_normal_up_to(e->t, e->count, INFINITY);
    if (e->parameters->log_target)
        stage(e, 0, exp_t);
    else if (wants_loss(e) && e->in_range)
        stage(e, 0, log_of_normal_t);
    else if (wants_loss(e))
        stage(e, 0, log_t);
    evaluate(e, divergence, ARITHMETIC);
}
