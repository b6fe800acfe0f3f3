/* The kernels for elements that do not interact. Each takes any block of a batch. */
#ifndef LOSS_KERNELS_POINTWISE_TABLE_H
#define LOSS_KERNELS_POINTWISE_TABLE_H

#include "core/kernels.h"
#include "core/roles.h"

typedef struct pointwise_kernels {
    kernel *evaluate; /* sums the weighted terms, and writes the plan's outputs */
    /* The same for runs of the compute type, whatever the plan's arrays. `gradient` may be NULL. */
    outcome (*evaluate_runs)(const plan *p, const void *z, const void *t, void *gradient,
                             size_t count);
    kernel *survey; /* checks the ranges, and sums the product of the weights. If the plan finds
its divisor, the leading array is a weight that must not be negative */
} pointwise_kernels;

#endif
