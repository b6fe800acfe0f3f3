/* What each (instruction set, type) offers to linear models. A matrix is a view whose rows are
 * evenly spaced; unless stated, it has the compute type and any strides. */
#ifndef LOSS_KERNELS_LINEAR_TABLE_H
#define LOSS_KERNELS_LINEAR_TABLE_H

#include "core/roles.h"

static inline view transposed(view v)
{
    return (view){v.data, v.class_stride, v.row_stride, 0, SIZE_MAX, v.type, v.shift};
}

static inline view corner(view v, size_t row, size_t column)
{
    v.data += (ptrdiff_t)row * v.row_stride + (ptrdiff_t)column * v.class_stride;
    return v;
}

/* C = A B or C += A B, where C is m x n and A is m x k. None of the three is 0. */
typedef struct product {
    view c, a, b;
    size_t m, n, k;
    bool adds;
    bool short_sums; /* no more than 64 terms are added in a row */

    /* Memory to fetch meanwhile, at an even pace. */
    const char *upcoming;
    size_t upcoming_bytes;
    bool from_memory; /* instead: the long operand is not in the cache, and fetches its own lines */
} product;

/* C' = B' A' */
static inline product flipped(product p)
{
    const product given = p;
    p.c = transposed(given.c);
    p.a = transposed(given.b);
    p.b = transposed(given.a);
    p.m = given.n;
    p.n = given.m;
    return p;
}

/* Rows of a CSR matrix, whose three arrays are contiguous. */
typedef struct sparse_rows {
    view values, row_start, column;
    size_t first_row, rows;
    size_t outputs; /* of the model: a line of scores is padded beyond them */
} sparse_rows;

typedef struct linear_kernels {
    void (*multiply)(const product *p);

    /* Z += X W', for contiguous Z and W' with lines of `pitch` values: one value, 16 or 32 bytes,
     * or a multiple of 64. */
    void (*multiply_sparse)(const sparse_rows *x, const void *w, size_t pitch, void *z);
    /* S += X' G, leaving out rows of G that are 0. A line of S is followed by Kahan's excess. */
    void (*scatter_sparse)(const sparse_rows *x, const void *g, size_t pitch, void *s);
    /* Whether all of some contiguous integers are in [0, limit). */
    bool (*all_below)(view indices, size_t count, size_t limit);

    /* to = scale from, or to += scale from, for matrices of any type. */
    void (*transfer)(view to, view from, size_t rows, size_t columns, double scale, bool adds);
    void (*clear)(const view *to, const block *b);
    /* Kahan's sum += part, over a multiple of 64 bytes. */
    void (*fold)(void *sum, void *excess, const void *part, size_t bytes);
    double (*sum_of_squares)(view v, size_t rows, size_t columns);
    bool (*column_is_finite)(view v, size_t rows);

    /* Lists up to `most` rows that have weight, from *next on and before `end`. Moves *next past
     * those that it has looked at, and returns the number listed. */
    size_t (*list_rows)(const plan *p, size_t *next, size_t end, size_t most, size_t *list);
} linear_kernels;

#endif
