/* Whole rows of the compute type: where they lie if they can be, and otherwise in a spare tile. */
#ifndef LOSS_KERNELS_WHOLE_ROWS_H
#define LOSS_KERNELS_WHOLE_ROWS_H

#include "kernels/io/tile.h"

INLINE bool has_plain_rows(const view *v, size_t classes)
{
    return view_holds(v, REAL_TYPE) && (classes == 1 || v->class_stride == sizeof(real));
}

/* Where to put a block's rows, which must be evenly spaced if they are plain. */
INLINE tile place_rows(const view *v, const block *b, real *spare)
{
    if (!has_plain_rows(v, b->classes))
        return (tile){spare, (ptrdiff_t)b->classes, false};
    return (tile){(real *)view_at(v, b->first_row, 0), v->row_stride / (ptrdiff_t)sizeof(real),
                  false};
}

INLINE tile load_rows(const view *v, const block *b, real *spare)
{
    const tile t = place_rows(v, b, spare);
    if (!has_plain_rows(v, b->classes))
        load_block(v, b, &t);
    return t;
}

/* Completes what place_rows began. */
INLINE void store_rows(const tile *t, const block *b, const view *v)
{
    if (!has_plain_rows(v, b->classes))
        store_block(t, b, v);
}

INLINE real *row_of(tile t, size_t row) { return t.data + (ptrdiff_t)row * t.pitch; }

/* Runs its body on each vector of `length` values, the i-th value being its first and n its lanes.
 * The outer loop is unrolled, so that n is a constant but for the last vector. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_LANES(i, n, length)                                                            \
    _Pragma("GCC unroll 2") for (size_t i = 0, at_tail = 0; at_tail < 2; at_tail++)        \
        for (const size_t n = at_tail ? (length) % LANES : LANES; n > 0 && i + n <= (length); \
             i += LANES)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* The first n lanes, and `filler` in the others. */
INLINE vec padded(vec x, size_t n, double filler)
{
    return n == LANES ? x : choose(first_lanes(n), x, splat(filler));
}

#endif
