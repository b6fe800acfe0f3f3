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
#define PACKING_ROWS 24      /* from this many rows of A on, even a contiguous B is packed */
#define MOST_INNER_ROWS 24   /* of A */
#define RESIDENT_BYTES 20480 /* of a thin A at a time, which then stays in the L1 cache */

/* A prefetch that moves on by `pace` bytes with each step of a block. It asks for STEP_BYTES at
 * `address`, and for as many `lead` bytes further on. */
typedef struct fetch {
    uintptr_t address, pace, lead;
} fetch;

#define STEP_BYTES ((size_t)(ROOMY ? 128 : 64))

INLINE void fetch_step(fetch *f)
{
    UNROLL (line, STEP_BYTES / 64) {
        prefetch_address(f->address + 64 * line);
        prefetch_address(f->address + 64 * line + f->lead);
    }
    f->address += f->pace;
}

/* Each line is asked for twice, first a page ahead, since Zen 5 drops some requests. With nothing
 * to come, the fetch rests on A: an unmapped address would cost a page walk each time. */
static fetch fetch_upcoming(const product *p, size_t steps)
{
    if (p->upcoming_bytes == 0)
        return (fetch){(uintptr_t)p->a.data, 0, 0};
    return (fetch){(uintptr_t)p->upcoming, least(divide_up(p->upcoming_bytes, steps), STEP_BYTES),
                   4096};
}

/* One block's share of a product. Strides are in bytes. */
typedef struct operands {
    const char *a, *b;
    char *c;
    ptrdiff_t a_row, a_step, b_line, c_row, c_column;
    size_t depth, columns;
    bool adds;
    fetch fetch;
} operands;

/* The operands, to be read afresh. Otherwise GCC holds their fields through a block's loop, and
 * spills the loop's own pointers. */
INLINE const operands *reread(const operands *o)
{
    __asm__("" : "+r"(o));
    return o;
}

/* A load that stays one load. GCC would repeat it in each of up to three multiply-adds. */
INLINE vec load_once(const real *from)
{
    typedef vec stored_vec __attribute__((aligned(1), may_alias));
    return *(const volatile stored_vec *)from;
}

/* The rows of the next block, such that the last blocks are about equal. */
INLINE size_t block_rows(size_t left, size_t most)
{
    return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

INLINE void put(char *to, lane x, bool adds) { *(real *)to = adds ? *(real *)to + x : x; }

/* ---- The outer form ---- */

/* The last vector moves back to end with the columns, and repeats what it overlaps. */
INLINE void outer_block(const operands *o, size_t rows, size_t vectors)
{
    size_t at[MOST_VECTORS];
    vec sum[OUTER_ROWS][MOST_VECTORS];
    UNROLL (j, vectors) {
        at[j] = j + 1 < vectors ? j * LANES : o->columns - LANES;
        UNROLL (i, rows)
            sum[i][j] = splat(0);
    }
    const char *a = o->a;
    const char *b = o->b;
    fetch ahead = o->fetch;
    for (size_t k = o->depth; k > 0; k--, a += o->a_step, b += o->b_line) {
        vec line[MOST_VECTORS];
        UNROLL (j, vectors)
            line[j] = load_once((const real *)b + at[j]);
        UNROLL (i, rows) {
            const vec x = *(const real *)(a + (ptrdiff_t)i * o->a_row) - splat(0);
            UNROLL (j, vectors)
                sum[i][j] = mul_add(x, line[j], sum[i][j]);
        }
        fetch_step(&ahead);
    }

    const operands out = *reread(o);
    UNROLL (i, rows) {
        real *c = (real *)(out.c + (ptrdiff_t)i * out.c_row);
        if (out.adds)
            UNROLL (j, vectors)
                sum[i][j] += load(c + at[j]);
        UNROLL (j, vectors)
            store(c + at[j], sum[i][j]);
    }
}

static __attribute__((noinline)) void any_outer_block(const operands *o, size_t rows)
{
    const size_t vectors = divide_up(o->columns, LANES);
    UNROLL (i, OUTER_ROWS)
        UNROLL (j, MOST_VECTORS)
            if (rows == i + 1 && vectors == j + 1 && (j < OUTER_VECTORS || i < THIN_ROWS))
                outer_block(o, i + 1, j + 1);
}

/* For rows of C that are not whole vectors in memory. */
static void scattered_outer_block(const operands *o, size_t rows)
{
    ALIGNED real sums[OUTER_ROWS][MOST_VECTORS * LANES];
    operands whole = *o;
    whole.c = (char *)sums;
    whole.c_row = sizeof sums[0];
    whole.columns = o->columns < LANES ? LANES : o->columns;
    whole.adds = false;
    any_outer_block(&whole, rows);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)rows; i++)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)o->columns; j++)
            put(o->c + i * o->c_row + j * o->c_column, sums[i][j], o->adds);
}

/* All rows of A times the panel of B that starts at (k, j). */
static void outer_panel(const product *p, size_t k, size_t j, operands *o)
{
    for (size_t i = 0, rows; i < p->m; i += rows) {
        rows = block_rows(p->m - i, OUTER_ROWS);
        o->a = corner(p->a, i, k).data;
        o->c = corner(p->c, i, j).data;
        if (o->c_column == sizeof(real) && o->columns >= LANES)
            any_outer_block(o, rows);
        else
            scattered_outer_block(o, rows);
        o->fetch.address += o->depth * o->fetch.pace;
    }
}

