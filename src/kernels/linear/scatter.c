/* C[index] += value B[line]: the gradient of CSR, the scores of CSC, and both of COO. */
#include "kernels/linear/entries.h"

/* ---- In place, for any number of outputs ---- */

#define HAS_ACCOUNT 128 /* in a ledger's count */

typedef struct segment {
    size_t count;
    size_t to[SEGMENT + ENTRIES_AHEAD], from[SEGMENT]; /* rows of C and of B */
    real value[SEGMENT];
} segment;

/* Reads n entries, and keeps the portion's. *line is no later than the first one's. */
static void read_segment(const sparse_product *p, size_t entry, size_t n, size_t *line, segment *s)
{
    const sparse_lines *x = &p->x;
    read_indices(&x->index, entry, n, s->to);
    if (x->line.data)
        read_indices(&x->line, entry, n, s->from);
    for (size_t i = 0; !x->line.data && i < n;) {
        const size_t current = *line;
        const size_t end = start_of(x, current + 1) - entry;
        for (const size_t stop = smaller(end, n); i < stop; i++)
            s->from[i] = current;
        *line += end <= n;
    }
    stage_values(p, entry, n, s->from, s->value);
    const portion own = p->portion;
    size_t kept = own.count > 1 ? 0 : n;
    for (size_t i = kept; i < n; i++) {
        const size_t index = s->to[i];
        s->to[kept] = index;
        s->from[kept] = s->from[i];
        s->value[kept] = s->value[i];
        kept += owns(own, index);
    }
    s->count = kept;
    memset(s->to + kept, 0, ENTRIES_AHEAD * sizeof *s->to);
}

INLINE real *totals_of(const sparse_product *p, size_t account)
{
    return (real *)p->ledger->totals + 2 * account * p->outputs;
}

INLINE void move_to_totals(real *restrict row, ptrdiff_t step, real *restrict sums,
                           real *restrict excesses, size_t outputs)
{
    for (ptrdiff_t k = 0; k < (ptrdiff_t)outputs; k++) {
        add_compensated(sums + k, excesses + k, row[k * step]);
        row[k * step] = 0;
    }
}

static __attribute__((noinline)) void deposit(const sparse_product *p, size_t index)
{
    ledger *l = p->ledger;
    if (l->counts[index] < HAS_ACCOUNT) {
        l->account[index] = atomic_fetch_add_explicit(&l->used, 1, memory_order_relaxed);
        l->holder[l->account[index]] = index;
        memset(totals_of(p, l->account[index]), 0, 2 * p->outputs * sizeof(real));
    }
    l->counts[index] = HAS_ACCOUNT;
    real *row = (real *)corner(p->c, index, 0).data;
    real *sums = totals_of(p, l->account[index]);
    if (p->c.class_stride == sizeof(real))
        move_to_totals(row, 1, sums, sums + p->outputs, p->outputs);
    else
        move_to_totals(row, p->c.class_stride / (ptrdiff_t)sizeof(real), sums, sums + p->outputs,
                       p->outputs);
}

void settle(const sparse_product *p)
{
    for (size_t account = 0, used = p->ledger->used; account < used; account++) {
        const real *sums = totals_of(p, account);
        for (size_t k = 0; k < p->outputs; k++)
            *(real *)corner(p->c, p->ledger->holder[account], k).data += sums[k];
    }
}

typedef enum row_form { ONE_VALUE, CONTIGUOUS, STRIDED } row_form;

INLINE void add_to_row(row_form form, char *c, ptrdiff_t step, lane x, const real *b,
                       size_t outputs)
{
    size_t k = 0;
    for (; form != CONTIGUOUS && k < outputs; k++)
        *(real *)(c + (ptrdiff_t)k * step) += x * b[k];
    real *row = (real *)c;
    for (; k + LANES <= outputs; k += LANES)
        store(row + k, mul_add(splat(x), load(b + k), load(row + k)));
    const size_t n = outputs - k;
    if (n)
        store_partial(row + k, mul_add(splat(x), load_partial(b + k, n), load_partial(row + k, n)),
                      n);
}

