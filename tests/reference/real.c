#include "reference/real.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* A copied number still points to the limbs of its original. */
static mpfr_ptr view(real *x)
{
    mpfr_custom_move(x->head, x->limbs);
    return x->head;
}

static mpfr_ptr fresh(real *x)
{
    mpfr_custom_init_set(x->head, MPFR_ZERO_KIND, 0, REAL_BITS, x->limbs);
    x->size = x->slack = 0;
    return x->head;
}

static long double product(long double a, long double b) { return a == 0 || b == 0 ? 0 : a * b; }

real number(double x)
{
    real y;
    mpfr_set_d(fresh(&y), x, MPFR_RNDN);
    y.size = fabs(x);
    return y;
}

real approach(double x)
{
    real y;
    if (!isinf(x))
        return number(x);
    mpfr_set_si_2exp(fresh(&y), x < 0 ? -1 : 1, 5000, MPFR_RNDN);
    return exact(y);
}

double to_double(real x) { return mpfr_get_d(view(&x), MPFR_RNDN); }

long double magnitude(real x)
{
    const double rounded = fabs(to_double(x));
    if (is_zero(x) || (rounded > DBL_MIN && rounded <= DBL_MAX))
        return rounded;
    long exponent = 0;
    const double fraction = mpfr_get_d_2exp(&exponent, view(&x), MPFR_RNDN);
    return ldexpl(fabs(fraction), (int)exponent);
}

bool is_zero(real x) { return mpfr_zero_p(x.head); }
bool is_less(real a, real b) { return mpfr_less_p(view(&a), view(&b)); }

real neg(real x)
{
    mpfr_neg(view(&x), x.head, MPFR_RNDN);
    return x;
}

real add(real a, real b)
{
    real y;
    mpfr_add(fresh(&y), view(&a), view(&b), MPFR_RNDN);
    y.size = a.size + b.size;
    y.slack = a.slack + b.slack;
    return y;
}

real sub(real a, real b) { return add(a, neg(b)); }

real mul(real a, real b)
{
    real y;
    mpfr_mul(fresh(&y), view(&a), view(&b), MPFR_RNDN);
    y.size = product(a.size, b.size);
    y.slack = product(a.size, b.slack) + product(a.slack, b.size);
    return y;
}

real quotient(real a, real b)
{
    const long double square = magnitude(b) * magnitude(b);
    real inverse;
    mpfr_ui_div(fresh(&inverse), 1, view(&b), MPFR_RNDN);
    inverse.size = b.size / square;
    inverse.slack = b.slack / square;
    return mul(a, inverse);
}

real times(real coefficient, real x)
{
    const bool masks = is_zero(coefficient) && !mpfr_number_p(x.head);
    return masks ? number(0) : mul(coefficient, x);
}

real exact(real x)
{
    x.size = magnitude(x);
    x.slack = 0;
    return x;
}

/* The tests meet the same arguments again and again, and MPFR's functions are slow. */
static real remembered(real_function f, real x)
{
    enum { PLACE_BITS = 12 };
    static struct result {
        real_function f;
        real x, y;
    } results[1 << PLACE_BITS];
    const double key = to_double(x);
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    struct result *r = &results[(bits ^ (uintptr_t)f) * 0x9e3779b97f4a7c15 >> (64 - PLACE_BITS)];
    if (r->f != f || is_zero(x) || !mpfr_equal_p(view(&r->x), view(&x))) { /* 0 has a sign */
        *r = (struct result){f, x};
        f(fresh(&r->y), view(&x), MPFR_RNDN);
        r->y.size = magnitude(r->y);
    }
    return r->y;
}

real apply(real_function f, real x)
{
    real y = remembered(f, x);
    y.slack = x.slack > 0 ? product(y.size, x.slack / x.size) : 0;
    return y;
}

series series_new(void) { return (series){number(0), 0}; }

void series_add(series *s, real term, size_t copies)
{
    if (is_zero(term) && term.size == 0)
        return;
    s->sum = add(s->sum, copies == 1 ? term : times(number((double)copies), term));
    s->terms += copies;
}

real series_sum(const series *s)
{
    real sum = s->sum;
    if (s->terms > 1)
        sum.slack += sum.size * fmin(16, (double)s->terms - 1);
    return sum;
}
