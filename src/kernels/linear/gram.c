/* X' diag(c) X, the blocks of a model's Hessian. Each is symmetric, so half of it is computed. */
#include "kernels/linear/blocks.h"
#include "kernels/linear/entries.h"

/* ---- Dense ---- */

#define GRAM_ROWS ((size_t)(MANY_REGISTERS ? 8 : 4))
#define GRAM_VECTORS ((size_t)3)

/* H's rows and vectors at `c`. The scaled values of A are GRAM_ROWS to a step. */
INLINE void gram_block(const operands *o, size_t rows, size_t vectors)
{
    vec sum[GRAM_ROWS][GRAM_VECTORS];
    UNROLL (i, rows)
        UNROLL (j, vectors)
            sum[i][j] = splat(0);
    const real *a = (const real *)o->a;
    const char *b = o->b;
    fetch ahead = o->fetch;
    size_t k = o->depth;
    do {
        vec line[GRAM_VECTORS];
        UNROLL (j, vectors)
            line[j] = load_for(rows, (const real *)b + j * LANES);
        UNROLL (i, rows) {
            const vec x = splat(a[i]);
            UNROLL (j, vectors)
                sum[i][j] = mul_add(x, line[j], sum[i][j]);
        }
        fetch_lines(ahead.address, 1);
        ahead.address += ahead.pace;
        a += GRAM_ROWS;
        b += o->b_line;
    } while (--k > 0);
    const operands out = *reread(o);
    UNROLL (i, rows)
        UNROLL (j, vectors) {
            real *c = (real *)(out.c + (ptrdiff_t)i * out.c_row) + j * LANES;
            store(c, load(c) + sum[i][j]);
        }
}

/* A last panel is rounded up to an even number of rows, for which the sums have room. */
static __attribute__((noinline)) void any_gram_block(const operands *o, size_t rows, size_t vectors)
{
    UNROLL (i, GRAM_ROWS / 2)
        UNROLL (j, GRAM_VECTORS)
            if ((rows + 1) / 2 == i + 1 && vectors == j + 1)
                gram_block(o, 2 * (i + 1), j + 1);
}

/* The rows of H[pair] from `first` on, up to their diagonal, for o->depth rows of X. */
static void add_panel(const gram *g, size_t row, size_t pair, size_t first, operands *o)
{
    typedef lane step __attribute__((vector_size(GRAM_ROWS * sizeof(lane)), may_alias));
    step scaled[SHORT_SUM];
    const view x = corner(g->x, row, first);
    const view curvature = corner(g->curvature, row, pair);
    for (size_t k = 0; k < o->depth; k++)
        scaled[k] = *(const step *)(void *)corner(x, k, 0).data *
                    *(const real *)corner(curvature, k, 0).data;
    o->a = (const char *)scaled;
    const size_t rows = smaller(GRAM_ROWS, g->features + g->has_bias - first);
    const size_t all = divide_up(first + rows, LANES);
    for (size_t j = 0, vectors; j < all; j += vectors) {
        vectors = block_rows(all - j, GRAM_VECTORS);
        o->b = corner(g->x, row, j * LANES).data;
        o->c = corner(g->sums, first, j * LANES).data + pair * g->pair_stride;
        any_gram_block(o, rows, vectors);
        o->fetch.address += o->depth * o->fetch.pace;
    }
}

void add_dense_gram(const gram *g)
{
    const size_t order = g->features + g->has_bias;
    const size_t panels = divide_up(order, GRAM_ROWS);
    size_t blocks = 0;
    for (size_t end = GRAM_ROWS; end <= panels * GRAM_ROWS; end += GRAM_ROWS)
        blocks += divide_up(end, GRAM_VECTORS * LANES);
    const size_t pace = divide_up(g->upcoming_bytes, g->rows * g->pairs * blocks);
    operands o = {
        .b_line = g->x.row_stride,
        .c_row = g->sums.row_stride,
        .fetch = {(uintptr_t)(pace ? g->upcoming : g->x.data), smaller(pace, CACHE_LINE)}};
    for (size_t row = 0; row < g->rows; row += SHORT_SUM) {
        o.depth = smaller(SHORT_SUM, g->rows - row);
        for (size_t i = g->portion.number; i < g->pairs * panels; i += g->portion.count)
            add_panel(g, row, i / panels, i % panels * GRAM_ROWS, &o);
    }
}

