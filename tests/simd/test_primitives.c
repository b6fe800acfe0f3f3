/* Each primitive of an instruction set against plain C, lane by lane. */
#include "lanes.h"

static const lane special[] = {0,     -0.0,     1,         -1,       0.5,
                               -3.25, REAL_MIN, -REAL_MIN, REAL_MAX, REAL_MIN / 4,
                               1e-9,  INFINITY, -INFINITY, NAN,      7};
enum { SPECIALS = sizeof special / sizeof *special };

/* Over the first argument, every special value visits every lane. */
static vec specials(size_t first)
{
    real x[LANES];
    for (size_t i = 0; i < LANES; i++)
        x[i] = special[(first + i) % SPECIALS];
    return load(x);
}

static lane truth(mask m, size_t i) { return at(choose(m, splat(1), splat(0)), i); }

TEST(comparisons_and_choices)
{
    for (size_t pair = 0; pair < (size_t)SPECIALS * SPECIALS; pair++) {
        const vec x = specials(pair), y = specials(pair / SPECIALS);
        bool some = false;
        for (size_t i = 0; i < LANES; i++) {
            const lane a = at(x, i), b = at(y, i);
            REQUIRE_SAME(truth(less(x, y), i), a < b);
            REQUIRE_SAME(truth(less_equal(x, y), i), a <= b);
            REQUIRE_SAME(truth(equal(x, y), i), a == b);
            REQUIRE_SAME(truth(not_equal(x, y), i), a != b);
            REQUIRE_SAME(truth(less(x, y) | is_nan(x), i), a < b || isnan(a));
            REQUIRE_SAME(truth(is_nonzero(x) & is_positive(y), i), a != 0 && b > 0);
            REQUIRE_SAME(truth(is_not_finite(x), i), !isfinite(a));
            REQUIRE_SAME(at(choose(less(x, y), x, y), i), a < b ? a : b);
            REQUIRE_SAME(at(only(less(x, y), x), i), a < b ? a : 0);
            REQUIRE_SAME(at(times(x, y), i), a == 0 ? 0 : a * b);
            REQUIRE_SAME(at(magnitude(in_register(x)), i), fabs(a));
            REQUIRE_SAME(at(square_root(magnitude(x)), i), (lane)sqrt(fabs(a)));
            some |= a < b;
            if (isnan(b)) /* a bound is a number */
                continue;
            /* Adding 0 leaves out the sign of a zero, which is not promised. */
            REQUIRE_SAME(at(min(x, y), i) + 0, (b < a ? b : a) + 0);
            REQUIRE_SAME(at(max(x, y), i) + 0, (b > a ? b : a) + 0);
        }
        REQUIRE_SAME(any(less(x, y)), some);
    }
}

TEST(single_lanes_are_noticed)
{
    for (size_t k = 0; k <= LANES; k++) {
        const mask one = equal(lane_numbers(), splat((double)k));
        REQUIRE_SAME(any(one), k < LANES);
        REQUIRE_SAME(reduce_sum(only(one, splat(3))), k < LANES ? 3 : 0);
        REQUIRE_SAME(reduce_max(choose(one, splat(-2), splat(-INFINITY))),
                     k < LANES ? -2 : -INFINITY);
        REQUIRE_SAME(reduce_sum(only(first_lanes(k), lane_numbers() + 1)), k * (k + 1) / 2.0);
    }
}

TEST(multiply_add_rounds_once_in_vectors)
{
    const vec x = splat(1 + EPSILON);
    REQUIRE_SAME(at(mul_add(x, x, splat(-1 - 2 * EPSILON)), LANES - 1),
                 LANES > 1 ? EPSILON * EPSILON : 0);
    REQUIRE_SAME(at(polynomial(splat(2), (double[]){3, 0, -1, 5}, 4), 0), 27);
    REQUIRE_SAME(at(splat(-0.0), LANES - 1), -0.0);
}

