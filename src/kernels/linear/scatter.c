/* C[index] += value B[line]: the gradient of CSR, the scores of CSC, and both of COO. */
#include "kernels/linear/entries.h"
#include "simd/sum.h"

/* ---- In place, for any number of outputs ---- */

#define HAS_ACCOUNT 128 /* in a ledger's count */
#define MOST_VECTORS ((size_t)4)

/* The forms of a row of C, besides so many vectors. */
enum { ONE_VALUE = MOST_VECTORS + 1, LONG_ROW, STRIDED_ROW };

INLINE real *totals_of(const sparse_product *p, size_t account)
{
    return (real *)(p->ledger->totals + account * account_bytes(p->outputs, sizeof(real)));
}

INLINE size_t vectors_in(size_t form, size_t outputs)
{
    return form <= MOST_VECTORS ? form : form == LONG_ROW ? divide_up(outputs, LANES) : 0;
}

/* The values in the j-th of some vectors. */
INLINE size_t width_of(size_t j, size_t vectors, size_t outputs)
{
    return j + 1 < vectors ? LANES : outputs - j * LANES;
}

/* Calls nothing, which would cost the loop around it its registers. */
INLINE void deposit(const sparse_product *p, size_t index, size_t form, size_t outputs)
{
    ledger *l = p->ledger;
    const bool is_first = l->counts[index] < HAS_ACCOUNT;
    if (is_first) {
        l->account[index] = atomic_fetch_add_explicit(&l->used, 1, memory_order_relaxed);
        l->holder[l->account[index]] = index;
    }
    l->counts[index] = HAS_ACCOUNT;
    real *sums = totals_of(p, l->account[index]);
    real *row = (real *)corner(p->c, index, 0).data;
    const size_t vectors = vectors_in(form, outputs);
    for (size_t j = 0; j < vectors; j++, sums += LANES, row += LANES) {
        const size_t n = width_of(j, vectors, outputs);
        accumulator a = {0};
        if (!is_first)
            a = (accumulator){.sum = load_some(sums, n), .excess = load_some(sums + outputs, n)};
        add_block(&a, load_some(row, n));
        store_some(sums, a.sum, n);
        store_some(sums + outputs, a.excess, n);
        store_some(row, splat(0), n);
    }
    for (size_t k = 0; vectors == 0 && k < outputs; k++) {
        real *c = (real *)corner(p->c, index, k).data;
        if (is_first)
            sums[k] = sums[outputs + k] = 0;
        add_compensated(sums + k, sums + outputs + k, *c);
        *c = 0;
    }
}

void settle(const sparse_product *p)
{
    for (size_t account = 0, used = p->ledger->used; account < used; account++) {
        const real *sums = totals_of(p, account);
        for (size_t k = 0; k < p->outputs; k++)
            *(real *)corner(p->c, p->ledger->holder[account], k).data += sums[k];
    }
}

/* One line's entries, whose row of B is `b`. */
INLINE void add_line(const sparse_product *p, size_t entry, size_t end, const real *b, int type,
                     size_t form)
{
    const size_t outputs = form == ONE_VALUE ? 1 : p->outputs;
    const size_t vectors = vectors_in(form, outputs);
    const size_t row_bytes = vectors ? vectors * sizeof(vec) : sizeof(real);
    const size_t ahead = smaller(entries_ahead(row_bytes), p->x.nonzeros - end);
    const real *values = (const real *)p->x.values.data;
    const char *indices = p->x.index.data;
    const view c = p->c;
    const bool straddles = vectors && rows_straddle(&c);
    uint8_t *counts = p->accurate ? p->ledger->counts : NULL;
    vec held[MOST_VECTORS];
    for (size_t j = 0; form <= MOST_VECTORS && j < form; j++)
        held[j] = load_some(b + j * LANES, width_of(j, vectors, outputs));
    for (; entry < end; entry++) {
        const size_t index = index_at(indices, entry, type);
        const size_t later = index_at(indices, entry + ahead, type);
        fetch_row(c.data, later, c.row_stride, row_bytes, straddles);
        const lane x = values[entry];
        real *row = (real *)corner(c, index, 0).data;
        for (size_t j = 0; j < vectors; j++) {
            const size_t n = width_of(j, vectors, outputs);
            const vec factor = form == LONG_ROW ? load_some(b + j * LANES, n) : held[j];
            store_some(row + j * LANES, mul_add(splat(x), factor, load_some(row + j * LANES, n)),
                       n);
        }
        for (size_t k = 0; vectors == 0 && k < outputs; k++)
            *(real *)corner(c, index, k).data += x * b[k];
        if (!counts)
            continue;
        fetch_row(counts, later, 1, 1, false);
        if (__builtin_expect(++counts[index] % HAS_ACCOUNT == PLAIN_TERMS, 0))
            deposit(p, index, form, outputs);
    }
}

