/* The parts of the elementwise loop that all formulas share. */
#include "kernels/pointwise/formula.h"

INLINE vec logarithm_at(const real *x, const real *factor, real *terms, size_t i, size_t n)
{
    vec y = vlog1p(load(x + i));
    if (factor)
        y = times(load_some(factor + i, n), y);
    if (terms)
        store_some(terms + i, load_some(terms + i, n) + y, n);
    return y;
}

void add_logarithms(formula_tile *e, size_t count, const real *factor)
{
    const real *x = e->staged[0];
    real *terms = e->terms;
    for (size_t i = 0, end; i < count; i = end) {
        end = smaller(count, i + SUM_BLOCK * LANES);
        vec sum = splat(0);
        for (; i + LANES <= end; i += LANES)
            sum += logarithm_at(x, factor, terms, i, LANES);
        if (i < end)
            sum += logarithm_at(x, factor, terms, i, end - i);
        e->sum += sum;
    }
}
