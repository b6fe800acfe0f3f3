/* The load/store pair. Kernels see only tiles of the compute type; strides, storage types
 * and transposes end here. */
#ifndef LOSS_KERNELS_TILE_H
#define LOSS_KERNELS_TILE_H

#include "core/view.h"
#include "kernels/io/prefetch.h"

/* Values that an elementwise formula takes at once. The tiles of a job fit in the L1 cache, and
 * none has so many vectors that its sum needs compensation. */
#define TILE (LANES * (sizeof(vec) == 64 ? 64 : 128))

/* A block in the compute type: lines of `pitch` values, each a row or, in a panel, a class. */
typedef struct tile {
    real *data;
    ptrdiff_t pitch;
    bool panel;
    bool fetches; /* moving a panel also fetches the rows that follow */
} tile;

#define load_block VARIANT(load_block)
#define store_block VARIANT(store_block)
#define zero_block VARIANT(zero_block)
#define load_picked VARIANT(load_picked)
#define store_picked VARIANT(store_picked)

void load_block(const view *from, const block *b, const tile *to);
void store_block(const tile *from, const block *b, const view *to);
void zero_block(const view *to, const block *b);

/* One class from each of n <= TILE rows. */
void load_picked(const view *from, size_t first_row, size_t n, const int32_t *classes, real *to);
void store_picked(const real *from, size_t first_row, size_t n, const int32_t *classes,
                  const view *to);

/* The block where it lies, if that is one run of the compute type, row after row; else NULL. */
INLINE real *as_run(const view *v, const block *b)
{
    const bool is_run = view_holds(v, REAL_TYPE) &&
                        (b->classes == 1 || v->class_stride == sizeof(real)) &&
                        (b->rows == 1 || (v->row_stride == (ptrdiff_t)(b->classes * sizeof(real)) &&
                                          view_run(v, b->first_row, b->rows) == b->rows));
    return is_run ? (real *)view_at(v, b->first_row, b->first_class) : NULL;
}

/* The block as one run: where it lies if it can be, and otherwise copied to `spare`. */
INLINE const real *load_run(const view *from, const block *b, real *spare)
{
    const real *run = as_run(from, b);
    if (run)
        return run;
    load_block(from, b, &(tile){spare, (ptrdiff_t)b->classes, false});
    return spare;
}

INLINE void store_run(const real *from, const block *b, const view *to)
{
    store_block(&(tile){(real *)from, (ptrdiff_t)b->classes, false}, b, to);
}

INLINE void copy(const real *from, size_t n, real *to)
{
    size_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= n; i += LANES)
        store(to + i, load(from + i));
    if (i < n)
        store_partial(to + i, load_partial(from + i, n - i), n - i);
}

INLINE void fill(real *to, size_t n, vec x)
{
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        store(to + i, x);
    if (i < n)
        store_partial(to + i, x, n - i);
}

#endif
