/* Range checks on a tile. */
#ifndef LOSS_KERNELS_CHECK_H
#define LOSS_KERNELS_CHECK_H

#include "core/plan.h"
#include "simd/vec.h"

#define is_normal_up_to VARIANT(is_normal_up_to)
#define is_out_of_range VARIANT(is_out_of_range)

/* Whether a quick look shows that all of n values are normal numbers, and at most `high`. */
bool is_normal_up_to(const real *x, size_t n, double high);

INLINE mask is_outside(vec x, range r)
{
    const vec size = magnitude(x);
    return r == RANGE_SIGN       ? is_positive(size) & not_equal(size, splat(1))
           : r == RANGE_POSITIVE ? less_equal(x, splat(0))
           : r == RANGE_NONNEGATIVE
               ? less(x, splat(0))
               : less(x, splat(0)) | less(splat(r == RANGE_UNIT ? 1 : REAL_MAX), x);
}

/* Whether a value is out of range, other than where `weight`, if given, is 0. */
bool is_out_of_range(const real *x, const real *weight, size_t n, range r);

/* The product of two weights, either of which masks the other. */
INLINE vec both_weights(vec a, vec b) { return only(is_nonzero(a) & is_nonzero(b), a * b); }

#endif
