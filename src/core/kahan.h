/* Kahan's summation of doubles. simd/sum.h has that of vectors. */
#ifndef LOSS_KAHAN_H
#define LOSS_KAHAN_H

#include <math.h>

/* An infinite sum has no compensation, and must not turn into NaN. */
static inline void add_compensated(double *sum, double *compensation, double x)
{
    const double corrected = x - *compensation;
    const double total = *sum + corrected;
    *compensation = isfinite(total) ? (total - *sum) - corrected : 0;
    *sum = total;
}

#endif
