/* These tests are compiled for each instruction set and type, as the kernels are. */
#ifndef TESTS_LANES_H
#define TESTS_LANES_H

#include "harness/test.h"
#include "reference/memory.h"
#include "simd/vec.h"

#define TYPE_NAME BY_TYPE("float", "double")
#define EPSILON BY_TYPE(FLT_EPSILON, DBL_EPSILON)

static inline lane at(vec x, size_t i)
{
    real values[LANES];
    store(values, x);
    return values[i];
}

static inline void require_same(double found, double wanted, const char *what)
{
    const bool same =
        isnan(wanted) ? isnan(found) : found == wanted && !signbit(found) == !signbit(wanted);
    REQUIRE(same, "%s is %a, not %a, in %s", what, found, wanted, TYPE_NAME);
}

#define REQUIRE_SAME(found, wanted) require_same((double)(found), (double)(wanted), #found)

#endif
