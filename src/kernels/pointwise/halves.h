/* Squared error on runs of a 16-bit type. It has so little arithmetic that passes to convert its
 * tiles would take most of the time, so it converts in registers. */
#ifndef LOSS_KERNELS_HALVES_H
#define LOSS_KERNELS_HALVES_H

#include "core/roles.h"
#include "simd/sum.h"

/* Takes rows off the front of `b`, writes their gradient and adds their terms to `total`. It leaves
 * the last few, or all if the job is another or the sum is not finite. */
#define take_squared_halves VARIANT(take_squared_halves)
void take_squared_halves(const plan *p, block *b, term_sum *total);

#endif
