/* Sums whose error does not grow with their length. */
#include "lanes.h"
#include "simd/sum.h"

static void require_close(double sum, long double exact)
{
    REQUIRE(fabsl(sum - exact) <= 4 * EPSILON * exact, "the sum is %.17g, not %.17Lg, in %s", sum,
            exact, TYPE_NAME);
}

/* Plain addition would lose every one of the small terms. */
TEST(small_terms_survive_a_large_one)
{
    const size_t count = quick() ? 4099 : 1000003;
    const lane small = EPSILON / 256 * 1.1;
    accumulator a = {0};
    add(&a, splat(1), 0);
    for (size_t i = 1; i < count; i++)
        add(&a, splat(small), i);
    const long double exact = 1 + (long double)small * (long double)(count - 1);
    require_close(at(lane_totals(&a), LANES - 1), exact);
    const size_t lanes = LANES;
    require_close(grand_total(&a), exact * (long double)lanes);
}

TEST(each_term_counts_once)
{
    for (size_t n = 0; n < 2 * SUM_BLOCK * LANES + 3 * LANES; n += quick() ? 7 : 1) {
        real *terms = allocate_guarded(n * sizeof(lane));
        for (size_t i = 0; i < n; i++)
            terms[i] = (lane)i + 1;
        term_sum total = {0};
        add_terms(&total, terms, n);
        add_terms(&total, terms, n);
        REQUIRE_SAME(term_total(&total), n * (n + 1));
        release_from(terms);
    }
}

static double sum_of(lane first, lane last, lane others)
{
    real terms[600];
    for (size_t i = 0; i < 600; i++)
        terms[i] = i == 0 ? first : i == 599 ? last : others;
    term_sum total = {0};
    add_terms(&total, terms, 600);
    return term_total(&total);
}

TEST(terms_that_the_lanes_cannot_hold)
{
    REQUIRE_SAME(sum_of(INFINITY, 1, 1), INFINITY);
    REQUIRE_SAME(sum_of(1, -INFINITY, 1), -INFINITY);
    REQUIRE_SAME(sum_of(INFINITY, -INFINITY, 1), NAN);
    REQUIRE_SAME(sum_of(1, NAN, 1), NAN);
    REQUIRE_SAME(sum_of(0x1p127F, 0x1p127F, 0x1p127F), 600 * 0x1p127);

    accumulator a = {0};
    for (size_t i = 0; i < 3 * SUM_BLOCK; i++)
        add(&a, splat(i == 1 ? INFINITY : 1), i);
    REQUIRE_SAME(grand_total(&a), INFINITY);
}
