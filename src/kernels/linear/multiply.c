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

#define IN_TURN_ROWS ((size_t)3)
#define IN_TURN_VECTORS ((size_t)32) /* of a column */

#define SHORT_SUM ((size_t)64)
#define LONG_SUM ((size_t)(ROOMY ? 128 : 256))
#define PACKING_ROWS 24      /* from this many rows of A on, even a contiguous B is packed */
#define MOST_INNER_ROWS 24   /* of A */
#define RESIDENT_BYTES 20480 /* of a thin A at a time, which then stays in the L1 cache */

#define STEP_LINES ((size_t)(ROOMY ? 2 : 1)) /* of the cache: the most that a step fetches */
#define NEAR_BYTES 8192                      /* cover the latency of memory */

/* A prefetch that moves on by `pace` bytes with each step of a block. CPUs drop the requests that
 * come too fast, so lines are asked for twice: also `lead` bytes ahead of `address` in the outer
 * form, and of each load from B in the inner one. */
typedef struct fetch {
    uintptr_t address, pace, lead;
} fetch;

/* With nothing to come, the fetch rests on A: an unmapped address would cost a page walk. */
static fetch fetch_upcoming(const product *p, size_t steps, size_t lead)
{
    if (p->upcoming_bytes == 0)
        return (fetch){(uintptr_t)p->a.data, 0, 0};
    const size_t pace = least(divide_up(p->upcoming_bytes, steps), STEP_LINES * 64);
    return (fetch){(uintptr_t)p->upcoming, pace, lead};
}

/* Into the L1 cache, since Zen 5 drops fewer of those requests. The lines need not exist. */
INLINE void fetch_lines(uintptr_t address, size_t lines)
{
    UNROLL (i, lines)
        __builtin_prefetch(
            (const void *)(address + 64 * i)); /* NOLINT(performance-no-int-to-ptr) */
}

/* One block's share of a product. Strides are in bytes. */
typedef struct operands {
    const char *a, *b;
    char *c;
    ptrdiff_t a_row, a_step, b_line, c_row, c_column;
    size_t depth, columns;
    bool adds;
    bool in_turn; /* the inner form takes one column of B after another */
    fetch fetch;
} operands;

/* The operands, to be read afresh. Otherwise GCC holds their fields through a block's loop, and
 * spills the loop's own pointers. */
INLINE const operands *reread(const operands *o)
{
    __asm__("" : "+r"(o));
    return o;
}