/* For lines that have starts and values in place. `numbers`, if given, are their rows of B. */
INLINE void add_lines(const sparse_product *p, const size_t *numbers, int type, size_t form)
{
    for (size_t line = 0; line < p->x.count; line++) {
        const size_t row = numbers ? numbers[line] : line;
        if (!p->accurate || !row_is_zero(&p->b, row, p->outputs))
            add_line(p, start_of(&p->x, line), start_of(&p->x, line + 1),
                     (const real *)corner(p->b, row, 0).data, type, form);
    }
}

INLINE void add_lines_by(const sparse_product *p, const size_t *numbers, int type)
{
    const size_t vectors = divide_up(p->outputs, LANES);
    if (p->outputs == 1)
        add_lines(p, numbers, type, ONE_VALUE);
    else if (p->c.class_stride != sizeof(real))
        add_lines(p, numbers, type, STRIDED_ROW);
    else if (vectors > MOST_VECTORS)
        add_lines(p, numbers, type, LONG_ROW);
    else
        UNROLL (i, MOST_VECTORS)
            if (vectors == i + 1)
                add_lines(p, numbers, type, i + 1);
}

static __attribute__((noinline)) void add_any_lines(const sparse_product *p, const size_t *numbers)
{
    if (p->x.index.type == LOSS_INT32)
        add_lines_by(p, numbers, LOSS_INT32);
    else
        add_lines_by(p, numbers, LOSS_INT64);
}

/* Copies the portion's share of n entries into a small matrix, and adds that. The first entry is
 * of *line, or of a later one. */
static void add_copied(const sparse_product *p, size_t entry, size_t n, size_t *line)
{
    const sparse_lines *x = &p->x;
    ALIGNED real value[SEGMENT];
    ALIGNED size_t index[SEGMENT + MOST_AHEAD];
    size_t number[SEGMENT];
    size_t start[SEGMENT + 1];
    uint16_t kept_before[SEGMENT + 1];
    read_indices(&x->index, entry, n, index);
    stage_values(p, entry, n, NULL, value);
    const portion own = p->portion;
    const unsigned shift = p->run_bits;
    size_t kept = 0;
    for (size_t i = 0; i < n; i++) {
        const size_t at = index[i];
        prefetch(x->index.data, (ptrdiff_t)(entry + i + 2 * SEGMENT) * x->index.row_stride);
        prefetch(x->values.data, (ptrdiff_t)(entry + i + 2 * SEGMENT) * x->values.row_stride);
        kept_before[i] = (uint16_t)kept;
        index[kept] = at;
        value[kept] = value[i];
        kept += (at >> shift & (own.count - 1)) == own.number;
    }
    kept_before[n] = (uint16_t)kept;

    size_t lines = start[0] = 0;
    for (size_t i = 0; i < n;) {
        const size_t current = x->line.data ? index_in(&x->line, entry + i) : *line;
        const size_t end = x->line.data ? i + 1 : start_of(x, current + 1) - entry;
        *line += end <= n;
        i = smaller(end, n);
        if (kept_before[i] == start[lines])
            continue;
        lines += lines == 0 || number[lines - 1] != current;
        number[lines - 1] = current;
        start[lines] = kept_before[i];
    }
    const int type = sizeof(size_t) == 8 ? LOSS_INT64 : LOSS_INT32;
    memset(index + kept, 0, MOST_AHEAD * sizeof *index);
    sparse_product copied = *p;
    copied.x = (sparse_lines){matrix_at(value, sizeof(real), 0, REAL_TYPE),
                              matrix_at(index, sizeof(size_t), 0, type),
                              matrix_at(start, sizeof(size_t), 0, type),
                              {0},
                              0,
                              lines,
                              kept + MOST_AHEAD};
    for (size_t i = 0; i < smaller(kept, entries_ahead(p->outputs * sizeof(real))); i++)
        fetch_row(p->c.data, index[i], p->c.row_stride,
                  smaller(p->outputs, MOST_VECTORS * LANES) * sizeof(real), false);
    add_any_lines(&copied, number);
}

