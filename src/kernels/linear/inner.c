/* The inner form of a dense product takes dot products along k, which must be contiguous in A and
 * in B. It serves a thin A, for which transposing B would cost more than summing across lanes. */
#include "kernels/linear/blocks.h"

#define INNER_ROWS ((size_t)(MANY_REGISTERS ? 5 : 3))
#define INNER_COLUMNS ((size_t)4)
#define RESIDENT_BYTES 20480 /* of A at a time, which then stays in the L1 cache */

/* The sum across the lanes of each of GROUP vectors. */
INLINE piece sum_each(const vec *given)
{
    vec x[GROUP];
    UNROLL (i, GROUP)
        x[i] = given[i];
    transpose_groups(x);
    UNROLL (i, GROUP - 1)
        x[0] += x[i + 1];
    piece pieces[LANES / GROUP];
    memcpy(pieces, x, sizeof pieces);
    UNROLL (i, LANES / GROUP - 1)
        pieces[0] += pieces[i + 1];
    return pieces[0];
}

/* The state of an inner block. Lines are held by the end of their whole vectors, so that k counts
 * up to 0. */
typedef struct dots {
    const real *a[INNER_ROWS], *b[INNER_COLUMNS];
    vec sum[INNER_ROWS][INNER_COLUMNS];
    fetch ahead;
} dots;

INLINE void inner_step(dots *d, size_t rows, ptrdiff_t k, size_t count)
{
    vec a[INNER_ROWS];
    UNROLL (i, rows)
        a[i] = load_some(d->a[i] + k, count);
    UNROLL (j, INNER_COLUMNS) {
        const real *at = d->b[j] + k;
        const vec b = count == LANES ? load_for(rows, at) : load_partial(at, count);
        fetch_lines((uintptr_t)at + d->ahead.lead, 1);
        UNROLL (i, rows)
            d->sum[i][j] = mul_add(a[i], b, d->sum[i][j]);
    }
    fetch_lines(d->ahead.address, STEP_LINES);
    d->ahead.address += d->ahead.pace;
}

/* For a C whose rows have INNER_COLUMNS contiguous values; columns past the last repeat it. */
INLINE void inner_block(const operands *o, size_t rows)
{
    const size_t tail = o->depth % LANES;
    const size_t whole = o->depth - tail;
    dots d;
    d.ahead = o->fetch;
    UNROLL (i, rows)
        d.a[i] = (const real *)(o->a + (ptrdiff_t)i * o->a_row) + whole;
    UNROLL (j, INNER_COLUMNS) {
        d.b[j] = (const real *)(o->b + (ptrdiff_t)smaller(j, o->columns - 1) * o->b_line) + whole;
        UNROLL (i, rows)
            d.sum[i][j] = splat(0);
    }
    for (ptrdiff_t k = -(ptrdiff_t)whole; k != 0; k += LANES)
        inner_step(&d, rows, k, LANES);
    if (tail)
        inner_step(&d, rows, 0, tail);

    const operands out = *reread(o);
    UNROLL (i, rows)
        UNROLL (j, INNER_COLUMNS / GROUP) {
            stored_piece *c = (stored_piece *)(out.c + (ptrdiff_t)i * out.c_row) + j;
            piece x = sum_each(&d.sum[i][j * GROUP]);
            if (out.adds)
                x += *c;
            *c = x;
        }
}

static __attribute__((noinline)) void any_inner_block(const operands *o, size_t rows)
{
    UNROLL (i, INNER_ROWS)
        if (rows == i + 1)
            inner_block(o, i + 1);
}

/* For any other C. */
static void scattered_inner_block(const operands *o, size_t rows)
{
    ALIGNED real sums[INNER_ROWS * INNER_COLUMNS];
    const operands whole = buffered(o, sums, INNER_COLUMNS);
    any_inner_block(&whole, rows);
    put_block(o, &whole, rows);
}

void multiply_inner(const product *p)
{
    const size_t blocks = divide_up(p->m, INNER_ROWS) * divide_up(p->n, INNER_COLUMNS);
    const size_t steps = blocks * divide_up(p->k, LANES);
    const size_t block_bytes = INNER_COLUMNS * stride_size(p->b.class_stride);
    const size_t lead = block_bytes ? round_up(NEAR_BYTES, block_bytes) : 0;
    const size_t resident = RESIDENT_BYTES / sizeof(vec) / p->m;
    const size_t most = smaller(p->short_sums ? SHORT_SUM : LONG_SUM, resident) * LANES;
    const size_t depth = whole_vectors(divide_up(p->k, divide_up(p->k, most)));
    operands o = {.a_row = p->a.row_stride,
                  .b_line = p->b.class_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .fetch = fetch_upcoming(p, steps, lead)};
    for (size_t k = 0; k < p->k; k += depth) {
        o.depth = smaller(depth, p->k - k);
        o.adds = p->adds || k > 0;
        for (size_t j = 0; j < p->n; j += INNER_COLUMNS) {
            o.columns = smaller(INNER_COLUMNS, p->n - j);
            o.b = corner(p->b, k, j).data;
            for (size_t i = 0, rows; i < p->m; i += rows) {
                rows = block_rows(p->m - i, INNER_ROWS);
                o.a = corner(p->a, i, k).data;
                o.c = corner(p->c, i, j).data;
                if (o.c_column == sizeof(real) && o.columns == INNER_COLUMNS)
                    any_inner_block(&o, rows);
                else
                    scattered_inner_block(&o, rows);
                o.fetch.address += divide_up(o.depth, LANES) * o.fetch.pace;
            }
        }
    }
}