/* The values end at a guard page, or a byte before it. */
TEST(partial_vectors_touch_nothing_else)
{
    for (size_t c = 0; c < 2 * (LANES + 1); c++) {
        const size_t n = c / 2, bytes = (n + 1) * sizeof(lane) + c % 2;
        unsigned char *memory = memset(allocate_guarded(bytes), 0, bytes);
        real *values = (real *)memory + 1;
        store_some(values, lane_numbers() + 1, n);
        const vec x = load_some(values, n);
        for (size_t i = 0; i < LANES; i++)
            REQUIRE_SAME(at(x, i), i < n ? i + 1 : 0);
        REQUIRE_SAME(values[-1], 0);
        REQUIRE_SAME(c % 2 ? memory[bytes - 1] : 0, 0);
    }
}

TEST(streamed_stores_arrive)
{
    ALIGNED real values[3 * LANES] = {0};
    stream(values + LANES, lane_numbers() + 1);
    finish_streaming();
    for (size_t i = 0; i < 3 * LANES; i++)
        REQUIRE_SAME(values[i], i / LANES == 1 ? i - LANES + 1 : 0);
}

TEST(groups_load_transpose_and_store)
{
    enum { STRIDE = GROUP * GROUP + 1, SIZE = LANES / GROUP * STRIDE };
    real from[SIZE], to[SIZE] = {0};
    vec x[GROUP];
    for (size_t i = 0; i < SIZE; i++)
        from[i] = (lane)i + 1;
    for (size_t i = 0; i < GROUP; i++)
        x[i] = load_groups(from + i * GROUP, STRIDE);
    transpose_groups(x);
    for (size_t i = 0; i < GROUP; i++)
        store_groups(to + i * GROUP, STRIDE, x[i]);
    for (size_t i = 0; i < SIZE; i++) {
        const size_t k = i % STRIDE;
        REQUIRE_SAME(to[i], k == STRIDE - 1 ? 0 : from[i - k + k % GROUP * GROUP + k / GROUP]);
    }
}

TEST(lanes_move_up_and_down)
{
    real from[2 * LANES], up[LANES], down[LANES];
    for (size_t i = 0; i < 2 * LANES; i++)
        from[i] = (lane)i + 1;
    store(up, moved_up(load(from), load(from + LANES)));
    store(down, moved_down(load(from), load(from + LANES)));
    for (size_t i = 0; i < LANES; i++) {
        REQUIRE_SAME(up[i], from[i + LANES - 1]);
        REQUIRE_SAME(down[i], from[i + 1]);
    }
}

TEST(vectors_between_two_start_at_each_value)
{
    real from[LANES + GROUP], to[LANES];
    for (size_t i = 0; i < LANES + GROUP; i++)
        from[i] = (lane)i + 1;
    vec x[GROUP + 1] = {load(from), [GROUP] = load(from + GROUP)};
    fill_between(x);
    for (size_t k = 0; k <= GROUP; k++) {
        store(to, x[k]);
        for (size_t i = 0; i < LANES; i++)
            REQUIRE_SAME(to[i], from[k + i]);
    }
}

static float half_value(unsigned bits)
{
    const int exponent = (int)(bits >> 10 & 31);
    const float fraction = (float)(bits & 1023);
    return exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
}

/* Each finite float16, and the floats at and beside the tie between it and the next. */
TEST(narrow_types_are_rounded_once)
{
    for (unsigned bits = 0; bits < 0x7c00; bits += quick() ? 37 : 1) {
        const size_t i = bits % HALVES;
        const unsigned sign = bits % 3 ? 0 : 0x8000;
        uint16_t halves[HALVES] = {0};
        float floats[HALVES];
        halves[i] = (uint16_t)(sign | bits);
        widen_halves(halves, floats);
        REQUIRE_SAME(floats[i], sign ? -half_value(bits) : half_value(bits));

        const float tie = (half_value(bits) + half_value(bits + 1)) / 2;
        const float near[] = {nextafterf(tie, 0), tie, nextafterf(tie, INFINITY)};
        for (unsigned k = 0; k < 3; k++) {
            floats[i] = sign ? -near[k] : near[k];
            narrow_halves(floats, halves);
            REQUIRE_SAME(halves[i], sign | (bits + (k == 1 ? bits % 2 : k / 2)));
        }
    }
    const float odd[2][HALVES] = {{NAN}, {-INFINITY}};
    for (size_t k = 0; k < 2; k++) {
        uint16_t halves[HALVES];
        float floats[HALVES];
        narrow_halves(odd[k], halves);
        widen_halves(halves, floats);
        REQUIRE_SAME(floats[0], odd[k][0]);
    }
}
