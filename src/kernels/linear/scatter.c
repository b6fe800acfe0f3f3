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

/* Some entries, whose row of B is `b` or else `rows[entry]`. Returns the end, or the first entry
 * that has left its row due for a flush: a call in this loop would cost it its registers. */
INLINE size_t add_entries(const sparse_product *p, size_t entry, size_t end, const real *b,
                          const size_t *rows, int type, row_form form)
{
    const size_t outputs = form == ONE_VALUE ? 1 : p->outputs;
    const bool has_vectors = form == ONE_VECTOR || form == VECTORS;
    const size_t last = form == VECTORS ? (outputs - 1) / LANES * LANES : 0; /* vector's start */
    const size_t row_bytes = has_vectors ? (last + LANES) * sizeof(real) : sizeof(real);
    const size_t ahead = smaller(entries_ahead(row_bytes), p->x.nonzeros - end);
    const real *values = (const real *)p->x.values.data;
    const char *indices = p->x.index.data;
    const view c = p->c;
    const view all_b = p->b;
    const char *ends = c.data + last * sizeof(real);
    const bool straddles = has_vectors && rows_straddle(&c);
    uint8_t *counts = p->totals.counts;
    vec tail = has_vectors && !rows ? load_some(b + last, outputs - last) : splat(0);
    for (; entry < end; entry++) {
        const size_t index = index_at(indices, entry, type);
        const size_t later = index_at(indices, entry + ahead, type);
        fetch_row(ends, later, c.row_stride, has_vectors ? sizeof(vec) : 1, straddles);
        if (rows) {
            fetch_row(all_b.data, rows[entry + ahead], all_b.row_stride, row_bytes, false);
            b = (const real *)corner(all_b, rows[entry], 0).data;
            tail = has_vectors ? load_some(b + last, outputs - last) : tail;
        } else {
            fetch_entries(values, indices, entry, type);
        }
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

INLINE void add_and_flush(const sparse_product *p, size_t entry, size_t end, const real *b,
                          const size_t *rows, int type, row_form form)
{
    for (; (entry = add_entries(p, entry, end, b, rows, type, form)) < end; entry++)
        flush_row(p, index_at(p->x.index.data, entry, type));
}

static __attribute__((noinline)) bool is_idle(const sparse_product *p, size_t line)
{
    return row_is_zero(&p->b, line, p->outputs);
}

/* For lines that have starts, values in place, and contiguous rows of C. */
INLINE void add_lines(const sparse_product *p, row_form form)
{
    for (size_t line = 0; line < p->x.count; line++) {
        const real *b = (const real *)corner(p->b, line, 0).data;
        if (p->accurate && *b == 0 && (form == ONE_VALUE || is_idle(p, line)))
            continue;
        const size_t entry = start_of(&p->x, line), end = start_of(&p->x, line + 1);
        if (p->x.index.type == LOSS_INT32)
            add_and_flush(p, entry, end, b, NULL, LOSS_INT32, form);
        else
            add_and_flush(p, entry, end, b, NULL, LOSS_INT64, form);
    }
}

/* ---- COO with one output, whose B and C stay in the cache ---- */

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

static __attribute__((noinline)) const stored_int32 *as_int32(const view *indices, size_t first,
                                                              size_t n, int32_t *spare)
{
    if (indices->type == LOSS_INT32)
        return (const stored_int32 *)indices->data + first;
    for (size_t i = 0; i < n; i++)
        spare[i] = (int32_t)index_at(indices->data, first + i, LOSS_INT64);
    return spare;
}

INLINE void add_coo_segment(const sparse_product *p, const real *values,
                            const stored_int32 *indices, const stored_int32 *lines, size_t n,
                            bool doubles)
{
    const real *factors = (const real *)p->b.data;
    void *sums = p->c.data;
    for (size_t i = 0; i < n; i++) {
        if (i % STEP == 0) {
            fetch_entries(values, (const char *)indices, i, LOSS_INT32);
            fetch_entries(values, (const char *)lines, i, LOSS_INT32);
        }
        const lane x = values[i] * factors[lines[i]];
        if (doubles)
            add_doubly((doubled *)sums + indices[i], x);
        else
            ((real *)sums)[indices[i]] += x;
    }
}

/* An accurate product's sums are doubled. */
static void add_coo(const sparse_product *p)
{
    const sparse_lines *x = &p->x;
    for (size_t first = x->first, last = first + x->count; first < last; first += SEGMENT) {
        const size_t n = smaller(SEGMENT, last - first);
        ALIGNED real spare[SEGMENT];
        int32_t narrowed[2][SEGMENT];
        size_t rows[SEGMENT];
        if (p->guards)
            read_indices(&x->line, first, n, rows);
        if (!values_in_place(p))
            stage_values(p, first, n, p->guards ? rows : NULL, spare);
        const real *values = values_in_place(p) ? (const real *)x->values.data + first : spare;
        const stored_int32 *indices = as_int32(&x->index, first, n, narrowed[0]);
        const stored_int32 *lines = as_int32(&x->line, first, n, narrowed[1]);
        if (p->accurate)
            add_coo_segment(p, values, indices, lines, n, true);
        else
            add_coo_segment(p, values, indices, lines, n, false);
    }
}

/* ---- Through a list, for any other entries ---- */

#define SIZE_TYPE (sizeof(size_t) == 8 ? LOSS_INT64 : LOSS_INT32)

/* The last MOST_AHEAD entries wait for the next segment, while their rows are fetched. */
typedef struct entry_list {
    real value[SEGMENT + MOST_AHEAD];
    size_t index[SEGMENT + MOST_AHEAD], row[SEGMENT + MOST_AHEAD];
    size_t count;
} entry_list;

/* Leaves so many waiting. */
static __attribute__((noinline)) void add_listed(const sparse_product *given, entry_list *l,
                                                 size_t waiting)
{
    if (l->count <= waiting)
        return;
    const size_t n = l->count - waiting;
    sparse_product p = *given;
    p.x = (sparse_lines){.values = matrix_at(l->value, sizeof(real), 0, REAL_TYPE),
                         .index = matrix_at(l->index, sizeof(size_t), 0, SIZE_TYPE),
                         .nonzeros = l->count};
    if (p.outputs == 1)
        add_and_flush(&p, 0, n, NULL, l->row, SIZE_TYPE, ONE_VALUE);
    else if (p.c.class_stride != sizeof(real))
        add_and_flush(&p, 0, n, NULL, l->row, SIZE_TYPE, STRIDED);
    else
        add_and_flush(&p, 0, n, NULL, l->row, SIZE_TYPE, VECTORS);
    l->count = waiting;
    memmove(l->value, l->value + n, waiting * sizeof *l->value);
    memmove(l->index, l->index + n, waiting * sizeof *l->index);
    memmove(l->row, l->row + n, waiting * sizeof *l->row);
}

/* Appends n <= SEGMENT entries, but for those of skipped lines. *line moves on with them. */
static __attribute__((noinline)) void list_entries(const sparse_product *p, size_t first, size_t n,
                                                   size_t *line, entry_list *l)
{
    const sparse_lines *x = &p->x;
    for (size_t entry = first, stop; entry < first + n; entry = stop) {
        const size_t end = x->line.data ? SIZE_MAX : start_of(x, *line + 1);
        size_t *rows = l->row + l->count;
        stop = smaller(end, first + n);
        if (x->line.data || (entry < stop && !(p->accurate && is_idle(p, *line)))) {
            if (x->line.data)
                read_indices(&x->line, entry, n, rows);
            else
                for (size_t i = 0; i < stop - entry; i++)
                    rows[i] = *line;
            read_indices(&x->index, entry, stop - entry, l->index + l->count);
            stage_values(p, entry, stop - entry, rows, l->value + l->count);
            l->count += stop - entry;
        }
        *line += stop == end;
    }
}

/* Of the product's entries, or else of some that are sorted. */
static __attribute__((noinline)) void add_through_list(const sparse_product *p,
                                                       const sparse_product *source, entry_list *l)
{
    const size_t last = start_of(&source->x, source->x.count);
    for (size_t first = start_of(&source->x, 0), line = 0; first < last; first += SEGMENT) {
        for (size_t i = first; source == p && i < first + SEGMENT; i += STEP) {
            fetch_entries(p->x.values.data, p->x.index.data, i, p->x.index.type);
            if (p->x.line.data)
                fetch_row(p->x.line.data, i + SEGMENT, p->x.line.row_stride, 1, false);
        }
        list_entries(source, first, smaller(SEGMENT, last - first), &line, l);
        add_listed(p, l, MOST_AHEAD);
    }
}

void scatter(const sparse_product *p)
{
    const bool has_strided_rows = p->outputs > 1 && p->c.class_stride != sizeof(real);
    if (p->is_cached) {
        add_coo(p);
    } else if (p->x.line.data || !values_in_place(p) || has_strided_rows) {
        entry_list l;
        l.count = 0;
        add_through_list(p, p, &l);
        add_listed(p, &l, 0);
    } else if (p->outputs == 1) {
        add_lines(p, ONE_VALUE);
    } else if (LANES > 1 && p->outputs <= LANES) {
        add_lines(p, ONE_VECTOR);
    } else {
        add_lines(p, VECTORS);
    }
}

/* ---- The same in two steps that threads share ---- */

/* Stripes of indices keep threads off each other's cache lines. Each turn through the buckets
 * starts with the next one, so that a bucket's rows spread over the cache's sets. */
INLINE size_t bucket_of(size_t index)
{
    return (index / BUCKET_STRIPE + index / BUCKET_STRIPE / BUCKETS) % BUCKETS;
}

/* A counting sort, which keeps each index's entries in order. */
void sort_entries(const sparse_product *p, size_t first, size_t n, size_t line, sorted_entries *to)
{
    entry_list l;
    uint32_t next[BUCKETS] = {0};
    for (size_t done = 0; done < n; done += SEGMENT) {
        const size_t count = smaller(SEGMENT, n - done);
        read_indices(&p->x.index, first + done, count, l.index);
        for (size_t i = 0; i < count; i++)
            next[bucket_of(l.index[i])]++;
    }
    for (uint32_t bucket = 0, start = 0; bucket < BUCKETS; bucket++) {
        to->start[bucket] = start;
        start += next[bucket];
        next[bucket] = to->start[bucket];
    }
    real *values = (real *)(void *)to->values;
    for (size_t done = 0; done < n; done += SEGMENT) {
        l.count = 0;
        list_entries(p, first + done, smaller(SEGMENT, n - done), &line, &l);
        for (size_t i = 0; i < l.count; i++) {
            const uint32_t place = next[bucket_of(l.index[i])]++;
            values[place] = l.value[i];
            to->index[place] = (int32_t)l.index[i];
            to->line[place] = (int32_t)l.row[i];
        }
    }
    memcpy(to->end, next, sizeof next);
}

void scatter_bucket(const sparse_product *p, sorted_entries *runs, size_t count, size_t bucket)
{
    entry_list l;
    l.count = 0;
    for (sorted_entries *s = runs; s < runs + count; s++) {
        const sparse_product sorted = {
            .x = {.values = matrix_at(s->values, sizeof(real), 0, REAL_TYPE),
                  .index = matrix_at(s->index, sizeof(int32_t), 0, LOSS_INT32),
                  .line = matrix_at(s->line, sizeof(int32_t), 0, LOSS_INT32),
                  .first = s->start[bucket],
                  .count = s->end[bucket] - s->start[bucket]}};
        add_through_list(p, &sorted, &l);
    }
    add_listed(p, &l, 0);
}

/* ---- Into doubled sums, for one output whose features are few beside the entries ---- */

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

INLINE void add_stretch(const sparse_product *p, stretch s, int type)
{
    const real *factors = (const real *)p->b.data + s.line;
    doubled *sums = (doubled *)(void *)p->c.data;
    for (size_t i = 0; i < s.lines; i++) {
        const size_t n = end_in(&s, i) - s.entry;
        if (factors[i] != 0)
            add_segment(sums, s.run, n, type, factors[i]);
        s.run = skip_entries(s.run, n, type);
        s.entry += n;
    }
}

void scatter_doubled(const sparse_product *given)
{
    if (given->x.line.data) {
        add_coo(given);
        return;
    }
    line_reader r;
    sparse_product p = *given;
    p.guards = false; /* since lines whose factor is 0 are skipped */
    for (r.stretch = (stretch){0}; next_stretch(&p, STEP, &r);)
        if (p.x.index.type == LOSS_INT32)
            add_stretch(&p, r.stretch, LOSS_INT32);
        else
            add_stretch(&p, r.stretch, LOSS_INT64);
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
