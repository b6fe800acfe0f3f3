/* C[index] += value B[line]: the gradient of CSR, the scores of CSC, and both of COO. */
#include "kernels/linear/entries.h"

/* ---- In place, for any number of outputs ---- */

#define HAS_SLOT 128 /* in a row's count */
_Static_assert(PLAIN_TERMS < HAS_SLOT, "a count has 7 bits");

typedef enum row_form { ONE_VALUE, ONE_VECTOR, VECTORS, STRIDED } row_form;

INLINE real *sums_in(const running_totals *t, size_t slot)
{
    return (real *)(t->sums + slot * t->slot_bytes);
}

/* Moves a row of C into its totals. */
static __attribute__((noinline)) void flush_row(const sparse_product *p, size_t index)
{
    const running_totals *t = &p->totals;
    if (t->counts[index] < HAS_SLOT) {
        const size_t slot = atomic_fetch_add_explicit(t->used, 1, memory_order_relaxed);
        t->slots[index] = slot;
        t->indices[slot] = index;
        memset(sums_in(t, slot), 0, t->slot_bytes);
    }
    t->counts[index] = HAS_SLOT;
    real *sums = sums_in(t, t->slots[index]);
    const size_t run = p->c.class_stride == sizeof(real) ? p->outputs : 1;
    for (size_t k = 0; k < p->outputs; k += run) {
        real *values = (real *)corner(p->c, index, k).data;
        fold(sums + k, sums + p->outputs + k, values, run * sizeof(real));
        fill(values, run, splat(0));
    }
}

void add_totals(const sparse_product *p)
{
    const running_totals *t = &p->totals;
    for (size_t slot = 0, used = *t->used; slot < used; slot++)
        for (size_t k = 0; k < p->outputs; k++)
            *(real *)corner(p->c, t->indices[slot], k).data += sums_in(t, slot)[k];
}

/* Some of a line's entries, whose row of B is `b`. Returns the end, or the first entry that has
 * left its row due for a flush: a call in this loop would cost it its registers. */
INLINE size_t add_entries(const sparse_product *p, size_t entry, size_t end, const real *b,
                          int type, row_form form)
{
    const size_t outputs = form == ONE_VALUE ? 1 : p->outputs;
    const bool has_vectors = form == ONE_VECTOR || form == VECTORS;
    const size_t last = form == VECTORS ? (outputs - 1) / LANES * LANES : 0; /* vector's start */
    const size_t row_bytes = has_vectors ? (last + LANES) * sizeof(real) : sizeof(real);
    const size_t ahead = smaller(entries_ahead(row_bytes), p->x.nonzeros - end);
    const real *values = (const real *)p->x.values.data;
    const char *indices = p->x.index.data;
    const view c = p->c;
    const char *ends = c.data + last * sizeof(real);
    const bool straddles = has_vectors && rows_straddle(&c);
    uint8_t *counts = p->totals.counts;
    const vec tail = has_vectors ? load_some(b + last, outputs - last) : splat(0);
    for (; entry < end; entry++) {
        const size_t index = index_at(indices, entry, type);
        const size_t later = index_at(indices, entry + ahead, type);
        fetch_row(ends, later, c.row_stride, has_vectors ? sizeof(vec) : 1, straddles);
        fetch_entries(values, indices, entry, type);
        const lane x = values[entry];
        real *row = (real *)corner(c, index, 0).data;
        for (size_t k = 0; k < last; k += LANES) {
            fetch_row((const real *)c.data + k, later, c.row_stride, 1, false);
            store(row + k, mul_add(splat(x), load(b + k), load(row + k)));
        }
        if (has_vectors)
            store_some(row + last, mul_add(splat(x), tail, load_some(row + last, outputs - last)),
                       outputs - last);
        for (size_t k = 0; !has_vectors && k < outputs; k++)
            *(real *)corner(c, index, k).data += x * b[k];
        if (!counts)
            continue;
        if (form == ONE_VALUE)
            fetch_row(counts, later, 1, 1, false);
        if (__builtin_expect(++counts[index] % HAS_SLOT == PLAIN_TERMS, 0))
            break;
    }
    return entry;
}

INLINE void add_lines(const sparse_product *p, const size_t *numbers, int type, row_form form)
{
    for (size_t line = 0; line < p->x.count; line++) {
        const size_t row = numbers ? numbers[line] : line;
        if (p->accurate && row_is_zero(&p->b, row, p->outputs))
            continue;
        const real *b = (const real *)corner(p->b, row, 0).data;
        const size_t end = start_of(&p->x, line + 1);
        for (size_t entry = start_of(&p->x, line);
             (entry = add_entries(p, entry, end, b, type, form)) < end; entry++)
            flush_row(p, index_at(p->x.index.data, entry, type));
    }
}

INLINE void add_lines_by(const sparse_product *p, const size_t *numbers, int type)
{
    if (p->outputs == 1)
        add_lines(p, numbers, type, ONE_VALUE);
    else if (p->c.class_stride != sizeof(real))
        add_lines(p, numbers, type, STRIDED);
    else if (p->outputs <= LANES)
        add_lines(p, numbers, type, ONE_VECTOR);
    else
        add_lines(p, numbers, type, VECTORS);
}

/* For lines that have starts and values in place. `numbers`, if given, are their rows of B. */
static __attribute__((noinline)) void add_any_lines(const sparse_product *p, const size_t *numbers)
{
    if (p->x.index.type == LOSS_INT32)
        add_lines_by(p, numbers, LOSS_INT32);
    else
        add_lines_by(p, numbers, LOSS_INT64);
}

/* A portion's share of some entries, as a small matrix. */
#define COPIED ((size_t)1024) /* entries, which stay in the L1 cache */
#define FIRST_BYTES 256       /* of a row, fetched before the loop can fetch for itself */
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
    const size_t bits = (p->portion.count - 1) << p->stripe_bits;
    const size_t own = p->portion.number << p->stripe_bits;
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
                  smaller(p->outputs * sizeof(real), FIRST_BYTES), false);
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
    cursor w = cursor_at(p, line);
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
