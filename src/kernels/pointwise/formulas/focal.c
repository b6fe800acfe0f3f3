/* Sigmoid focal loss: the cross-entropy times m^gamma, where m is the probability of a miss. */
#include "kernels/pointwise/sigmoid.h"

INLINE vec miss(probability s, vec t) { return s.h * (1 - t) + s.complement * t; }

INLINE vec log1p_odds(element x, const parameters *p UNUSED) { return vlog1p(x.staged[0]); }

/* For a target of 0 or 1, -log m is the cross-entropy of the opposite target. */
INLINE vec modulation(element x, const parameters *p)
{
    vec log_miss = -(linear_entropy(x.z, 1 - x.t, x.t) + x.staged[1]);
    const mask soft = not_equal(x.t * x.t, x.t);
    if (any(soft))
        log_miss = choose(soft, vlog_precise(miss(sigmoid(x), x.t)), log_miss);
    return vexp2(times(splat(p->gamma * LOG2_E), log_miss));
}

/* With u = m' / m = (1 - 2 t) h (1 - h) / m, the modulation's derivatives are gamma u and
 * gamma u ((gamma - 1) u + 1 - 2 h) times itself, so no negative power of m appears. The ratio in u
 * may be nearly subnormal, and is multiplied in last. */
INLINE term focal(element x, const parameters *p)
{
    const probability s = sigmoid(x);
    const vec m = miss(s, x.t);
    const vec ratio = s.slope / max(m, splat(REAL_MIN));
    const vec entropy = linear_entropy(x.z, x.t, 1 - x.t) + x.staged[1];
    const vec residual = s.h * (1 - x.t) - s.complement * x.t;

    vec factor = p->gamma == 2 ? m * m : x.staged[2];
    if (p->alpha >= 0)
        factor = times(splat(p->alpha) * x.t + splat(1 - p->alpha) * (1 - x.t), factor);
    const vec sign = 1 - 2 * x.t;
    const vec pull = splat(p->gamma) * sign;
    const vec bend = splat(p->gamma - 1) * sign * ratio + (s.complement - s.h);
    return (term){.loss = times(factor, entropy),
                  .gradient = times(factor, times(ratio, pull * entropy) + residual),
                  .hessian =
                      times(factor, times(ratio, pull * (bend * entropy + 2 * residual) + m))};
}

void KERNEL(sigmoid_focal)(formula_tile *e)
{
    stage_odds(e);
    stage(e, 1, log1p_odds);
    if (e->parameters->gamma != 2)
        stage(e, 2, modulation);
    evaluate(e, focal, LONG);
}
