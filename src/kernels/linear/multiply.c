/* Dense products, in two forms that each keep a block of C in registers.
 *
 * The outer form adds a value of A times vectors along a row of B, which it packs if that pays.
 * The inner form takes dot products along k. It serves a thin A, for which transposing B would cost
 * more than summing across the lanes does. */
#include "kernels/linear/linear.h"

/* Blocks are sized for 32 registers if vectors have 512 bits, and otherwise for 16. */
#define ROOMY (sizeof(vec) == 64)
#define OUTER_ROWS ((size_t)6)
#define OUTER_VECTORS ((size_t)(ROOMY ? 4 : 2))
#define MOST_VECTORS ((size_t)4) /* for up to THIN_ROWS rows, to hide the latency of mul_add */
#define THIN_ROWS ((size_t)(ROOMY ? 6 : 2))
#define INNER_ROWS ((size_t)(ROOMY ? 5 : 3))
#define INNER_COLUMNS ((size_t)4)

#define SHORT_SUM ((size_t)64)
#define LONG_SUM ((size_t)(ROOMY ? 128 : 256))
#define PACKING_ROWS 24 /* from this many rows of A on, even a contiguous B is packed */

#define UNROLLED _Pragma("GCC unroll 6")

/* One block's share of a product. Strides are in bytes. */
typedef struct operands {
    const char *a, *b;
    char *c;
    ptrdiff_t a_row, a_step, b_line, c_row, c_column;
    size_t depth, columns;
    bool adds;
    ptrdiff_t fetched, pace; /* how far into `upcoming` the fetch is, and its advance in a step */
    const char *upcoming;
} operands;

INLINE void fetch_ahead(const char *upcoming, ptrdiff_t *fetched, ptrdiff_t pace)
{
    prefetch(upcoming, *fetched);
    if (ROOMY)
        prefetch(upcoming, *fetched + 64);
    *fetched += pace;
}

static ptrdiff_t pace_of(const product *p, size_t steps)
{
    return (ptrdiff_t)least(divide_up(p->upcoming_bytes, steps), ROOMY ? 128 : 64);
}

/* The rows of the next block, such that the last blocks are about equal. */
INLINE size_t block_rows(size_t left, size_t most)
{
    return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

/* ---- The outer form ---- */

/* The last vector moves back to end with the columns, and repeats what it overlaps. */
INLINE void outer_block(operands *o, size_t rows, size_t vectors)
{
    size_t at[MOST_VECTORS];
    vec sum[OUTER_ROWS][MOST_VECTORS];
    UNROLLED for (size_t j = 0; j < vectors; j++)
    {
        at[j] = j + 1 < vectors ? j * LANES : o->columns - LANES;
        UNROLLED for (size_t i = 0; i < rows; i++) sum[i][j] = splat(0);
    }
    const operands in = *o;
    ptrdiff_t fetched = in.fetched;
    for (ptrdiff_t k = 0; k < (ptrdiff_t)in.depth; k++) {
        vec b[MOST_VECTORS];
        UNROLLED for (size_t j = 0; j < vectors; j++) b[j] =
            load((const real *)(in.b + k * in.b_line) + at[j]);
        UNROLLED for (size_t i = 0; i < rows; i++)
        {
            const vec a =
                *(const real *)(in.a + k * in.a_step + (ptrdiff_t)i * in.a_row) - splat(0);
            UNROLLED for (size_t j = 0; j < vectors; j++) sum[i][j] = mul_add(a, b[j], sum[i][j]);
        }
        fetch_ahead(in.upcoming, &fetched, in.pace);
    }
    o->fetched = fetched;
    UNROLLED for (size_t i = 0; i < rows; i++)
    {
        real *c = (real *)(in.c + (ptrdiff_t)i * in.c_row);
        if (in.adds) {
            UNROLLED for (size_t j = 0; j < vectors; j++) sum[i][j] += load(c + at[j]);
        }
        UNROLLED for (size_t j = 0; j < vectors; j++) store(c + at[j], sum[i][j]);
    }
}

static __attribute__((noinline)) void any_outer_block(operands *o, size_t rows)
{
    const size_t vectors = divide_up(o->columns, LANES);
    UNROLLED for (size_t i = 1; i <= OUTER_ROWS; i++)
    {
        UNROLLED for (size_t j = 1; j <= MOST_VECTORS;
                      j++) if (rows == i && vectors == j && (j <= OUTER_VECTORS || i <= THIN_ROWS))
            outer_block(o, i, j);
    }
}

INLINE void put(char *to, lane x, bool adds) { *(real *)to = adds ? *(real *)to + x : x; }

/* For rows of C that are not whole vectors in memory. */
static void scattered_outer_block(operands *o, size_t rows)
{
    ALIGNED real sums[OUTER_ROWS][MOST_VECTORS * LANES];
    operands whole = *o;
    whole.c = (char *)sums;
    whole.c_row = sizeof sums[0];
    whole.columns = o->columns < LANES ? LANES : o->columns;
    whole.adds = false;
    any_outer_block(&whole, rows);
    o->fetched = whole.fetched;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)rows; i++)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)o->columns; j++)
            put(o->c + i * o->c_row + j * o->c_column, sums[i][j], o->adds);
}

