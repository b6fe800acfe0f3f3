/* A mean's divisor, from weights of any scale. A mean does not depend on that, so weights whose sum
 * or products would leave the arithmetic's range are read times a power of two. */
#ifndef LOSS_WEIGHTS_H
#define LOSS_WEIGHTS_H

#include "core/kernels.h"
#include "core/status.h"

/* Whether a typical weight, or a divisor, leaves the arithmetic enough of its range. */
static inline bool is_moderate(const plan *p, double weight)
{
    const double limit = p->kernels->type == LOSS_FLOAT32 ? 0x1p32 : 0x1p256;
    return fabs(weight) <= limit && fabs(weight) * limit >= 1;
}

static inline double larger_finite(double largest, double size)
{
    return size > largest && size <= DBL_MAX ? size : largest;
}

/* The shift that brings the largest weight near 1; 0 if it is moderate. */
static inline int shift_for(const plan *p, double largest)
{
    return largest == 0 || is_moderate(p, largest) ? 0 : -ilogb(largest);
}

/* The same for the largest finite one of a role's weights, which are per row or per element. */
int loss_find_shift(const plan *p, int weights);

/* A sum keeps large weights, which its derivatives need in full. */
static inline bool may_shift(const plan *p, int shift)
{
    return p->reduction.kind <= LOSS_BATCH_MEAN ? shift != 0 : shift > 0;
}

/* Shifts a role's weights, and with them the divisor and the terms. */
void loss_apply_shift(plan *p, int weights, int terms, int shift);

/* Whether a mean's divisor counts rows, and not elements. */
static inline bool counts_rows(const plan *p)
{
    return has_row_terms(p) || p->reduction.kind == LOSS_BATCH_MEAN;
}

/* The total weight and the divisor of a batch that has no weights. */
static inline void count_terms(plan *p)
{
    reduction *r = &p->reduction;
    r->total_weight = (double)(int64_t)(p->batch.rows * (counts_rows(p) ? 1 : p->batch.classes));
    r->divisor = r->finds_divisor ? r->total_weight : r->divisor;
}

/* An extreme divisor that is given hints at extreme weights, which their total then shows. */
static inline bool needs_total_weight(const plan *p)
{
    const reduction *r = &p->reduction;
    return r->finds_divisor || r->wants_total_weight || !is_moderate(p, r->divisor);
}

static inline bool weighs_moderately(const plan *p)
{
    return is_moderate(p, p->reduction.total_weight / (double)p->batch.rows);
}

/* Sums rows x classes weights, times `factors` unless that is NULL. A negative weight is bad data
 * if the plan finds its divisor. */
outcome loss_sum_weights(const plan *p, const view *weights, const view *factors, size_t rows,
                         size_t classes);

/* Refuses a gradient_scale and a divisor whose quotient the arithmetic cannot hold. */
loss_status loss_check_scale(const plan *p);

/* The survey of a job whose only weights are sample weights: it checks them, and sets the total
 * weight, the divisor and the shift. `weights` and `terms` are the job's roles for those arrays. */
loss_status loss_weigh_terms(plan *p, int weights, int terms);

#endif