void scatter(const sparse_product *p)
{
    if (p->portion.count == 1 && !p->x.line.data && values_in_place(p)) {
        add_any_lines(p, NULL);
        return;
    }
    size_t line = 0;
    const size_t end = start_of(&p->x, p->x.count);
    for (size_t entry = start_of(&p->x, 0); entry < end; entry += SEGMENT)
        add_copied(p, entry, smaller(SEGMENT, end - entry), &line);
}

/* ---- Into doubled sums, for one output whose features are few beside the entries ---- */

/* A double for floats; for doubles, a plain sum and what it has dropped. */
typedef double doubled __attribute__((vector_size(2 * sizeof(lane))));

#if LOSS_REAL_BITS == 32
INLINE void add_doubly(doubled *sum, double x) { *sum += x; }
INLINE double value_of(doubled sum) { return sum[0]; }
#else
INLINE void add_doubly(doubled *sum, double x)
{
    const doubled before = *sum;
    *sum = before + (doubled){x, (before[0] - (before[0] + x)) + x};
}
INLINE double value_of(doubled sum) { return sum[0] + (isnan(sum[1] - sum[1]) ? 0 : sum[1]); }
#endif

INLINE void scatter_doubled_by(const sparse_product *p, int type, bool in_place)
{
    ALIGNED real spare[SEGMENT];
    const sparse_lines lines = p->x;
    const real *factors = (const real *)p->b.data;
    doubled *sums = (doubled *)(void *)p->c.data;
    for (size_t line = 0, end = start_of(&lines, 0); line < lines.count; line++) {
        const lane g = factors[line];
        size_t entry = end;
        end = start_of(&lines, line + 1);
        for (; g != 0 && entry < end; entry += SEGMENT) {
            const size_t n = smaller(SEGMENT, end - entry);
            if (!in_place)
                stage_values(p, entry, n, NULL, spare);
            const real *x = in_place ? (const real *)lines.values.data + entry : spare;
            const char *index = lines.index.data + entry * loss_type_size(type);
            size_t i = 0;
            for (; i + 4 <= n; i += 4) {
                fetch_entries(x, index, i, type);
                UNROLL (j, 4)
                    add_doubly(sums + index_at(index, i + j, type), x[i + j] * g);
            }
            for (; i < n; i++)
                add_doubly(sums + index_at(index, i, type), x[i] * g);
        }
    }
}

void scatter_doubled(const sparse_product *p)
{
    if (!values_in_place(p))
        scatter_doubled_by(p, p->x.index.type, false);
    else if (p->x.index.type == LOSS_INT32)
        scatter_doubled_by(p, LOSS_INT32, true);
    else
        scatter_doubled_by(p, LOSS_INT64, true);
}

void add_doubled(view to, view sums, size_t rows, size_t columns)
{
    ALIGNED real totals[SEGMENT];
    to.adds = true;
    for (size_t first = 0; first < rows; first += SEGMENT) {
        const size_t n = smaller(SEGMENT, rows - first);
        memset(totals, 0, n * sizeof(real));
        for (size_t k = 0; k < columns; k++) {
            const doubled *sum = (const doubled *)(void *)corner(sums, first, k).data;
            for (size_t i = 0; i < n; i++)
                totals[i] += (lane)value_of(sum[i]);
        }
        store_run(totals, &(block){first, n, 0, 1}, &to);
    }
}
