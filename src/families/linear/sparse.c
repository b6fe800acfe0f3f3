/* A tile's products with a sparse X, and how threads share them. A gather is cut by lines. A
 * scatter is cut by what it writes, so that no thread needs a copy of that; only where it is one
 * short vector does each run of rows get its own. */
#include "families/linear/row_tile.h"

#define MOST_RUNS ((size_t)64)
#define RUN_WORK 8192        /* multiply-adds, at least */
#define CHECKED_ENTRIES 4096 /* at a time, which then are in the cache */

typedef struct shared_product {
    const model *model;
    sparse_product whole;
    size_t count; /* of runs or portions */
    bool checks;
    atomic_bool has_bad_column;
    atomic_size_t busy, most_busy;
} shared_product;

/* The lines from `first` to before `end`. `by_line` is the product's matrix with a row for each. */
static void narrow_to(sparse_product *p, view *by_line, size_t first, size_t end)
{
    p->x.first += first;
    p->x.count = end - first;
    *by_line = corner(*by_line, first, 0);
}

static size_t entries_in(const sparse_lines *x) { return start_of(x, x->count) - start_of(x, 0); }

/* The first line of a run. Runs have about as many entries each. */
static size_t run_start(const shared_product *s, size_t run)
{
    const sparse_lines *x = &s->whole.x;
    const size_t entry = start_of(x, 0) + run * (entries_in(x) / s->count);
    size_t low = run < s->count ? 0 : x->count;
    for (size_t high = x->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (start_of(x, middle) < entry)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static size_t runs_in(const sparse_product *p)
{
    return within(entries_in(&p->x) * divide_up(p->outputs, 4) / RUN_WORK, 1, MOST_RUNS);
}

static void gather_runs(void *context, size_t begin, size_t end)
{
    shared_product *s = context;
    const model *m = s->model;
    const size_t busy = ++s->busy;
    if (busy > s->most_busy)
        s->most_busy = busy;
    const size_t lines = s->whole.x.count;
    const size_t step =
        s->checks ? lines / (entries_in(&s->whole.x) / CHECKED_ENTRIES + 1) + 1 : lines;
    for (size_t line = run_start(s, begin), last = run_start(s, end); line < last; line += step) {
        sparse_product p = s->whole;
        narrow_to(&p, &p.c, line, smaller(line + step, last));
        if (s->checks && !m->kernels->all_below(corner(p.x.index, start_of(&p.x, 0), 0),
                                                entries_in(&p.x), m->features))
            s->has_bad_column = true;
        else
            m->kernels->gather(&p);
    }
    s->busy--;
}

static void scatter_portions(void *context, size_t begin, size_t end)
{
    const shared_product *s = context;
    sparse_product p = s->whole;
    for (p.portion = (portion){begin, s->count}; p.portion.number < end; p.portion.number++)
        s->model->kernels->scatter(&p);
}

static void scatter_doubled_runs(void *context, size_t begin, size_t end)
{
    const shared_product *s = context;
    for (size_t run = begin; run < end; run++) {
        sparse_product p = s->whole;
        p.c = corner(p.c, 0, run);
        if (p.x.first == 0) /* the first tile */
            memset(p.c.data, 0, (size_t)p.c.class_stride);
        narrow_to(&p, &p.b, run_start(s, run), run_start(s, run + 1));
        s->model->kernels->scatter_doubled(&p);
    }
}

/* A parallel-for does not tell its threads, so they are counted as CSR's scores are gathered. */
size_t loss_linear_portions(const row_tile *t)
{
    const size_t threads = t->threads ? t->threads : t->model->loss.threads.parallel_for ? 2 : 1;
    size_t count = 1;
    while (2 * count <= smaller(threads, MOST_PORTIONS))
        count *= 2;
    return count;
}

/* X, for a product with a result for each column, or else for each row. */
static sparse_lines lines_of(const row_tile *t, bool to_columns)
{
    const model *m = t->model;
    const size_t nonzeros = m->job->nonzeros;
    if (to_columns ? m->sums_by_columns : m->format == CSC)
        return (sparse_lines){m->column_x, m->row, m->column_start, {0}, 0, m->features, nonzeros};
    if (m->format == CSR)
        return sparse_rows(t);
    return (sparse_lines){
        m->x,    to_columns ? m->column : m->row, {0}, to_columns ? m->row : m->column, 0, nonzeros,
        nonzeros};
}

static void share(const row_tile *t, shared_product *s, bool gathers)
{
    s->count = runs_in(&s->whole);
    /* Long runs keep threads off each other's cache lines, and many spread the busy columns. */
    const size_t indices = s->whole.accurate ? t->model->features : t->rows;
    s->whole.run_bits = (unsigned)ilogb((double)larger(indices / 128, 64));
    if (!gathers)
        s->count = s->count < 4 ? 1 : loss_linear_portions(t);
    loss_linear_share(t->model, s->count, gathers ? gather_runs : scatter_portions, s);
}

loss_status loss_linear_sparse_forward(row_tile *t, int which)
{
    const model *m = t->model;
    shared_product s = {m,
                        {lines_of(t, false), t->scores[which],
                         transposed(weights_of(m, &m->derivative[which])), m->outputs},
                        .checks = m->checks_columns && (which == GRADIENTS || !finds_scores(m))};
    if (m->job->nonzeros > 0)
        share(t, &s, m->format == CSR);
    t->threads = s.most_busy;
    return s.has_bad_column ? loss_linear_check_columns(m) : LOSS_OK;
}

static ledger *ledger_of(const model *m, const derivative *d)
{
    return (ledger *)(void *)(m->scratch + d->ledger);
}

static view sum_by_feature(const model *m, const derivative *d)
{
    return transposed(running_sum(m, &d->by[BY_WEIGHT], NULL));
}

void loss_linear_sparse_backward(const row_tile *t, int which)
{
    const model *m = t->model;
    const derivative *d = &m->derivative[which];
    if (m->job->nonzeros == 0)
        return;
    if (t->first_row == 0)
        loss_linear_open_ledger(m, d);
    shared_product s = {m,
                        {lines_of(t, true), sum_by_feature(m, d), t->scores[which], m->outputs,
                         .squares = which == DIAGONALS, .accurate = true, .guards = !t->x_is_finite,
                         .ledger = ledger_of(m, d)},
                        m->doubled_parts};
    if (m->doubled_parts) {
        s.whole.c = placed(m, m->scratch, d->doubled);
        loss_linear_share(m, s.count, scatter_doubled_runs, &s);
    } else {
        share(t, &s, m->sums_by_columns);
    }
}

void loss_linear_close_ledger(const model *m, const derivative *d)
{
    if (m->rows == 0 || m->job->nonzeros == 0)
        return;
    if (m->doubled_parts)
        m->kernels->add_doubled(sum_by_feature(m, d), placed(m, m->scratch, d->doubled),
                                m->features, m->doubled_parts);
    else if (!m->sums_by_columns)
        m->kernels->settle(&(sparse_product){
            .c = sum_by_feature(m, d), .outputs = m->outputs, .ledger = ledger_of(m, d)});
}
