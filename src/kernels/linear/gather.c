/* C[line] += value B[index]: the scores of CSR, and the gradient of CSC. A segment's terms are
 * added plainly, and the segments' sums with compensation. */
#include "kernels/linear/entries.h"
#include "simd/sum.h"

#define MOST_VECTORS ((size_t)4)
#define ACCURATE_TERMS ((size_t)16) /* in one plain sum */

static __attribute__((noinline)) const real *staged(const sparse_product *p, size_t entry, size_t n,
                                                    real *spare)
{
    size_t rows[SEGMENT];
    if (p->guards)
        read_indices(&p->x.index, entry, n, rows);
    stage_values(p, entry, n, p->guards ? rows : NULL, spare);
    return spare;
}

/* One output. B is volatile so that GCC does not build vectors from single loads, at a third of
 * the speed. */
INLINE void gather_values(const sparse_product *p, int type, bool in_place, size_t output,
                          ptrdiff_t step)
{
    ALIGNED real spare[SEGMENT];
    const volatile real *b = (const real *)corner(p->b, 0, output).data;
    const size_t segment = p->accurate ? 4 * ACCURATE_TERMS : SEGMENT;
    size_t entry = start_of(&p->x, 0);
    for (size_t line = 0; line < p->x.count; line++) {
        real *c = (real *)corner(p->c, line, output).data;
        real total = *c;
        real excess = 0;
        for (size_t end = start_of(&p->x, line + 1), n; entry < end; entry += n) {
            n = smaller(segment, end - entry);
            const real *x =
                in_place ? (const real *)p->x.values.data + entry : staged(p, entry, n, spare);
            const char *index = p->x.index.data + entry * loss_type_size(type);
            lane sum[4] = {0};
            size_t i = 0;
            for (; i + 4 <= n; i += 4) {
                fetch_entries(x, index, i, type);
                UNROLL (j, 4)
                    sum[j] += x[i + j] * b[(ptrdiff_t)index_at(index, i + j, type) * step];
            }
            for (; i < n; i++)
                sum[0] += x[i] * b[(ptrdiff_t)index_at(index, i, type) * step];
            add_compensated(&total, &excess, (sum[0] + sum[1]) + (sum[2] + sum[3]));
        }
        *c = total;
    }
}

/* Some vectors of outputs, the last of which has `tail` of them. */
INLINE void gather_vectors(const sparse_product *p, int type, bool in_place, size_t output,
                           size_t vectors, size_t tail)
{
    ALIGNED real spare[SEGMENT];
    const char *b = corner(p->b, 0, output).data;
    const char *index = p->x.index.data;
    const ptrdiff_t stride = p->b.row_stride;
    const size_t segment = p->accurate ? ACCURATE_TERMS : SEGMENT;
    const bool straddles = rows_straddle(&p->b);
    size_t entry = start_of(&p->x, 0);
    for (size_t line = 0; line < p->x.count; line++) {
        real *c = (real *)corner(p->c, line, output).data;
        accumulator total[MOST_VECTORS];
        UNROLL (j, vectors)
            total[j] =
                (accumulator){.sum = load_some(c + j * LANES, j + 1 < vectors ? LANES : tail)};
        for (size_t end = start_of(&p->x, line + 1), n; entry < end; entry += n) {
            n = smaller(segment, end - entry);
            const real *x =
                in_place ? (const real *)p->x.values.data + entry : staged(p, entry, n, spare);
            const size_t ahead = smaller(entries_ahead(sizeof(vec)), p->x.nonzeros - entry - n);
            vec sum[MOST_VECTORS] = {0};
            for (size_t i = 0; i < n; i++) {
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
    if (p->outputs == 1) {
        gather_values(p, type, in_place, 0, 1);
        return;
    }
    for (size_t k = 0; k < p->outputs; k += MOST_VECTORS * LANES) {
        const size_t count = smaller(p->outputs - k, MOST_VECTORS * LANES);
        UNROLL (j, MOST_VECTORS)
            if (divide_up(count, LANES) == j + 1)
                gather_vectors(p, type, in_place, k, j + 1, count - j * LANES);
    }
}

void gather(const sparse_product *p)
{
    if ((p->outputs == 1 ? p->b.row_stride : p->b.class_stride) != sizeof(real))
        for (size_t k = 0; k < p->outputs; k++)
            gather_values(p, p->x.index.type, values_in_place(p), k,
                          p->b.row_stride / (ptrdiff_t)sizeof(real));
    else if (!values_in_place(p))
        gather_by(p, p->x.index.type, false);
    else if (p->x.index.type == LOSS_INT32)
        gather_by(p, LOSS_INT32, true);
    else
        gather_by(p, LOSS_INT64, true);
}
