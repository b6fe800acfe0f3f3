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

/* Which long lines are cut depends on the threads, so a line's parts must give the bits of the
 * whole. */
_Static_assert(SEGMENT % (ACCURATE_TERMS * STEP) == 0, "a cut falls between two plain sums");

INLINE void gather_values(const sparse_product *p, stretch s, int type, vec *carried)
{
    const real *b = (const real *)p->b.data;
    const ptrdiff_t stride = p->b.row_stride / (ptrdiff_t)sizeof(real);
    const size_t most = p->accurate ? ACCURATE_TERMS * STEP : SEGMENT;
    const bool may_be_plain = stride == 1 && !s.is_part;
    view c = corner(p->c, s.line, 0);
    for (size_t i = 0; i < s.lines; i++, c = corner(c, 1, 0)) {
        real *sum = (real *)c.data;
        size_t left = end_in(&s, i) - s.entry;
        s.entry += left;
        if (__builtin_expect(may_be_plain && left <= most, 1)) {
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

static __attribute__((noinline)) void gather_one(const sparse_product *p, const stretch *s,
                                                 vec *carried)
{
    if (p->x.index.type == LOSS_INT32)
        gather_values(p, *s, LOSS_INT32, carried);
    else
        gather_values(p, *s, LOSS_INT64, carried);
}

/* ---- Several outputs ---- */

/* Adds a segment's terms to some vectors of outputs, the last of which has `tail` of them. */
INLINE void add_rows(view b, entry_run s, size_t n, size_t ahead, int type, size_t vectors,
                     size_t tail, vec *sum)
{
    const bool straddles = rows_straddle(&b);
    size_t i = 0;
    do {
        fetch_entries(s.values, s.indices, i, type);
        fetch_row(b.data, index_at(s.indices, i + ahead, type), b.row_stride, vectors * sizeof(vec),
                  straddles);
        const real *row = (const real *)corner(b, index_at(s.indices, i, type), 0).data;
        UNROLL (j, vectors)
            sum[j] = mul_add(splat(s.values[i]),
                             load_some(row + j * LANES, j + 1 < vectors ? LANES : tail), sum[j]);
    } while (++i < n);
}

INLINE void gather_vectors(const sparse_product *p, stretch s, size_t vectors, size_t tail,
                           vec *carried)
{
    const view b = p->b;
    const int type = p->x.index.type;
    const size_t most = p->accurate ? ACCURATE_TERMS : SEGMENT;
    const size_t nonzeros = p->x.nonzeros;
    s.run.indices = corner(p->x.index, s.entry, 0).data; /* never a copy, since it looks ahead */
    view row = corner(p->c, s.line, 0);
    for (size_t i = 0; i < s.lines; i++, row = corner(row, 1, 0)) {
        real *c = (real *)row.data;
        accumulator total[MOST_VECTORS];
        UNROLL (j, vectors)
            total[j] =
                (accumulator){.sum = load_some(c + j * LANES, j + 1 < vectors ? LANES : tail),
                              .compensation = carried[j]};
        for (size_t end = end_in(&s, i), n; s.entry < end; s.entry += n) {
            n = smaller(most, end - s.entry);
            const size_t ahead = smaller(entries_ahead(sizeof(vec)), nonzeros - s.entry - n);
            vec sum[MOST_VECTORS];
            UNROLL (j, vectors)
                sum[j] = splat(0);
            if (type == LOSS_INT32)
                add_rows(b, s.run, n, ahead, LOSS_INT32, vectors, tail, sum);
            else
                add_rows(b, s.run, n, ahead, LOSS_INT64, vectors, tail, sum);
            s.run = skip_entries(s.run, n, type);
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

static __attribute__((noinline)) void gather_several(const sparse_product *p, const stretch *s,
                                                     vec *carried)
{
    UNROLL (j, MOST_VECTORS)
        if (divide_up(p->outputs, LANES) == j + 1)
            gather_vectors(p, *s, j + 1, p->outputs - j * LANES, carried);
}

void gather(const sparse_product *p)
{
    const bool has_vectors = p->outputs > 1 && p->b.class_stride == sizeof(real);
    line_reader r;
    vec carried[MOST_VECTORS] = {0}; /* compensations of a line that is cut, and otherwise 0 */
    sparse_product some = *p;
    for (size_t k = 0; k < p->outputs; k += some.outputs) {
        some.b = corner(p->b, 0, k);
        some.c = corner(p->c, 0, k);
        some.outputs = has_vectors ? smaller(p->outputs - k, MOST_VECTORS * LANES) : 1;
        for (r.stretch = (stretch){0}; next_stretch(p, has_vectors ? 0 : STEP, &r);)
            (has_vectors ? gather_several : gather_one)(&some, &r.stretch, carried);
    }
}
