/* The Kullback-Leibler divergence. */
#include "reference/formulas.h"

static term divergence(const problem *p, const element *e)
{
    const bool logarithm = p->options.flags & LOSS_LOG_TARGET;
    const real t = logarithm ? exponential(p, number(e->t)) : number(e->t);
    const real log_t = logarithm ? number(e->t) : apply(mpfr_log, t);
    return make(times(t, sub(log_t, number(e->z))), neg(t), number(0));
}

static term from_logits(probability s, probability teacher)
{
    term t = entropy_term((coefficients){teacher.h, number(0)}, s);
    t.loss = add(t.loss, times(teacher.h, teacher.log_h));
    t.by_teacher_log = t.loss;
    return t;
}

REFERENCE(kl_divergence, divergence(p, e));
REFERENCE(kl_divergence_with_logits, from_logits(c->s, c->teacher));
