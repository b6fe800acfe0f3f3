/* C[index] += value B[line]: the gradient of CSR, the scores of CSC, and both of COO. */
#include "kernels/linear/entries.h"
#include "simd/sum.h"

/* ---- In place, for any number of outputs ---- */

#define HAS_ACCOUNT 128 /* in a ledger's count */
_Static_assert(PLAIN_TERMS < HAS_ACCOUNT, "a count has 7 bits");
#define MOST_VECTORS ((size_t)4)

/* The forms of a row of C, besides so many vectors. */
enum { ONE_VALUE = MOST_VECTORS + 1, LONG_ROW, STRIDED_ROW };

/* Rows of C on their way to their totals. Each waits for a few later ones, while first its
 * account's number and then its totals arrive in the cache. */
#define WAITING ((size_t)4)
typedef struct deposits {
    vec row[WAITING][MOST_VECTORS];
    size_t index[WAITING];
    bool is_first[WAITING];
    size_t count;
} deposits;

INLINE real *totals_of(const sparse_product *p, size_t account)
{
    return (real *)p->ledger->totals + 2 * account * p->outputs;
}

/* The values in the j-th of some vectors. */
INLINE size_t width_of(size_t j, size_t vectors, size_t outputs)
{
    return j + 1 < vectors ? LANES : outputs - j * LANES;
}

INLINE void open_account(const sparse_product *p, size_t index)
{
    ledger *l = p->ledger;
    size_t *next = &l->portions[p->portion.number].next_account;
    if (*next % ACCOUNT_BATCH == 0)
        *next = atomic_fetch_add_explicit(&l->used, ACCOUNT_BATCH, memory_order_relaxed);
    l->account[index] = *next;
    l->holder[(*next)++] = index;
}

/* Adds values to the totals of a row of C, and clears them. */
INLINE void credit(const sparse_product *p, size_t index, bool is_first, real *row, ptrdiff_t step,
                   size_t form)
{
    const size_t outputs = form == ONE_VALUE ? 1 : p->outputs;
    real *sums = totals_of(p, p->ledger->account[index]);
    for (size_t j = 0; form <= MOST_VECTORS && j < form; j++, sums += LANES) {
        const size_t n = width_of(j, form, outputs);
        accumulator a = {0};
        if (!is_first)
            a = (accumulator){.sum = load_some(sums, n), .excess = load_some(sums + outputs, n)};
        add_block(&a, load(row + j * LANES));
        store_some(sums, a.sum, n);
        store_some(sums + outputs, a.excess, n);
    }
    for (ptrdiff_t k = 0; form > MOST_VECTORS && k < (ptrdiff_t)outputs; k++) {
        real sum = is_first ? 0 : sums[k];
        real excess = is_first ? 0 : sums[outputs + k];
        add_compensated(&sum, &excess, row[k * step]);
        sums[k] = sum;
        sums[outputs + k] = excess;
        row[k * step] = 0;
    }
}

INLINE void credit_waiting(const sparse_product *p, deposits *d, size_t i, size_t form)
{
    i %= WAITING;
    credit(p, d->index[i], d->is_first[i], (real *)d->row[i], 1, form);
}

/* Calls nothing, which would cost the loop around it its registers. */
INLINE void deposit(const sparse_product *p, deposits *d, size_t index, size_t form)
{
    ledger *l = p->ledger;
    real *row = (real *)corner(p->c, index, 0).data;
    const bool is_first = l->counts[index] < HAS_ACCOUNT;
    l->counts[index] = HAS_ACCOUNT;
    if (is_first)
        open_account(p, index);
    if (form > ONE_VALUE) {
        credit(p, index, is_first, row,
               form == LONG_ROW ? 1 : p->c.class_stride / (ptrdiff_t)sizeof(real), form);
        return;
    }
    const size_t i = d->count % WAITING;
    if (d->count >= WAITING)
        credit_waiting(p, d, i, form);
    if (d->count >= WAITING / 2)
        fetch_row(totals_of(p, l->account[d->index[(i + WAITING / 2) % WAITING]]), 0, 0,
                  form == ONE_VALUE ? 1 : 2 * form * sizeof(vec), form != ONE_VALUE);
    fetch_row(l->account, index, sizeof *l->account, 1, false);
    d->count++;
    d->index[i] = index;
    d->is_first[i] = is_first;
    const size_t vectors = form == ONE_VALUE ? 0 : form;
    for (size_t j = 0; j < vectors; j++) {
        d->row[i][j] = load_some(row + j * LANES, width_of(j, vectors, p->outputs));
        store_some(row + j * LANES, splat(0), width_of(j, vectors, p->outputs));
    }
    if (form == ONE_VALUE) {
        *(real *)d->row[i] = *row;
        *row = 0;
    }
}

