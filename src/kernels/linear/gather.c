/* C[line] += value B[index]: the scores of CSR, and the gradient of CSC. A segment's terms are
 * added plainly, and the segments' sums with compensation. */
#include "kernels/linear/entries.h"
#include "simd/sum.h"

#define MOST_VECTORS ((size_t)4)    /* whose sums and totals stay in registers */
#define ACCURATE_TERMS ((size_t)16) /* in one plain sum */

/* ---- One output ---- */

INLINE step_terms terms_at(entry_run s, int type, const real *b, ptrdiff_t stride)
{
    step_terms t;
    UNROLL (h, 2) {
        lane met[4];
        UNROLL (j, 4)
            met[j] = b[(ptrdiff_t)index_at(s.indices, 4 * h + j, type) * stride];
        t.half[h] =
            *(const stored_quartet *)(s.values + 4 * h) * (quartet){met[0], met[1], met[2], met[3]};
    }
    return t;
}

INLINE lane sum_of_segment(entry_run s, size_t n, int type, const real *b, ptrdiff_t stride)
{
    quartet sum = {0};
    for (; n > STEP; n -= STEP, s = next_step(s, type)) {
        const step_terms t = terms_at(s, type, b, stride);
        sum += t.half[0] + t.half[1];
    }
    fetch_entries(s.values, s.indices, 0, type);
    step_terms last = terms_at(s, type, b, stride);
    keep_first(&last, n);
    sum += last.half[0] + last.half[1];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE size_t longest_segment(const sparse_product *p)
{
    return p->accurate ? ACCURATE_TERMS * STEP : SEGMENT;
}

/* Returns the first line that it has left. */
INLINE size_t gather_short_lines_by(const sparse_product *p, size_t line, int type)
{
    const real *b = (const real *)p->b.data;
    const view c = p->c;
    const size_t most = longest_segment(p);
    cursor w = cursor_at(p, line);
    entry_run s;
    for (size_t n; take_line(&w, line, type, most, &s, &n); line++)
        *(real *)corner(c, line, 0).data += sum_of_segment(s, n, type, b, 1);
    return line;
}

static __attribute__((noinline)) size_t gather_short_lines(const sparse_product *p, size_t line)
{
    return p->x.index.type == LOSS_INT32 ? gather_short_lines_by(p, line, LOSS_INT32)
                                         : gather_short_lines_by(p, line, LOSS_INT64);
}

/* Which lines are short depends on the threads, so this gives those the same bits. */
static void gather_line(const sparse_product *p, size_t line, size_t output)
{
    segment_copy spare;
    const real *b = (const real *)corner(p->b, 0, output).data;
    const ptrdiff_t stride = p->b.row_stride / (ptrdiff_t)sizeof(real);
    real *c = (real *)corner(p->c, line, output).data;
    accumulator total = {.sum = splat(*c)};
    const size_t end = start_of(&p->x, line + 1);
    for (size_t entry = start_of(&p->x, line), n; entry < end; entry += n) {
        n = smaller(longest_segment(p), end - entry);
        const entry_run s = stage_segment(p, entry, n, &spare);
        add_block(&total, splat(p->x.index.type == LOSS_INT32
                                    ? sum_of_segment(s, n, LOSS_INT32, b, stride)
                                    : sum_of_segment(s, n, LOSS_INT64, b, stride)));
    }
    *c = first_lane(total.sum) + 0; /* as for a short line, -0 becomes 0 */
}

static void gather_values(const sparse_product *p, size_t output)
{
    const bool walks = p->outputs == 1 && p->b.row_stride == sizeof(real) && values_in_place(p);
    for (size_t line = 0; line < p->x.count; line++) {
        line = walks ? gather_short_lines(p, line) : line;
        if (line < p->x.count)
            gather_line(p, line, output);
    }
}

/* ---- Several outputs ---- */

/* Some vectors of outputs, the last of which has `tail` of them. */
INLINE void gather_vectors(const sparse_product *p, int type, bool in_place, size_t output,
                           size_t vectors, size_t tail)
{
    segment_copy spare;
    const char *b = corner(p->b, 0, output).data;
    const char *index = p->x.index.data;
    const char *values = p->x.values.data;
    const ptrdiff_t stride = p->b.row_stride;
    const size_t most = p->accurate ? ACCURATE_TERMS : SEGMENT;
    const bool straddles = rows_straddle(&p->b);
    size_t entry = start_of(&p->x, 0);
    for (size_t line = 0; line < p->x.count; line++) {
        real *c = (real *)corner(p->c, line, output).data;
        accumulator total[MOST_VECTORS];
        UNROLL (j, vectors)
            total[j] =
                (accumulator){.sum = load_some(c + j * LANES, j + 1 < vectors ? LANES : tail)};
        for (size_t end = start_of(&p->x, line + 1), n; entry < end; entry += n) {
            n = smaller(most, end - entry);
            const real *x =
                in_place ? (const real *)values + entry : stage_segment(p, entry, n, &spare).values;
            const size_t ahead = smaller(entries_ahead(sizeof(vec)), p->x.nonzeros - entry - n);
            vec sum[MOST_VECTORS];
            UNROLL (j, vectors)
                sum[j] = splat(0);
            for (size_t i = 0; i < n; i++) {
                fetch_entries(values, index, entry + i, type);
                fetch_row(b, index_at(index, entry + i + ahead, type), stride,
                          vectors * sizeof(vec), straddles);
                const real *row =
                    (const real *)(b + (ptrdiff_t)index_at(index, entry + i, type) * stride);
                UNROLL (j, vectors)
                    sum[j] =
                        mul_add(splat(x[i]),
                                load_some(row + j * LANES, j + 1 < vectors ? LANES : tail), sum[j]);
            }
            UNROLL (j, vectors)
                add_block(&total[j], sum[j]);
        }
        UNROLL (j, vectors)
            store_some(c + j * LANES, total[j].sum, j + 1 < vectors ? LANES : tail);
    }
}

INLINE void gather_by(const sparse_product *p, int type, bool in_place)
{
    for (size_t k = 0; k < p->outputs; k += MOST_VECTORS * LANES) {
        const size_t count = smaller(p->outputs - k, MOST_VECTORS * LANES);
        UNROLL (j, MOST_VECTORS)
            if (divide_up(count, LANES) == j + 1)
                gather_vectors(p, type, in_place, k, j + 1, count - j * LANES);
    }
}

void gather(const sparse_product *p)
{
    if (p->outputs == 1 || p->b.class_stride != sizeof(real))
        for (size_t k = 0; k < p->outputs; k++)
            gather_values(p, k);
    else if (!values_in_place(p))
        gather_by(p, p->x.index.type, false);
    else if (p->x.index.type == LOSS_INT32)
        gather_by(p, LOSS_INT32, true);
    else
        gather_by(p, LOSS_INT64, true);
}