/* ---- Sparse ---- */

typedef struct segment {
    size_t count, index[SEGMENT];
    real value[SEGMENT];
} segment;

static void read_segment(const gram *g, size_t entry, size_t end, segment *s)
{
    s->count = smaller(SEGMENT, end - entry);
    read_indices(&g->sparse.index, entry, s->count, s->index);
    stage_values(&(sparse_product){.x = g->sparse}, entry, s->count, NULL, s->value);
}

INLINE void add_cell(real *restrict cell, lane x, const real *restrict curvature, size_t pairs)
{
    if (pairs == 1)
        *cell += x * *curvature;
    for (size_t k = 0; pairs > 1 && k < pairs; k += LANES) {
        const size_t n = smaller(LANES, pairs - k);
        store_some(cell + k, mul_add(splat(x), load_some(curvature + k, n), load_some(cell + k, n)),
                   n);
    }
}

/* Each entry of `a` meets those of `b` that come before it, and then itself and the bias. */
INLINE void add_pairs(const gram *g, const segment *a, const segment *b, const real *curvature,
                      size_t pairs)
{
    for (size_t i = 0; i < a->count; i++) {
        if ((a->index[i] & (g->portion.count - 1)) != g->portion.number)
            continue;
        real *line = (real *)corner(g->sums, a->index[i], 0).data;
        const lane x = a->value[i];
        for (size_t j = 0, count = a == b ? i : b->count; j < count; j++)
            add_cell(line + b->index[j] * pairs, x * b->value[j], curvature, pairs);
        if (a == b)
            add_cell(line + a->index[i] * pairs, x * x / 2, curvature, pairs);
        if (a == b && g->has_bias)
            add_cell(line + g->features * pairs, x, curvature, pairs);
    }
}

void add_sparse_gram(const gram *g)
{
    segment own;
    segment earlier;
    for (size_t row = 0; row < g->rows; row++) {
        if (row_is_zero(&g->curvature, row, g->pairs))
            continue;
        const real *curvature = (const real *)corner(g->curvature, row, 0).data;
        const size_t begin = start_of(&g->sparse, row);
        const size_t end = start_of(&g->sparse, row + 1);
        for (size_t a = begin; a < end; a += SEGMENT) {
            read_segment(g, a, end, &own);
            for (size_t b = begin; b <= a; b += SEGMENT) {
                if (b < a)
                    read_segment(g, b, end, &earlier);
                if (g->pairs == 1)
                    add_pairs(g, &own, b < a ? &earlier : &own, curvature, 1);
                else
                    add_pairs(g, &own, b < a ? &earlier : &own, curvature, g->pairs);
            }
        }
        if (g->has_bias && g->portion.number == 0)
            add_cell((real *)corner(g->sums, g->features, g->features).data, (lane)0.5, curvature,
                     g->pairs);
    }
}

/* In squares that stay in the cache. */
void symmetrise(view sums, size_t order, size_t top, bool sparse)
{
    for (size_t left = 0; left <= top; left += GRAM_BAND)
        for (size_t i = top; i < smaller(top + GRAM_BAND, order); i++)
            for (size_t j = left; j < smaller(left + GRAM_BAND, i + 1); j++) {
                real *lower = (real *)corner(sums, i, j).data;
                real *upper = (real *)corner(sums, j, i).data;
                *lower = *upper = sparse ? *lower + *upper : *lower;
            }
}