void settle(const sparse_product *p)
{
    const ledger *l = p->ledger;
    for (size_t i = 0; i < MOST_PORTIONS; i++)
        for (size_t unused = l->portions[i].next_account; unused % ACCOUNT_BATCH; unused++)
            l->holder[unused] = SIZE_MAX;
    for (size_t account = 0, used = l->used; account < used; account++)
        for (size_t k = 0; k < p->outputs && l->holder[account] != SIZE_MAX; k++)
            *(real *)corner(p->c, l->holder[account], k).data += totals_of(p, account)[k];
}

/* One line's entries, whose row of B is `b`. */
INLINE void add_line(const sparse_product *p, deposits *d, size_t entry, size_t end, const real *b,
                     int type, size_t form)
{
    const size_t outputs = form == ONE_VALUE ? 1 : p->outputs;
    const size_t vectors = form <= MOST_VECTORS ? form
                           : form == LONG_ROW   ? divide_up(outputs, LANES)
                                                : 0;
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
        fetch_entries(values, indices, entry, type);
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
        if (form == ONE_VALUE)
            fetch_row(counts, later, 1, 1, false);
        if (__builtin_expect(++counts[index] % HAS_ACCOUNT == PLAIN_TERMS, 0))
            deposit(p, d, index, form);
    }
}

