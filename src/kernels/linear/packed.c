/* Goto's product. A block of A is copied for the L2 cache, and a panel of B for the L1 cache,
 * converting both; a block of C stays in registers. Meanwhile the next of each is fetched. */
#include "core/routes.h"
#include "kernels/linear/packing.h"

#define PANEL (BLOCK_VECTORS * LANES)

/* A prefetch of the cache lines of some runs of memory. */
typedef struct prefetcher {
    uintptr_t run, offset, run_bytes, stride;
    size_t lines, pace; /* left; at each block */
} prefetcher;

static prefetcher prefetcher_of(view v, size_t rows, size_t columns, size_t blocks)
{
    const bool flips = view_is_class_major(&v);
    const view runs = flips ? transposed(v) : v;
    if (LANES == 1 || rows == 0 || columns == 0 ||
        runs.class_stride != (ptrdiff_t)loss_type_size(v.type))
        return (prefetcher){0};
    const bool aligned = ((uintptr_t)v.data | (uintptr_t)runs.row_stride) % CACHE_LINE == 0;
    const size_t across =
        divide_up((flips ? rows : columns) * loss_type_size(v.type), CACHE_LINE) + !aligned;
    const size_t lines = across * (flips ? columns : rows);
    return (prefetcher){(uintptr_t)v.data,          0,     CACHE_LINE * across,
                        (uintptr_t)runs.row_stride, lines, divide_up(lines, blocks)};
}

INLINE void fetch_some(prefetcher *given)
{
    prefetcher w = *given;
    const size_t count = smaller(w.pace, w.lines);
    for (size_t i = 0; i < count; i++) {
        prefetch_address(w.run + w.offset);
        w.offset += CACHE_LINE;
        if (w.offset == w.run_bytes) {
            w.offset = 0;
            w.run += w.stride;
        }
    }
    w.lines -= count;
    *given = w;
}

/* Rows of a whole panel's width. */
INLINE void panel_block(const operands *o, size_t rows, bool in_pairs)
{
    vec sum[BLOCK_ROWS][BLOCK_VECTORS];
    UNROLL (i, rows) {
        const uintptr_t c = (uintptr_t)o->c + i * (uintptr_t)o->c_row;
        fetch_lines(c, divide_up(PANEL * sizeof(real), CACHE_LINE));
        fetch_lines(c + PANEL * sizeof(real) - 1, 1);
        UNROLL (j, BLOCK_VECTORS)
            sum[i][j] = splat(0);
    }
    const char *a = o->a;
    const real *b = (const real *)o->b;
    for (size_t k = o->depth; k > 0; k--, a += o->a_step, b += PANEL) {
        vec line[BLOCK_VECTORS];
        UNROLL (j, BLOCK_VECTORS)
            line[j] = load_for(rows, b + j * LANES);
        UNROLL (i, rows) {
            const vec x = splat(*(const real *)(a + (ptrdiff_t)i * o->a_row));
            UNROLL (j, BLOCK_VECTORS) /* NOLINTNEXTLINE(bugprone-branch-clone) */
                sum[i][j] = in_pairs ? mul_add_pairs(x, line[j], sum[i][j])
                                     : mul_add(x, line[j], sum[i][j]);
        }
    }

    const operands out = *reread(o);
    UNROLL (i, rows) {
        real *c = (real *)(out.c + (ptrdiff_t)i * out.c_row);
        UNROLL (j, BLOCK_VECTORS)
            store(c + j * LANES, out.adds ? sum[i][j] + load(c + j * LANES) : sum[i][j]);
    }
}

/* A last panel is padded with zeros. */
static __attribute__((noinline)) void edge_of_pairs(const operands *o, size_t rows)
{
    ALIGNED real sums[BLOCK_ROWS * PANEL];
    const operands padded = buffered(o, sums, PANEL);
    UNROLL (i, BLOCK_ROWS)
        if (rows == i + 1)
            panel_block(o->columns < PANEL ? &padded : o, i + 1, true);
    if (o->columns < PANEL)
        put_block(o, &padded, rows);
}

bool can_multiply_pairs(void)
{
    return has_pairs() && route_is_wanted(ROUTE_BFLOAT16, pairs_pay());
}

void multiply_packed(const product *p, void *space)
{
    const bool in_pairs = HAS_PAIRS && p->in_pairs && route_was_taken(ROUTE_BFLOAT16);
    const size_t most_depth = (p->short_sums ? SHORT_SUM : PACKED_DEPTH) << in_pairs;
    const size_t step = round_up(divide_up(p->k, divide_up(p->k, most_depth)), 32);
    const size_t blocks = divide_up(p->m, BLOCK_ROWS);
    const view b = transposed(p->b);

    /* A keeps its orientation, so that copying it transposes nothing. */
    const bool by_depth = view_is_class_major(&p->a);
    const size_t pitch =
        round_up((by_depth ? p->m : PACKED_DEPTH) * sizeof(real), CACHE_LINE) | CACHE_LINE;
    real *panel = space;
    real *copy_of_a = panel + PANEL * PACKED_DEPTH;
    operands o = {.b = (const char *)panel,
                  .a_row = (ptrdiff_t)(by_depth ? sizeof(real) : pitch),
                  .a_step = (ptrdiff_t)(by_depth ? pitch : sizeof(real)),
                  .b_line = PANEL * sizeof(real),
                  .c_row = p->c.row_stride,
                  .c_column = sizeof(real),
                  .fetch = {(uintptr_t)panel}};

    for (size_t k = 0; k < p->k; k += step) {
        const size_t depth = smaller(step, p->k - k);
        const size_t next_depth = smaller(step, p->k - k - depth);
        const size_t next_k = next_depth ? k + depth : 0;
        o.depth = divide_up(depth, 1U << in_pairs);
        o.adds = p->adds || k > 0;
        pack(&p->a, &(block){0, p->m, k, depth},
             &(tile){copy_of_a, (ptrdiff_t)(pitch / sizeof(real)), by_depth}, in_pairs);
        prefetcher next_a = prefetcher_of(corner(p->a, 0, next_k), p->m, next_depth,
                                          blocks * divide_up(p->n, PANEL));
        for (size_t j = 0; j < p->n; j += PANEL) {
            o.columns = smaller(PANEL, p->n - j);
            if (o.columns < (in_pairs ? PANEL : LANES))
                memset(panel, 0, o.depth * PANEL * sizeof(real));
            pack(&b, &(block){j, o.columns, k, depth}, &(tile){panel, PANEL, true}, in_pairs);
            const bool wraps = j + PANEL >= p->n;
            const size_t next_j = wraps ? 0 : j + PANEL;
            prefetcher next_b =
                prefetcher_of(corner(b, next_j, wraps ? next_k : k), smaller(PANEL, p->n - next_j),
                              wraps ? next_depth : depth, blocks);
            for (size_t i = 0, rows; i < p->m; i += rows) {
                rows = block_rows(p->m - i, BLOCK_ROWS);
                o.a = (const char *)copy_of_a + (ptrdiff_t)i * o.a_row;
                o.c = corner(p->c, i, j).data;
                fetch_some(&next_a);
                fetch_some(&next_b);
                const bool is_whole = rows == BLOCK_ROWS && o.columns == PANEL;
                if (is_whole && in_pairs)
                    panel_block(&o, BLOCK_ROWS, true);
                else if (is_whole)
                    panel_block(&o, BLOCK_ROWS, false);
                else if (in_pairs)
                    edge_of_pairs(&o, rows);
                else
                    multiply_block(&o, rows);
            }
        }
    }
}
