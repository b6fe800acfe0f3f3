/* The parts of the elementwise loop that all formulas share. */
#include "kernels/formula.h"

formula_kernel *prepare_formula(const plan *p, elements *e)
{
    static formula_kernel *const table[] = {
        [SIGMOID_FORWARD] = KERNEL(sigmoid),
        [SIGMOID_BACKWARD] = KERNEL(sigmoid_backward),
#define FORMULA(name, function, activation, ...) \
    [FORMULA_INDEX(LOSS_##function, LOSS_##activation)] = KERNEL(name),
#include "formulas.def"
#undef FORMULA
    };
    e->odds_staged = false;
    e->parameter = e->weight = e->direction = NULL;
    e->terms = e->gradient = e->hessian = NULL;
    e->sum = NULL;
    e->parameters = &p->parameters;
    e->reciprocal = plan_reciprocal(p);
    e->gradient_scale = p->gradient_scale;
    return table[p->formula];
}

/* (1 + a)(1 + b) - 1, which stays accurate however small a and b are. */
INLINE vec compound(vec a, vec b) { return a + mul_add(a, b, b); }

/* The sum of log1p(x) is log1p of the compounded x. Two chains of at most SUM_BLOCK factors bound
 * both the rounding error and the latency. */
INLINE vec compound_block(const real *x, size_t n)
{
    vec even = splat(0);
    vec odd = splat(0);
    size_t i = 0;
    for (; i + LANES < n; i += 2 * LANES) {
        even = compound(even, load(x + i));
        odd = compound(odd, load(x + i + LANES));
    }
    if (i < n)
        even = compound(even, load(x + i));
    return compound(even, odd);
}

INLINE vec logarithm_at(const real *x, const real *factor, real *terms, size_t i, size_t n)
{
    vec y = vlog1p(load(x + i));
    if (factor)
        y = times(load_some(factor + i, n), y);
    if (terms)
        store_some(terms + i, load_some(terms + i, n) + y, n);
    return y;
}

void add_logarithms(elements *e, const real *factor)
{
    const real *x = e->staged[0];
    real *terms = e->terms;
    const size_t most = (factor || terms ? 1 : 2) * SUM_BLOCK * LANES;
    for (size_t i = 0, end; i < e->count; i = end) {
        end = least(e->count, i + most);
        if (!factor && !terms) {
            const vec product = compound_block(x + i, end - i);
            if (!any(is_not_finite(product))) {
                add_block(e->sum, vlog1p(product));
                continue;
            }
        }
        vec sum = splat(0);
        for (; i + LANES <= end; i += LANES)
            sum += logarithm_at(x, factor, terms, i, LANES);
        if (i < end)
            sum += logarithm_at(x, factor, terms, i, end - i);
        if (e->sum)
            add_block(e->sum, sum);
    }
}