static void multiply_outer(const product *p)
{
    ALIGNED real packed[LONG_SUM * MOST_VECTORS * LANES];
    const size_t width = (p->m <= THIN_ROWS ? MOST_VECTORS : OUTER_VECTORS) * LANES;
    const size_t depth = p->short_sums ? SHORT_SUM : LONG_SUM;
    const bool packs = p->b.class_stride != sizeof(real) || p->m >= PACKING_ROWS || p->n < LANES;
    operands o = {.a_row = p->a.row_stride,
                  .a_step = p->a.class_stride,
                  .b = (const char *)packed,
                  .b_line = packs ? (ptrdiff_t)(width * sizeof(real)) : p->b.row_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .upcoming = p->upcoming,
                  .pace = pace_of(p, divide_up(p->m, OUTER_ROWS) * divide_up(p->n, width) * p->k)};
    for (size_t k = 0; k < p->k; k += depth) {
        o.depth = least(depth, p->k - k);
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
            for (size_t i = 0, rows; i < p->m; i += rows) {
                rows = block_rows(p->m - i, OUTER_ROWS);
                o.a = corner(p->a, i, k).data;
                o.c = corner(p->c, i, j).data;
                if (o.c_column == sizeof(real) && o.columns >= LANES)
                    any_outer_block(&o, rows);
                else
                    scattered_outer_block(&o, rows);
            }
        }
    }
}

/* ---- The inner form ---- */

/* The sum across the lanes of each of PIECE vectors. */
INLINE piece sum_each(const vec *given)
{
    vec x[PIECE];
    UNROLLED for (size_t i = 0; i < PIECE; i++) x[i] = given[i];
    transpose_pieces(x);
    UNROLLED for (size_t i = 1; i < PIECE; i++) x[0] += x[i];
    piece pieces[LANES / PIECE];
    memcpy(pieces, x, sizeof pieces);
    UNROLLED for (size_t i = 1; i < LANES / PIECE; i++) pieces[0] += pieces[i];
    return pieces[0];
}

INLINE void inner_step(const operands *o, size_t rows, const real *const b[INNER_COLUMNS], size_t k,
                       size_t count, vec sum[][INNER_COLUMNS])
{
    vec a[INNER_ROWS];
    UNROLLED for (size_t i = 0; i < rows; i++) a[i] =
        load_some((const real *)(o->a + (ptrdiff_t)i * o->a_row) + k, count);
    UNROLLED for (size_t j = 0; j < INNER_COLUMNS; j++)
    {
        const vec x = load_some(b[j] + k, count);
        UNROLLED for (size_t i = 0; i < rows; i++) sum[i][j] = mul_add(a[i], x, sum[i][j]);
    }
}

/* Columns past the last repeat it, and are not stored. */
INLINE void inner_block(operands *o, size_t rows)
{
    const operands in = *o;
    const real *b[INNER_COLUMNS];
    vec sum[INNER_ROWS][INNER_COLUMNS];
    UNROLLED for (size_t j = 0; j < INNER_COLUMNS; j++)
    {
        b[j] = (const real *)(in.b + (ptrdiff_t)least(j, in.columns - 1) * in.b_line);
        UNROLLED for (size_t i = 0; i < rows; i++) sum[i][j] = splat(0);
    }
    ptrdiff_t fetched = in.fetched;
    const size_t tail = in.depth % LANES;
    if (tail) {
        inner_step(&in, rows, b, in.depth - tail, tail, sum);
        fetch_ahead(in.upcoming, &fetched, in.pace);
    }
    for (size_t k = 0; k < in.depth - tail; k += LANES) {
        inner_step(&in, rows, b, k, LANES, sum);
        fetch_ahead(in.upcoming, &fetched, in.pace);
    }
    o->fetched = fetched;

    UNROLLED for (size_t i = 0; i < rows; i++)
    {
        UNROLLED for (size_t j = 0; j < INNER_COLUMNS; j += PIECE)
        {
            const piece x = sum_each(&sum[i][j]);
            const ptrdiff_t at = (ptrdiff_t)i * in.c_row + (ptrdiff_t)j * in.c_column;
            if (in.c_column == sizeof(real) && in.columns == INNER_COLUMNS) {
                stored_piece *c = (stored_piece *)(in.c + at);
                if (in.adds)
                    *c += x;
                else
                    *c = x;
            } else {
                for (size_t l = 0; l < PIECE && j + l < in.columns; l++)
                    put(in.c + at + (ptrdiff_t)l * in.c_column, x[l], in.adds);
            }
        }
    }
}

static void multiply_inner(const product *p)
{
    const size_t blocks = divide_up(p->m, INNER_ROWS) * divide_up(p->n, INNER_COLUMNS);
    const size_t depth = (p->short_sums ? SHORT_SUM : LONG_SUM) * LANES;
    operands o = {.a_row = p->a.row_stride,
                  .b_line = p->b.class_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .upcoming = p->upcoming,
                  .pace = pace_of(p, blocks * divide_up(p->k, LANES))};
    for (size_t k = 0; k < p->k; k += depth) {
        o.depth = least(depth, p->k - k);
        o.adds = p->adds || k > 0;
        for (size_t j = 0; j < p->n; j += INNER_COLUMNS) {
            o.columns = least(INNER_COLUMNS, p->n - j);
            o.b = corner(p->b, k, j).data;
            for (size_t i = 0, rows; i < p->m; i += rows) {
                rows = block_rows(p->m - i, INNER_ROWS);
                o.a = corner(p->a, i, k).data;
                o.c = corner(p->c, i, j).data;
                UNROLLED for (size_t constant = 1; constant <= INNER_ROWS;
                              constant++) if (rows == constant) inner_block(&o, constant);
            }
        }
    }
}

void multiply_dense(const product *p)
{
    const product other = flipped(*p);
    const size_t thinness = least(p->m, p->n);
    if (p->a.class_stride == sizeof(real) && p->b.row_stride == sizeof(real) && thinness <= 32 &&
        thinness * LANES <= p->k)
        multiply_inner(p->m <= p->n ? p : &other);
    else
        multiply_outer(p->n == 1 || (p->m > 1 && view_is_class_major(&p->c)) ? &other : p);
}
