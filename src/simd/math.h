/* Logarithms and exponentials: the one header that calls SLEEF. A call spills every vector
 * register, so hot loops keep these apart from the arithmetic around them. */
#ifndef LOSS_SIMD_MATH_H
#define LOSS_SIMD_MATH_H

#include "simd/vec.h"

#ifndef SLEEF /* one lane: libm's functions are three times as fast as SLEEF's scalar ones */
#define SLEEF(name, accuracy) BY_TYPE(name##f, name)
#elif defined(LOSS_INLINE_SLEEF)
#define SLEEF_INLINE INLINE
#include SLEEF_INLINE_HEADER
#else
#include <sleef.h>
#endif

#ifdef LOSS_INLINE_SLEEF
#define SLEEF_IS_INLINED (LANES > 1)
#else
#define SLEEF_IS_INLINED false
#endif

#define LOG2_E 1.4426950408889634074
#define LN_2 0.69314718055994530942

/* Within 1 ULP. */
INLINE vec vexp(vec x) { return SLEEF(exp, u10)(x); }
INLINE vec vlog_precise(vec x) { return SLEEF(log, u10)(x); }

/* A fifth faster, for exponents that are rounded anyway. Within 1 ULP. */
INLINE vec vexp2(vec x) { return SLEEF(exp2, u10)(x); }

/* Within 3.5 ULP, in half the time. */
INLINE vec vlog(vec x) { return SLEEF(log, u35)(x); }

/* The same for a caller's value, which may be subnormal. On AVX-512 SLEEF finds the exponent from a
 * product, which flush-to-zero would turn into 0. */
INLINE vec vlog_of_input(vec x)
{
    const mask subnormal = is_positive(x) & less(x, splat(REAL_MIN)); /* NOLINT(*DeadStores) */
    if (sizeof(vec) < 64 || __builtin_expect(!any(subnormal), 1))
        return vlog(x);
    return vlog(choose(subnormal, x * splat(0x1p64), x)) - only(subnormal, splat(64 * LN_2));
}

/* For x <= 0 or NaN; exactly 1 at 0. */
#ifdef LOSS_INLINE_EXP
#include "simd/inline_exp.h"
#else
INLINE vec exp_nonpositive(vec x) { return vexp(x); }
INLINE vec exp2_nonpositive(vec x) { return vexp2(x); }
#endif

/* log(1 + x) = log u + (x - (u - 1)) / u with u = 1 + x rounded, within 4 ULP. The correction only
 * matters near u = 1, where 2 - u serves for 1 / u. A third of the cost of SLEEF's log1p. */
INLINE vec log1p_from(vec x, vec log_u)
{
    const vec u = 1 + x;
    return log_u + only(less(u, splat(2)), (x - (u - 1)) * (2 - u));
}

INLINE vec vlog1p(vec x) { return log1p_from(x, vlog(1 + x)); }

#endif
