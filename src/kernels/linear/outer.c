/* The outer form of a dense product adds a value of A times vectors along a row of B, which it
 * packs if that pays. It takes any strides. */
#include "kernels/linear/blocks.h"

/* For up to FEW_ROWS rows, to hide the latency of mul_add. */
#define MOST_BLOCK_VECTORS ((size_t)4)
#define FEW_ROWS ((size_t)(MANY_REGISTERS ? 6 : 2))
#define PACKING_ROWS 24 /* from this many rows of A on, even a contiguous B is packed */

/* The last vector moves back to end with the columns, and repeats what it overlaps. */
INLINE void outer_block(const operands *o, size_t rows, size_t vectors)
{
    size_t at[MOST_BLOCK_VECTORS];
    vec sum[BLOCK_ROWS][MOST_BLOCK_VECTORS];
    UNROLL (j, vectors) {
        at[j] = j + 1 < vectors ? j * LANES : o->columns - LANES;
        UNROLL (i, rows)
            sum[i][j] = splat(0);
    }
    const char *a = o->a;
    const char *b = o->b;
    fetch ahead = o->fetch;
    size_t k = o->depth;
    do {
        vec line[MOST_BLOCK_VECTORS];
        UNROLL (j, vectors)
            line[j] = load_for(rows, (const real *)b + at[j]);
        UNROLL (i, rows) {
            const vec x = splat(*(const real *)(a + (ptrdiff_t)i * o->a_row));
            UNROLL (j, vectors)
                sum[i][j] = mul_add(x, line[j], sum[i][j]);
        }
        fetch_lines(ahead.address, STEP_LINES);
        fetch_lines(ahead.address + ahead.lead, STEP_LINES);
        ahead.address += ahead.pace;
        a += o->a_step;
        b += o->b_line;
    } while (--k > 0);

    const operands out = *reread(o);
    if (out.adds)
        UNROLL (i, rows)
            UNROLL (j, vectors)
                sum[i][j] += load((real *)(out.c + (ptrdiff_t)i * out.c_row) + at[j]);
    UNROLL (i, rows)
        UNROLL (j, vectors)
            store((real *)(out.c + (ptrdiff_t)i * out.c_row) + at[j], sum[i][j]);
}

static __attribute__((noinline)) void any_outer_block(const operands *o, size_t rows)
{
    const size_t vectors = divide_up(o->columns, LANES);
    UNROLL (i, BLOCK_ROWS)
        UNROLL (j, MOST_BLOCK_VECTORS)
            if (rows == i + 1 && vectors == j + 1 && (j < BLOCK_VECTORS || i < FEW_ROWS))
                outer_block(o, i + 1, j + 1);
}

/* For rows of C that are not whole vectors in memory. */
static __attribute__((noinline)) void scattered_outer_block(const operands *o, size_t rows)
{
    ALIGNED real sums[BLOCK_ROWS * MOST_BLOCK_VECTORS * LANES];
    operands whole = buffered(o, sums, MOST_BLOCK_VECTORS * LANES);
    whole.columns = larger(o->columns, LANES);
    any_outer_block(&whole, rows);
    put_block(o, &whole, rows);
}

void multiply_block(const operands *o, size_t rows)
{
    if (o->c_column == sizeof(real) && o->columns >= LANES)
        any_outer_block(o, rows);
    else
        scattered_outer_block(o, rows);
}

/* The panel of B at (k, j) or, past the last column, the first one further down. */
static fetch fetch_next_panel(const product *p, size_t k, size_t j, size_t depth)
{
    const uintptr_t line = (uintptr_t)p->b.row_stride;
    const uintptr_t offset = j < p->n ? k * line + j * sizeof(real) : (k + depth) * line;
    return (fetch){(uintptr_t)p->b.data + offset, line, STEP_LINES * CACHE_LINE};
}

/* All rows of A times the panel of B that starts at (k, j). */
static void outer_panel(const product *p, size_t k, size_t j, operands *o)
{
    for (size_t i = 0, rows; i < p->m; i += rows) {
        rows = block_rows(p->m - i, BLOCK_ROWS);
        o->a = corner(p->a, i, k).data;
        o->c = corner(p->c, i, j).data;
        multiply_block(o, rows);
        o->fetch.address += o->depth * o->fetch.pace;
    }
}

void multiply_outer(const product *p)
{
    ALIGNED real packed[LONG_SUM * MOST_BLOCK_VECTORS * LANES];
    const size_t width = (p->m <= FEW_ROWS ? MOST_BLOCK_VECTORS : BLOCK_VECTORS) * LANES;
    const size_t depth = p->short_sums ? SHORT_SUM : LONG_SUM;
    const size_t steps = divide_up(p->m, BLOCK_ROWS) * divide_up(p->n, width) * p->k;
    const bool packs = p->b.class_stride != sizeof(real) || p->m >= PACKING_ROWS || p->n < LANES;
    operands o = {.a_row = p->a.row_stride,
                  .a_step = p->a.class_stride,
                  .b = (const char *)packed,
                  .b_line = packs ? (ptrdiff_t)(width * sizeof(real)) : p->b.row_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .fetch = fetch_upcoming(p, steps, NEAR_BYTES / 2)};
    for (size_t k = 0; k < p->k; k += depth) {
        o.depth = smaller(depth, p->k - k);
        o.adds = p->adds || k > 0;
        for (size_t j = 0; j < p->n; j += o.columns) {
            const size_t left = p->n - j; /* of which the last panel gets a vector at least */
            o.columns = left <= width ? left : left < width + LANES ? width - LANES : width;
            for (size_t line = 0; o.columns < LANES && line < o.depth; line++)
                store(packed + line * width, splat(0));
            if (packs)
                load_block(&p->b, &(block){k, o.depth, j, o.columns},
                           &(tile){packed, (ptrdiff_t)width, false});
            else
                o.b = corner(p->b, k, j).data;
            if (!packs && p->from_memory)
                o.fetch = fetch_next_panel(p, k, j + o.columns, depth);
            outer_panel(p, k, j, &o);
        }
    }
}
