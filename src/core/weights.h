/* Weights of any scale. A mean does not depend on it, so weights whose sum or products would leave
 * the arithmetic's range are read times a power of two. */
#ifndef LOSS_WEIGHTS_H
#define LOSS_WEIGHTS_H

#include "core/kernels.h"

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

/* The same for the largest finite one of rows x classes weights. */
int loss_find_shift(const plan *p, const view *weights, size_t rows, size_t classes);

#endif
