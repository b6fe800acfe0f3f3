/* The logarithms that formulas leave to their loop. If they are only summed, and their factors take
 * few values, as a mask or a pos_weight gives, the excesses of each value are compounded, and share
 * a logarithm. */
#include "kernels/pointwise/formula.h"

#include "core/routes.h"

/* Products that are formed side by side, each of at most SUM_BLOCK vectors. */
#define CHAINS ((size_t)4)
#define CHAIN_STEP (CHAINS * LANES)

/* Adds the values among n factors to the set, unless they are too many. */
static bool learn_factors(factor_set *set, const real *factor, size_t n)
{
    for (size_t i = 0; i < n && set->count <= FEW_FACTORS;) {
        const vec f = load(factor + i);
        mask unknown = is_nonzero(f);
        for (size_t j = 0; j < set->count; j++)
            unknown &= not_equal(f, splat(set->value[j]));
        if (!any(unknown))
            i += LANES;
        else if (set->count++ < FEW_FACTORS)
            set->value[set->count - 1] = reduce_max(choose(unknown, f, splat(-INFINITY)));
    }
    return set->count <= FEW_FACTORS;
}

/* With one logarithm, or one for each chain if their product overflows. */
static vec log_of_chains(vec a, vec b, vec c, vec d)
{
    const vec all = compound(compound(a, b), compound(c, d));
    const bool overflows = any(is_not_finite(all));
    const vec product[CHAINS] = {overflows ? a : all, b, c, d};
    vec sum = splat(0);
    for (size_t k = 0; k < (overflows ? CHAINS : 1); k++)
        sum += vlog1p(product[k]);
    return sum;
}

/* The sum for factors among the first `values` of `value`, and 0. False if there is another. */
INLINE bool sum_by_factor(const real *x, size_t n, const real *factor, const lane *value,
                          size_t values, vec *sum)
{
    vec chain[FEW_FACTORS][CHAINS];
    FOR_BUNDLE (k, CHAINS)
        chain[0][k] = chain[1][k] = splat(0);
    mask unknown = is_nonzero(splat(0));
    for (size_t i = 0; i < n; i += CHAIN_STEP) {
        FOR_BUNDLE (k, CHAINS) {
            const vec excess = in_register(load(x + i + k * LANES));
            const vec f = factor ? in_register(load(factor + i + k * LANES)) : splat(1);
            vec known = splat(0);
            FOR_BUNDLE (j, values) {
                const mask has_value = equal(f, splat(value[j]));
                const vec growth = mul_add(chain[j][k], excess, excess); /* as in compound */
                chain[j][k] += factor ? only(has_value, growth) : growth;
                known = j == 0 ? only(has_value, f) : choose(has_value, f, known);
            }
            if (factor)
                unknown |= not_equal(known, f);
        }
    }
    if (any(unknown))
        return false;
    *sum = splat(0);
    FOR_BUNDLE (j, values)
        *sum += value[j] * log_of_chains(chain[j][0], chain[j][1], chain[j][2], chain[j][3]);
    return true;
}

/* For whole steps of the chains. False if the factors are too many, or the sum is not finite. */
static bool sum_compounded(factor_set *set, const real *x, size_t n, const real *factor, vec *sum)
{
    if (!factor)
        sum_by_factor(x, n, NULL, (lane[]){1}, 1, sum);
    else
        while (!(set->count == 1   ? sum_by_factor(x, n, factor, set->value, 1, sum)
                 : set->count == 2 ? sum_by_factor(x, n, factor, set->value, 2, sum)
                                   : false))
            if (!learn_factors(set, factor, n) || set->count == 0)
                return false;
    return !any(is_not_finite(*sum)) && route_was_taken(ROUTE_COMPOUNDED);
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

vec add_logarithms(formula_tile *e, const real *x, size_t count, const real *factor)
{
    real *terms = e->terms;
    vec total = splat(0);
    size_t i = 0;
    while (!terms && count - i >= SUM_BLOCK * LANES && route_is_wanted(ROUTE_COMPOUNDED, true)) {
        const size_t n = smaller((count - i) / CHAIN_STEP, SUM_BLOCK) * CHAIN_STEP;
        vec sum;
        if (!sum_compounded(&e->factors, x + i, n, factor ? factor + i : NULL, &sum))
            break;
        total += sum;
        i += n;
    }
    for (size_t end; i < count; i = end) {
        end = smaller(count, i + SUM_BLOCK * LANES);
        vec sum = splat(0);
        for (; i + LANES <= end; i += LANES)
            sum += logarithm_at(x, factor, terms, i, LANES);
        if (i < end)
            sum += logarithm_at(x, factor, terms, i, end - i);
        total += sum;
    }
    return total;
}
