/* A strip is one row with its classes across the lanes or, in a panel, LANES rows with a row to a
 * lane. A loop over a strip's vectors serves both. */
#ifndef LOSS_KERNELS_STRIP_H
#define LOSS_KERNELS_STRIP_H

#include "kernels/io/tile.h"
#include "simd/sum.h"

typedef struct strip {
    bool panel;
    size_t row, rows;
    size_t whole, tail; /* its whole vectors, and the classes that are left for one more */
} strip;

INLINE strip one_row(size_t classes)
{
    return (strip){.whole = classes / LANES, .tail = classes % LANES};
}

/* One of a strip's vectors. */
typedef struct strip_vector {
    size_t index;
    int is_tail;
} strip_vector;

INLINE bool has_vector(strip at, strip_vector j)
{
    return j.is_tail ? at.tail > 0 && j.index == at.whole : j.index < at.whole;
}

/* The outer loop is unrolled, so that is_tail is a constant in the body. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_VECTORS(j, at)                                                       \
    _Pragma("GCC unroll 2") for (strip_vector j = {0}; j.is_tail < 2; j.is_tail++)   \
        for (; has_vector(at, j); j.index++)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* A strip's part of a matrix. */
typedef struct line {
    real *data;
    ptrdiff_t step;
} line;

/* Takes a line's first four vectors if it has them, which are then no part of `x` and `at`.
 * Reducing them as a tree shortens the chain of dependent instructions. */
INLINE bool take_four(strip *at, line *x, vec four[4])
{
    if (at->whole < 4)
        return false;
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++)
        four[k] = load(x->data + k * x->step);
    at->whole -= 4;
    x->data += 4 * x->step;
    return true;
}

/* Past the last class, lanes hold 0. */
INLINE vec get(strip at, line x, strip_vector j)
{
    const real *from = x.data + (ptrdiff_t)j.index * x.step;
    return j.is_tail ? load_partial(from, at.tail) : load(from);
}

INLINE vec or_past_the_end(strip at, strip_vector j, vec x, double filler)
{
    return j.is_tail ? choose(first_lanes(at.tail), x, splat(filler)) : x;
}

/* Past the last class, lanes are masked classes. */
INLINE vec get_logit(strip at, line x, strip_vector j)
{
    return or_past_the_end(at, j, get(at, x, j), -INFINITY);
}
INLINE mask is_unmasked(vec logit) { return not_equal(logit, splat(-INFINITY)); }

INLINE void put(strip at, line x, strip_vector j, vec value)
{
    real *to = x.data + (ptrdiff_t)j.index * x.step;
    if (j.is_tail)
        store_partial(to, value, at.tail);
    else
        store(to, value);
}

/* A whole vector is quicker to store. It may run on into the next row of a spare matrix, which the
 * pass must therefore not read. */
INLINE void put_padded(strip at, line x, strip_vector j, vec value, bool padded)
{
    j.is_tail &= !padded;
    put(at, x, j, value);
}

INLINE vec row_sum(strip at, vec x) { return at.panel ? x : splat(reduce_sum(x)); }
INLINE vec row_max(strip at, vec x) { return at.panel ? x : splat(reduce_max(x)); }

INLINE vec unless_one(vec x) { return only(not_equal(x, splat(1)), x); }
INLINE vec summand(vec x, bool without_ones) { return without_ones ? unless_one(x) : x; }

INLINE vec sum_line(strip at, line values, bool without_ones)
{
    accumulator sum = {0};
    vec x[4];
    for (size_t n = 0; take_four(&at, &values, x); n++)
        add(&sum,
            (summand(x[0], without_ones) + summand(x[1], without_ones)) +
                (summand(x[2], without_ones) + summand(x[3], without_ones)),
            n);
    FOR_VECTORS (j, at)
        sum.recent += summand(get(at, values, j), without_ones);
    return row_sum(at, lane_totals(&sum));
}

/* A matrix as it lies in memory, for passes that take no notice of rows. */
typedef struct runs {
    real *data;
    ptrdiff_t pitch;
    size_t count, length;
} runs;

/* Memory that will soon be needed, and the bytes that answer to a matrix's run and to its vector.
 */
typedef struct upcoming {
    uintptr_t address, run, step;
} upcoming;

enum { UPCOMING = 3 };

#endif
