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

INLINE void gather_values(const sparse_product *p, stretch s, int type, size_t output, vec *carried)
{
    const real *b = (const real *)corner(p->b, 0, output).data;
    const ptrdiff_t stride = p->b.row_stride / (ptrdiff_t)sizeof(real);
    const size_t most = p->accurate ? ACCURATE_TERMS * STEP : SEGMENT;
    const size_t too_long = stride == 1 && !s.is_part ? most + 1 : 0; /* for one plain sum */
    view c = corner(p->c, s.line, output);
    for (size_t i = 0; i < s.lines; i++, c = corner(c, 1, 0)) {
        real *sum = (real *)c.data;
        size_t left = end_in(&s, i) - s.entry;
        s.entry += left;
        if (__builtin_expect(left < too_long, 1)) {
            *sum += sum_of_segment(s.run, left, type, b, 1);
            s.run = skip_entries(s.run, left, type);
            continue;
        }
        accumulator total = {.sum = splat(*sum), .compensation = *carried};
        for (size_t n; left > 0; left -= n, s.run = skip_entries(s.run, n, type)) {
            n = smaller(most, left);
            add_block(&total, splat(sum_of_segment(s.run, n, type, b, stride)));
        }
        *sum = first_lane(total.sum);
        *carried = s.is_cut ? total.compensation : splat(0);
    }
}

/* ---- Several outputs ---- */

/* Some vectors of outputs, the last of which has `tail` of them. */
INLINE void gather_vectors(const sparse_product *p, stretch s, int type, size_t output,
                           size_t vectors, size_t tail, vec *carried)
{
    const char *b = corner(p->b, 0, output).data;
    const char *index = p->x.index.data;
    const ptrdiff_t stride = p->b.row_stride;
    const size_t most = p->accurate ? ACCURATE_TERMS : SEGMENT;
    const bool straddles = rows_straddle(&p->b);
    const size_t nonzeros = p->x.nonzeros;
    const real *x = s.run.values;
    view row_of_c = corner(p->c, s.line, output);
    for (size_t line = 0, entry = s.entry; line < s.lines;
         line++, row_of_c = corner(row_of_c, 1, 0)) {
        real *c = (real *)row_of_c.data;
        accumulator total[MOST_VECTORS];
        UNROLL (j, vectors)
            total[j] =
                (accumulator){.sum = load_some(c + j * LANES, j + 1 < vectors ? LANES : tail),
                              .compensation = carried[j]};
        for (size_t end = end_in(&s, line), n; entry < end; entry += n, x += n) {
            n = smaller(most, end - entry);
            const size_t ahead = smaller(entries_ahead(sizeof(vec)), nonzeros - entry - n);
            vec sum[MOST_VECTORS];
            UNROLL (j, vectors)
                sum[j] = splat(0);
            for (size_t i = 0; i < n; i++) {
                fetch_entries(x, index + entry * loss_type_size(type), i, type);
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
        if (s.is_part)
            UNROLL (j, vectors)
                carried[j] = s.is_cut ? total[j].compensation : splat(0);
    }
}

INLINE void gather_vectors_by(const sparse_product *p, const stretch *s, int type, size_t output,
                              vec *carried)
{
    const size_t count = smaller(p->outputs - output, MOST_VECTORS * LANES);
    UNROLL (j, MOST_VECTORS)
        if (divide_up(count, LANES) == j + 1)
            gather_vectors(p, *s, type, output, j + 1, count - j * LANES, carried);
}

static __attribute__((noinline)) void gather_several(const sparse_product *p, const stretch *s,
                                                     size_t output, vec *carried)
{
    if (p->x.index.type == LOSS_INT32)
        gather_vectors_by(p, s, LOSS_INT32, output, carried);
    else
        gather_vectors_by(p, s, LOSS_INT64, output, carried);
}

static __attribute__((noinline)) void gather_one(const sparse_product *p, const stretch *s,
                                                 size_t output, vec *carried)
{
    if (p->x.index.type == LOSS_INT32)
        gather_values(p, *s, LOSS_INT32, output, carried);
    else
        gather_values(p, *s, LOSS_INT64, output, carried);
}

void gather(const sparse_product *p)
{
    const bool has_vectors = p->outputs > 1 && p->b.class_stride == sizeof(real);
    line_reader r;
    vec carried[MOST_VECTORS] = {0}; /* compensations of a line that is cut, and otherwise 0 */
    for (size_t k = 0; k < p->outputs; k += has_vectors ? MOST_VECTORS * LANES : 1)
        for (r.stretch = (stretch){0}; next_stretch(p, has_vectors ? 0 : STEP, &r);)
            (has_vectors ? gather_several : gather_one)(p, &r.stretch, k, carried);
}
