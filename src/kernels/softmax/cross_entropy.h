/* Softmax cross-entropy's arithmetic on a row's statistics. With class weights w, smoothing a, K
 * unmasked classes and s the softmax of the capped and tempered logits u:
 *
 *     q = w ((1 - a) t + a / K),   loss = sum q (logsumexp(u) - u),   gradient (sum q) s - q. */
#ifndef LOSS_KERNELS_SOFTMAX_CROSS_ENTROPY_H
#define LOSS_KERNELS_SOFTMAX_CROSS_ENTROPY_H

#include "kernels/softmax/softmax.h"

/* From sum q, sum q (m - z) and log S. */
INLINE vec cross_entropy_of(const plan *p, vec mass, vec distance, vec log_sum)
{
    return mul_add(distance, splat(p->parameters.inverse_temperature), times(mass, log_sum));
}

typedef struct coefficients {
    vec mass;   /* sum q */
    vec pull;   /* the z-loss adds pull s to the gradient */
    vec spread; /* a / K */
    vec rest;
    vec scale; /* all that multiplies the gradient; 0 for a row that does not count */
    vec scale_over_sum;
} coefficients;

INLINE vec gradient_at(const coefficients *c, vec e, vec q)
{
    return only(is_nonzero(c->scale),
                gradient_times_sum(e, c->rest, q, (c->mass - q) + c->pull) * c->scale_over_sum);
}

/* What multiplies e where q is 0, if there is no pull. */
INLINE vec factor_off_target(const coefficients *c)
{
    return only(is_nonzero(c->scale), c->mass * c->scale_over_sum);
}

/* For a plan of a few short rows with labels and no options, which take less time than setting up a
 * sheet. Returns false, having done nothing, for any other. */
#define try_few_rows VARIANT(try_few_rows)
bool try_few_rows(const plan *p, outcome *result);

#endif