/* A load for so many multiply-adds. GCC would repeat a plain one in each of two or three. */
INLINE vec load_for(size_t uses, const real *from)
{
    typedef vec stored_vec __attribute__((aligned(1), may_alias));
    if (uses == 2 || uses == 3)
        return *(const volatile stored_vec *)from;
    return load(from);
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
            line[j] = load_for(rows, (const real *)b + at[j]);
        UNROLL (i, rows) {
            const vec x = *(const real *)(a + (ptrdiff_t)i * o->a_row) - splat(0);
            UNROLL (j, vectors)
                sum[i][j] = mul_add(x, line[j], sum[i][j]);
        }
        fetch_lines(ahead.address, STEP_LINES);
        fetch_lines(ahead.address + ahead.lead, STEP_LINES);
        ahead.address += ahead.pace;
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

/* The panel of B at (k, j) or, past the last column, the first one further down. */
static fetch fetch_next_panel(const product *p, size_t k, size_t j, size_t depth)
{
    const uintptr_t line = (uintptr_t)p->b.row_stride;
    const uintptr_t offset = j < p->n ? k * line + j * sizeof(real) : (k + depth) * line;
    return (fetch){(uintptr_t)p->b.data + offset, line, STEP_LINES * 64};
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
    const size_t steps = divide_up(p->m, OUTER_ROWS) * divide_up(p->n, width) * p->k;
    const bool packs = p->b.class_stride != sizeof(real) || p->m >= PACKING_ROWS || p->n < LANES;
    operands o = {.a_row = p->a.row_stride,
                  .a_step = p->a.class_stride,
                  .b = (const char *)packed,
                  .b_line = packs ? (ptrdiff_t)(width * sizeof(real)) : p->b.row_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .fetch = fetch_upcoming(p, steps, NEAR_BYTES / 2)};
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
            if (!packs && p->from_memory)
                o.fetch = fetch_next_panel(p, k, j + o.columns, depth);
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

/* The state of an inner block. Lines are held by the end of their whole vectors, so that k counts
 * up to 0. */
typedef struct dots {
    const real *a[INNER_ROWS], *b[INNER_COLUMNS];
    vec sum[INNER_ROWS][INNER_COLUMNS];
    fetch ahead;
} dots;

INLINE void inner_step(dots *d, size_t rows, size_t first, size_t columns, ptrdiff_t k,
                       size_t count)
{
    vec a[INNER_ROWS];
    UNROLL (i, rows)
        a[i] = load_some(d->a[i] + k, count);
    UNROLL (j, columns) {
        const real *at = d->b[first + j] + k;
        const vec b = count == LANES ? load_for(rows, at) : load_partial(at, count);
        fetch_lines((uintptr_t)at + d->ahead.lead, 1);
        UNROLL (i, rows)
            d->sum[i][first + j] = mul_add(a[i], b, d->sum[i][first + j]);
    }
    fetch_lines(d->ahead.address, least(columns, STEP_LINES));
    d->ahead.address += d->ahead.pace;
}

/* Takes `together` columns of B at a time. For a C whose rows have INNER_COLUMNS contiguous values;
 * columns past the last repeat it. */
INLINE void inner_block(const operands *o, size_t rows, size_t together)
{
    const size_t tail = o->depth % LANES;
    const size_t whole = o->depth - tail;
    dots d;
    d.ahead = o->fetch;
    UNROLL (i, rows)
        d.a[i] = (const real *)(o->a + (ptrdiff_t)i * o->a_row) + whole;
    UNROLL (j, INNER_COLUMNS) {
        d.b[j] = (const real *)(o->b + (ptrdiff_t)least(j, o->columns - 1) * o->b_line) + whole;
        UNROLL (i, rows)
            d.sum[i][j] = splat(0);
    }
    UNROLL (j, INNER_COLUMNS / together) {
        for (ptrdiff_t k = -(ptrdiff_t)whole; k != 0; k += LANES)
            inner_step(&d, rows, j * together, together, k, LANES);
        if (tail)
            inner_step(&d, rows, j * together, together, 0, tail);
    }

    const operands out = *reread(o);
    UNROLL (i, rows)
        UNROLL (j, INNER_COLUMNS / PIECE) {
            stored_piece *c = (stored_piece *)(out.c + (ptrdiff_t)i * out.c_row) + j;
            piece x = sum_each(&d.sum[i][j * PIECE]);
            if (out.adds)
                x += *c;
            *c = x;
        }
}

static __attribute__((noinline)) void any_inner_block(const operands *o, size_t rows)
{
    UNROLL (i, INNER_ROWS)
        if (rows == i + 1 && i < IN_TURN_ROWS && o->in_turn)
            inner_block(o, i + 1, 1);
        else if (rows == i + 1)
            inner_block(o, i + 1, INNER_COLUMNS);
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
    /* With so little arithmetic, memory sets the pace. Its prefetchers lose track of short columns
     * that are read side by side. */
    const bool in_turn =
        p->upcoming_bytes && p->m <= IN_TURN_ROWS && p->k <= IN_TURN_VECTORS * LANES;
    const size_t sweeps = in_turn ? INNER_COLUMNS : 1;
    const size_t blocks = divide_up(p->m, INNER_ROWS) * divide_up(p->n, INNER_COLUMNS);
    const size_t steps = blocks * sweeps * divide_up(p->k, LANES);
    const size_t block_bytes = INNER_COLUMNS * stride_size(p->b.class_stride);
    const size_t lead = block_bytes ? round_up(NEAR_BYTES, block_bytes) : 0;
    const size_t resident = RESIDENT_BYTES / sizeof(vec) / p->m;
    const size_t most = least(p->short_sums ? SHORT_SUM : LONG_SUM, resident) * LANES;
    const size_t depth = whole_vectors(divide_up(p->k, divide_up(p->k, most)));
    operands o = {.a_row = p->a.row_stride,
                  .b_line = p->b.class_stride,
                  .c_row = p->c.row_stride,
                  .c_column = p->c.class_stride,
                  .in_turn = in_turn,
                  .fetch = fetch_upcoming(p, steps, lead)};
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
                o.fetch.address += sweeps * divide_up(o.depth, LANES) * o.fetch.pace;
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