/* For lines that have starts and values in place. `numbers`, if given, are their rows of B. */
INLINE void add_lines(const sparse_product *p, const size_t *numbers, int type, size_t form)
{
    deposits d;
    d.count = 0;
    for (size_t line = 0; line < p->x.count; line++) {
        const size_t row = numbers ? numbers[line] : line;
        if (!p->accurate || !row_is_zero(&p->b, row, p->outputs))
            add_line(p, &d, start_of(&p->x, line), start_of(&p->x, line + 1),
                     (const real *)corner(p->b, row, 0).data, type, form);
    }
    for (size_t i = d.count - smaller(d.count, WAITING); i < d.count; i++)
        credit_waiting(p, &d, i, form);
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

/* A portion's share of some entries, as a small matrix. */
#define COPIED ((size_t)1024)
typedef struct copy_of_lines {
    real value[COPIED + 1];
    size_t index[COPIED + MOST_AHEAD];
    size_t number[SEGMENT], start[SEGMENT + 1];
    size_t lines;
} copy_of_lines;

/* Appends a run of one line's entries without a branch, which would be mispredicted. */
INLINE void keep_own(const sparse_product *p, const char *indices, int type, const real *values,
                     size_t n, size_t number, copy_of_lines *to)
{
    const size_t bits = (p->portion.count - 1) << p->run_bits;
    const size_t own = p->portion.number << p->run_bits;
    size_t kept = to->start[to->lines];
    for (size_t i = 0; i < n; i++) {
        const size_t index = index_at(indices, i, type);
        to->index[kept] = index;
        to->value[kept] = values[i];
        kept += (index & bits) == own;
    }
    if (kept == to->start[to->lines])
        return;
    to->lines += to->lines == 0 || to->number[to->lines - 1] != number;
    to->number[to->lines - 1] = number;
    to->start[to->lines] = kept;
}

static void add_copy(const sparse_product *p, copy_of_lines *c)
{
    const size_t kept = c->start[c->lines];
    const int type = sizeof(size_t) == 8 ? LOSS_INT64 : LOSS_INT32;
    memset(c->index + kept, 0, MOST_AHEAD * sizeof *c->index);
    sparse_product copied = *p;
    copied.x = (sparse_lines){.values = matrix_at(c->value, sizeof(real), 0, REAL_TYPE),
                              .index = matrix_at(c->index, sizeof(size_t), 0, type),
                              .start = matrix_at(c->start, sizeof(size_t), 0, type),
                              .count = c->lines,
                              .nonzeros = kept + MOST_AHEAD};
    for (size_t i = 0; i < smaller(kept, entries_ahead(p->outputs * sizeof(real))); i++)
        fetch_row(p->c.data, c->index[i], p->c.row_stride,
                  smaller(p->outputs, MOST_VECTORS * LANES) * sizeof(real), false);
    add_any_lines(&copied, c->number);
    c->lines = 0;
}

INLINE void scatter_by_copies(const sparse_product *p, int type)
{
    const sparse_lines x = p->x;
    const bool in_place = values_in_place(p);
    ALIGNED real spare[SEGMENT];
    copy_of_lines c;
    c.lines = c.start[0] = 0;
    size_t line = 0;
    for (size_t first = start_of(&x, 0), last = start_of(&x, x.count); first < last;
         first += SEGMENT) {
        const size_t end = smaller(first + SEGMENT, last);
        for (size_t i = first; i < end; i += STEP)
            fetch_entries(x.values.data, x.index.data, i, type);
        if (!in_place)
            stage_values(p, first, end - first, NULL, spare);
        const real *values = in_place ? (const real *)x.values.data + first : spare;
        for (size_t entry = first, stop; entry < end; entry = stop) {
            stop = smaller(start_of(&x, line + 1), end);
            if (c.lines == SEGMENT || c.start[c.lines] + (stop - entry) > COPIED)
                add_copy(p, &c);
            keep_own(p, x.index.data + entry * loss_type_size(type), type, values + (entry - first),
                     stop - entry, x.line.data ? index_in(&x.line, entry) : line, &c);
            line += stop == start_of(&x, line + 1);
        }
    }
    add_copy(p, &c);
}

void scatter(const sparse_product *p)
{
    if (p->portion.count == 1 && !p->x.line.data && values_in_place(p))
        add_any_lines(p, NULL);
    else if (p->x.index.type == LOSS_INT32)
        scatter_by_copies(p, LOSS_INT32);
    else
        scatter_by_copies(p, LOSS_INT64);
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
    const doubled after = before + x;
    *sum = after + (doubled){0, (before - after)[0]};
}
INLINE double value_of(doubled sum) { return sum[0] + (isnan(sum[1] - sum[1]) ? 0 : sum[1]); }
#endif

/* The last step's surplus adds zeros, which change nothing. */
INLINE void add_step(doubled *sums, entry_run s, size_t n, int type, lane factor)
{
    step_terms t;
    UNROLL (h, 2)
        t.half[h] = *(const stored_quartet *)(s.values + 4 * h) * factor;
    if (n <= STEP)
        keep_first(&t, n);
    UNROLL (j, STEP)
        add_doubly(sums + index_at(s.indices, j, type), t.half[j / 4][j % 4]);
}

INLINE void add_segment(doubled *sums, entry_run s, size_t n, int type, lane factor)
{
    for (; n > STEP; n -= STEP, s = next_step(s, type))
        add_step(sums, s, n, type, factor);
    fetch_entries(s.values, s.indices, 0, type);
    add_step(sums, s, n, type, factor);
}

/* Returns the first line that it has left. */
INLINE size_t add_short_lines_by(const sparse_product *p, size_t line, int type)
{
    const real *factors = (const real *)p->b.data;
    doubled *sums = (doubled *)(void *)p->c.data;
    walk w = walk_from(p, line);
    entry_run s;
    for (size_t n; take_line(&w, line, type, SIZE_MAX, &s, &n); line++)
        if (factors[line] != 0)
            add_segment(sums, s, n, type, factors[line]);
    return line;
}

static __attribute__((noinline)) size_t add_short_lines(const sparse_product *p, size_t line)
{
    return p->x.index.type == LOSS_INT32 ? add_short_lines_by(p, line, LOSS_INT32)
                                         : add_short_lines_by(p, line, LOSS_INT64);
}

void scatter_doubled(const sparse_product *given)
{
    segment_copy spare;
    sparse_product p = *given;
    p.guards = false; /* since lines whose factor is 0 are skipped */
    doubled *sums = (doubled *)(void *)p.c.data;
    for (size_t line = values_in_place(&p) ? add_short_lines(&p, 0) : 0; line < p.x.count; line++) {
        const lane factor = ((const real *)p.b.data)[line];
        const size_t end = start_of(&p.x, line + 1);
        for (size_t entry = start_of(&p.x, line); factor != 0 && entry < end; entry += SEGMENT) {
            const size_t n = smaller(SEGMENT, end - entry);
            const entry_run s = stage_segment(&p, entry, n, &spare);
            if (p.x.index.type == LOSS_INT32)
                add_segment(sums, s, n, LOSS_INT32, factor);
            else
                add_segment(sums, s, n, LOSS_INT64, factor);
        }
    }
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