static void multiply_outer(const product *p)
{
    ALIGNED real packed[LONG_SUM * MOST_VECTORS * LANES];
    const size_t width = (p->m <= THIN_ROWS ? MOST_VECTORS : OUTER_VECTORS) * LANES;
    const size_t depth = p->short_sums ? SHORT_SUM : LONG_SUM;
    const bool packs = p->b.class_stride != sizeof(real) || p->m >= PACKING_ROWS || p->n < LANES;
    operands o = {
        .a_row = p->a.row_stride,
        .a_step = p->a.class_stride,
        .b = (const char *)packed,
        .b_line = packs ? (ptrdiff_t)(width * sizeof(real)) : p->b.row_stride,
        .c_row = p->c.row_stride,
        .c_column = p->c.class_stride,
        .fetch = fetch_upcoming(p, divide_up(p->m, OUTER_ROWS) * divide_up(p->n, width) * p->k)};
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
            if (!packs && p->from_memory) /* the next panel: to the right, or else down and left */
                o.fetch = (fetch){(uintptr_t)o.b +
                                      (left > width ? width * sizeof(real)
                                                    : depth * (size_t)o.b_line - j * sizeof(real)),
                                  (uintptr_t)o.b_line, STEP_BYTES};
            outer_panel(p, k, j, &o);
        }
    }
}

/* ---- The inner form ---- */

/* The sum across the lanes of each of PIECE vectors. */
INLINE piece sum_each(const vec *given)
{
    vec x[PIECE];
    UNROLL (i, PIECE)
        x[i] = given[i];
    transpose_pieces(x);
    UNROLL (i, PIECE - 1)
        x[0] += x[i + 1];
    piece pieces[LANES / PIECE];
    memcpy(pieces, x, sizeof pieces);
    UNROLL (i, LANES / PIECE - 1)
        pieces[0] += pieces[i + 1];
    return pieces[0];
}

INLINE void inner_step(const real *const a[], size_t rows, const real *const b[], ptrdiff_t k,
                       size_t count, vec sum[][INNER_COLUMNS])
{
    vec along_a[INNER_ROWS];
    UNROLL (i, rows)
        along_a[i] = count == LANES ? load_once(a[i] + k) : load_partial(a[i] + k, count);
    UNROLL (j, INNER_COLUMNS) {
        const vec along_b = count == LANES ? load_once(b[j] + k) : load_partial(b[j] + k, count);
        UNROLL (i, rows)
            sum[i][j] = mul_add(along_a[i], along_b, sum[i][j]);
    }
}

/* For a C whose rows have INNER_COLUMNS contiguous values. Columns past the last repeat it. */
INLINE void inner_block(const operands *o, size_t rows)
{
    /* Lines are held by the end of their whole vectors, so that k counts up to 0. */
    const size_t tail = o->depth % LANES;
    const size_t whole = o->depth - tail;
    const real *a[INNER_ROWS];
    const real *b[INNER_COLUMNS];
    vec sum[INNER_ROWS][INNER_COLUMNS];
    UNROLL (i, rows)
        a[i] = (const real *)(o->a + (ptrdiff_t)i * o->a_row) + whole;
    UNROLL (j, INNER_COLUMNS) {
        b[j] = (const real *)(o->b + (ptrdiff_t)least(j, o->columns - 1) * o->b_line) + whole;
        UNROLL (i, rows)
            sum[i][j] = splat(0);
    }
    fetch ahead = o->fetch;
    if (tail) {
        inner_step(a, rows, b, 0, tail, sum);
        fetch_step(&ahead);
    }
    for (ptrdiff_t k = -(ptrdiff_t)whole; k != 0; k += LANES) {
        inner_step(a, rows, b, k, LANES, sum);
        fetch_step(&ahead);
    }

    const operands out = *reread(o);
    UNROLL (i, rows)
        UNROLL (j, INNER_COLUMNS / PIECE) {
            stored_piece *c = (stored_piece *)(out.c + (ptrdiff_t)i * out.c_row) + j;
            piece x = sum_each(&sum[i][j * PIECE]);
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
    ALIGNED real sums[INNER_ROWS][INNER_COLUMNS];
    operands whole = *o;
    whole.c = (char *)sums;
    whole.c_row = sizeof sums[0];
    whole.adds = false;
    any_inner_block(&whole, rows);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)rows; i++)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)o->columns; j++)
            put(o->c + i * o->c_row + j * o->c_column, sums[i][j], o->adds);
}

static void multiply_inner(const product *p)
{
    const size_t blocks = divide_up(p->m, INNER_ROWS) * divide_up(p->n, INNER_COLUMNS);
    const size_t resident = RESIDENT_BYTES / sizeof(vec) / p->m;
    const size_t most = least(p->short_sums ? SHORT_SUM : LONG_SUM, resident) * LANES;
    const size_t depth = whole_vectors(divide_up(p->k, divide_up(p->k, most)));
    operands o = {.a_row = p->a.row_stride,
                  .b_line = p->b.class_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .fetch = fetch_upcoming(p, blocks * divide_up(p->k, LANES))};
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
                if (o.c_column == sizeof(real) && o.columns == INNER_COLUMNS)
                    any_inner_block(&o, rows);
                else
                    scattered_inner_block(&o, rows);
                o.fetch.address += divide_up(o.depth, LANES) * o.fetch.pace;
            }
        }
    }
}

void multiply_dense(const product *p)
{
    const product other = flipped(*p);
    const size_t thinness = least(p->m, p->n);
    if (p->a.class_stride == sizeof(real) && p->b.row_stride == sizeof(real) &&
        thinness <= MOST_INNER_ROWS && thinness * LANES <= p->k)
        multiply_inner(p->m <= p->n ? p : &other);
    else
        multiply_outer(p->n == 1 || (p->m > 1 && view_is_class_major(&p->c)) ? &other : p);
}
