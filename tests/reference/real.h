/* MPFR numbers as plain values, which also record how accurate the library has to be.
 *
 * The accuracy contract allows an error of (8 size + slack) epsilon. The size is the number's
 * magnitude or, for a difference, that of what was subtracted. The slack is what rounded exponents
 * and long sums add. Both follow from the way a formula is written. */
#ifndef TESTS_REAL_H
#define TESTS_REAL_H

#include <mpfr.h>
#include <stdbool.h>
#include <stddef.h>

#define REAL_BITS 127 /* the most for which MPFR has its fast two-word code */

typedef struct real {
    mpfr_t head;
    mp_limb_t limbs[(REAL_BITS + GMP_NUMB_BITS - 1) / GMP_NUMB_BITS];
    long double size, slack;
} real;

real number(double x);
/* The same, but with an infinity as a number so large that a formula gives its limit. */
real approach(double x);
double to_double(real x);
long double magnitude(real x);
bool is_zero(real x);
bool is_less(real a, real b);

real neg(real x);
real add(real a, real b);
real sub(real a, real b);
real mul(real a, real b);
real quotient(real a, real b);
/* A product that is 0 if the coefficient is, whatever x holds. */
real times(real coefficient, real x);
/* x as if it were an input: how it was computed earns it no allowance. */
real exact(real x);

/* An MPFR function of x, with x's slack in proportion. */
typedef int (*real_function)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
real apply(real_function f, real x);

/* A sum is allowed one more epsilon for each addition, up to 16. Start from series_new(). */
typedef struct series {
    real sum;
    size_t terms;
} series;

series series_new(void);
void series_add(series *s, real term, size_t copies);
real series_sum(const series *s);

#endif