INLINE void add_segment(const sparse_product *p, const segment *s, row_form form)
{
    const view c = p->c;
    const view b = p->b;
    const size_t outputs = form == ONE_VALUE ? 1 : p->outputs;
    const size_t row_bytes = (form == CONTIGUOUS ? outputs : 1) * sizeof(real);
    uint8_t *counts = p->accurate ? p->ledger->counts : NULL;
    for (size_t i = 0; i < ENTRIES_AHEAD; i++)
        fetch_row(c.data, s->to[i], c.row_stride, row_bytes);
    for (size_t i = 0, count = s->count; i < count; i++) {
        const size_t index = s->to[i];
        fetch_row(c.data, s->to[i + ENTRIES_AHEAD], c.row_stride, row_bytes);
        add_to_row(form, corner(c, index, 0).data, c.class_stride, s->value[i],
                   (const real *)corner(b, s->from[i], 0).data, outputs);
        if (!counts)
            continue;
        fetch_row(counts, s->to[i + ENTRIES_AHEAD], 1, 1);
        if (__builtin_expect(++counts[index] % HAS_ACCOUNT == PLAIN_TERMS, 0))
            deposit(p, index);
    }
}

void scatter(const sparse_product *p)
{
    segment s;
    size_t line = 0;
    const size_t end = start_of(&p->x, p->x.count);
    for (size_t entry = start_of(&p->x, 0); entry < end; entry += SEGMENT) {
        read_segment(p, entry, smaller(SEGMENT, end - entry), &line, &s);
        if (p->outputs == 1)
            add_segment(p, &s, ONE_VALUE);
        else if (p->c.class_stride == sizeof(real))
            add_segment(p, &s, CONTIGUOUS);
        else
            add_segment(p, &s, STRIDED);
    }
}

/* ---- Into doubled sums, for one output whose features are few beside the entries ---- */

/* A double for floats; for doubles, a plain sum and what it has dropped. */
typedef double doubled __attribute__((vector_size(2 * sizeof(lane))));

#if LOSS_REAL_BITS == 32
INLINE doubled plus(doubled sum, double x) { return sum + x; }
INLINE double value_of(doubled sum) { return sum[0]; }
#else
INLINE doubled plus(doubled sum, double x)
{
    const double next = sum[0] + x;
    return (doubled){next, sum[1] + ((sum[0] - next) + x)};
}
INLINE double value_of(doubled sum) { return sum[0] + (isnan(sum[1] - sum[1]) ? 0 : sum[1]); }
#endif

INLINE void scatter_doubled_by(const sparse_product *p, int type)
{
    ALIGNED real spare[SEGMENT];
    const real *in_place = values_in_place(p);
    doubled *sums = (doubled *)(void *)p->c.data;
    for (size_t line = 0; line < p->x.count; line++) {
        const lane g = *(const real *)corner(p->b, line, 0).data;
        const size_t end = start_of(&p->x, line + 1);
        for (size_t entry = start_of(&p->x, line); g != 0 && entry < end; entry += SEGMENT) {
            const size_t n = smaller(SEGMENT, end - entry);
            if (!in_place)
                stage_values(p, entry, n, NULL, spare);
            const real *x = in_place ? in_place + entry : spare;
            const char *index = p->x.index.data + entry * loss_type_size(type);
            for (size_t i = 0; i < n; i++) {
                doubled *sum = sums + index_at(index, i, type);
                *sum = plus(*sum, x[i] * g);
            }
        }
    }
}

void scatter_doubled(const sparse_product *p)
{
    if (p->x.index.type == LOSS_INT32)
        scatter_doubled_by(p, LOSS_INT32);
    else
        scatter_doubled_by(p, LOSS_INT64);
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
