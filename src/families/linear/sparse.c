/* A tile's products with a sparse X, and how threads share them. A gather is cut by lines. A
 * scatter is cut by what it writes, so that no thread needs a copy of that; only where it is one
 * short vector does each run of rows get its own. */
#include "families/linear/row_tile.h"

#define MOST_RUNS ((size_t)64)     /* of a gather, to balance the threads */
#define RUN_WORK 8192              /* vector multiply-adds that repay a task */
#define CHECKED_ENTRIES 4096       /* at a time, which then are in the cache */
#define MOST_PORTIONS ((size_t)16) /* of a scatter, each of which reads all the entries */
#define SHARED_RUNS 4              /* of work, that repay reading the entries again */
#define STRIPES 128                /* of a scatter's indices, which spread the busy ones */
#define LEAST_STRIPE 64            /* indices, to keep threads off each other's cache lines */
#define PADDING_ENTRIES 8          /* for each feature, that repay padding its weights */
#define COPIED_FEATURES 4          /* cost as much as one entry's strided access */
#define CLEARED_COUNTS 256         /* in a row, cost as much as one at random */

/* ---- Layout ---- */

/* The bytes for a feature's outputs, in a copy of W or of a sum. Short rows that straddle cache
 * lines take twice as long. */
static size_t feature_pitch(const model *m)
{
    const size_t bytes = m->outputs * m->size;
    const bool is_short = m->outputs > 1 && bytes < 2 * CACHE_LINE;
    return is_short && m->job->nonzeros / PADDING_ENTRIES >= m->features
               ? round_up(bytes, CACHE_LINE)
               : bytes;
}

/* Whether the kernels take a matrix of outputs x features where it lies. A gather writes it in
 * order, and so needs no padding. */
static bool serves(const model *m, const view *v, bool is_gathered)
{
    if (v->type != m->type)
        return false;
    if ((m->outputs == 1 ? v->class_stride : v->row_stride) == (ptrdiff_t)m->size)
        return is_gathered || feature_pitch(m) == m->outputs * m->size;
    return !is_gathered && m->format == CSR && m->job->nonzeros < m->features / COPIED_FEATURES;
}

/* Whole cache lines, since threads write to neighbouring slots. */
static size_t slot_bytes(const model *m) { return round_up(2 * m->outputs * m->size, CACHE_LINE); }

/* A doubled scatter has room for the other too, which a smaller batch may take. */
static void lay_out_scatter(pipeline *p, int which)
{
    const model *m = p->model;
    const size_t slots = smaller(m->features, m->job->nonzeros / PLAIN_TERMS);
    totals_layout *t = &p->sparse.totals[which];
    t->used = reserve(p, IN_SCRATCH, 1, sizeof(atomic_size_t));
    t->counts = reserve(p, IN_SCRATCH, m->features, 1);
    t->slots = reserve(p, IN_SCRATCH, slots ? m->features : 0, sizeof(size_t));
    t->indices = reserve(p, IN_SCRATCH, slots, sizeof(size_t));
    t->sums = reserve(p, IN_SCRATCH, slots, slot_bytes(m));
    p->sparse.doubled[which] =
        reserve_columns(p, IN_SCRATCH, p->route.runs, pitch_for(2 * m->size * m->features));
    p->sparse.doubled[which].row_stride = 2 * m->size;
}

void loss_linear_lay_out_sparse(pipeline *p)
{
    const model *m = p->model;
    const bool gathers = p->route.name == GATHER;
    for (int which = 0; which < DERIVATIVES; which++) {
        const derivative *d = &m->derivative[which];
        if (reads_weights(m, which) && !serves(m, &d->weight, false))
            p->weights[which] = reserve_columns(p, IN_SCRATCH, m->features, feature_pitch(m));
        if (d->by[BY_WEIGHT].data && !serves(m, &d->by[BY_WEIGHT], gathers))
            p->sums[which][BY_WEIGHT] =
                reserve_columns(p, IN_SCRATCH, m->features, feature_pitch(m));
        if (d->by[BY_WEIGHT].data && !gathers)
            lay_out_scatter(p, which);
        if (d->by[BY_BIAS].data) /* the sum, its compensation, and the next rows' share */
            p->sums[which][BY_BIAS] =
                reserve_columns(p, IN_SUMS, 3, round_up(m->outputs * m->size, CACHE_LINE));
    }
    p->sparse.last_row =
        reserve(p, IN_SCRATCH, m->job->weight_diagonal.data ? m->features : 0, sizeof(size_t));
}

static void *in_scratch(const pipeline *p, size_t offset) { return p->scratch + offset; }

static running_totals totals_of(const pipeline *p, int which)
{
    const totals_layout *t = &p->sparse.totals[which];
    return (running_totals){in_scratch(p, t->used),  in_scratch(p, t->counts),
                            in_scratch(p, t->slots), in_scratch(p, t->indices),
                            in_scratch(p, t->sums),  slot_bytes(p->model)};
}

loss_status loss_linear_check_sparse(const pipeline *p)
{
    const model *m = p->model;
    if (p->route.name == GATHER)
        TRY(loss_linear_check_lines(m, &m->x_columns));
    if (m->format == CSC)
        return LOSS_OK;
    TRY(p->route.checks_columns ? loss_linear_check_starts(m, &m->x_rows)
                                : loss_linear_check_lines(m, &m->x_rows));
    return m->job->weight_diagonal.data
               ? loss_linear_check_repeats(m, in_scratch(p, p->sparse.last_row))
               : LOSS_OK;
}

/* ---- Products ---- */

typedef struct shared_product {
    const model *model;
    sparse_product whole;
    size_t count; /* of runs or portions */
    bool checks;
    atomic_bool has_bad_column;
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
static size_t portions(const row_tile *t)
{
    const size_t threads = t->threads ? t->threads : t->model->loss.threads.parallel_for ? 2 : 1;
    size_t count = 1;
    while (2 * count <= smaller(threads, MOST_PORTIONS))
        count *= 2;
    return count;
}

/* Only CSR is cut into tiles. */
static sparse_lines rows_of(const row_tile *t)
{
    sparse_lines x = t->model->x_rows;
    x.first = t->first_row;
    x.count = t->model->format == CSR ? t->rows : x.count;
    return x;
}

/* Returns how many threads it saw. */
static size_t gather(shared_product *s)
{
    s->count = runs_in(&s->whole);
    return loss_linear_count_threads(s->model, s->count, gather_runs, s);
}

static void scatter(const row_tile *t, shared_product *s, size_t indices)
{
    s->count = runs_in(&s->whole) < SHARED_RUNS ? 1 : portions(t);
    s->whole.stripe_bits = (unsigned)ilogb((double)larger(indices / STRIPES, LEAST_STRIPE));
    loss_linear_parallel_for(s->model, s->count, scatter_portions, s);
}

loss_status loss_linear_sparse_forward(row_tile *t, int which)
{
    const model *m = t->model;
    if (m->job->nonzeros == 0)
        return LOSS_OK;
    shared_product s = {m,
                        {m->format == CSR ? rows_of(t) : m->x_columns, t->scores[which],
                         transposed(weights_of(t->pipeline, which)), m->outputs},
                        .checks = t->pipeline->route.checks_columns && which == first_scores(m)};
    if (m->format == CSR)
        t->threads = gather(&s);
    else
        scatter(t, &s, t->rows);
    return s.has_bad_column ? loss_linear_check_lines(m, &m->x_rows) : LOSS_OK;
}

static view sum_by_feature(const pipeline *p, int which)
{
    return transposed(running_sum(p, which, BY_WEIGHT, p->scratch));
}

/* This waits for the first scores, whose pass over X would push the sums out of the cache. */
static void clear_sums(const pipeline *p, int which)
{
    const model *m = p->model;
    if (p->sums[which][BY_WEIGHT].area == IN_SCRATCH || !m->job->accumulate)
        loss_linear_transfer(m, (transfer){transposed(sum_by_feature(p, which)), .rows = m->outputs,
                                           .columns = m->features});
    if (p->route.name != SCATTER)
        return;
    const running_totals t = totals_of(p, which);
    atomic_init(t.used, 0);
    if (m->job->nonzeros >= m->features / CLEARED_COUNTS)
        memset(t.counts, 0, m->features);
    else /* only those that occur are read */
        for (size_t i = 0; i < m->job->nonzeros; i++)
            t.counts[smaller(index_in(&m->x_rows.index, i), m->features - 1)] = 0;
}

static void derive_by_weight(const row_tile *t, int which)
{
    const model *m = t->model;
    const pipeline *p = t->pipeline;
    if (t->is_first)
        clear_sums(p, which);
    if (m->job->nonzeros == 0)
        return;
    shared_product s = {m,
                        {rows_of(t), sum_by_feature(p, which), t->scores[which], m->outputs,
                         .squares = which == DIAGONALS, .accurate = true,
                         .guards = !t->x_is_finite}};
    if (p->route.name == GATHER) {
        s.whole.x = m->x_columns;
        gather(&s);
    } else if (p->route.name == SCATTER) {
        s.whole.totals = totals_of(p, which);
        scatter(t, &s, m->features);
    } else {
        s.whole.c = placed(p, p->scratch, p->sparse.doubled[which]);
        s.count = p->route.runs;
        loss_linear_parallel_for(m, s.count, scatter_doubled_runs, &s);
    }
}

/* A sparse tile is long, so even its own sum is compensated. */
static void derive_by_bias(const row_tile *t, int which)
{
    const model *m = t->model;
    const view sum = running_sum(t->pipeline, which, BY_BIAS, t->chunk->sums);
    const view share = corner(sum, 0, 2);
    for (size_t i = 0; i < t->rows; i += MOST_TILE_ROWS) {
        m->kernels->multiply(&(product){share, transposed(corner(t->scores[which], i, 0)),
                                        ones(t->pipeline), m->outputs, 1,
                                        smaller(MOST_TILE_ROWS, t->rows - i), .short_sums = true});
        m->kernels->fold(sum.data, corner(sum, 0, 1).data, share.data, (size_t)sum.class_stride);
    }
}

loss_status loss_linear_sparse_backward(row_tile *t)
{
    const model *m = t->model;
    if (m->hessian.output.data)
        loss_linear_add_to_hessian(t, rows_of(t), portions(t));
    for (int which = 0; which < DERIVATIVES; which++) {
        if (m->derivative[which].by[BY_WEIGHT].data && m->features > 0)
            derive_by_weight(t, which);
        if (m->derivative[which].by[BY_BIAS].data)
            derive_by_bias(t, which);
    }
    if (!m->x_gradient.data || m->features == 0)
        return LOSS_OK;
    return loss_linear_multiply(
        t->pipeline, &(product){corner(m->x_gradient, t->first_row, 0), t->scores[GRADIENTS],
                                weights_of(t->pipeline, GRADIENTS), t->rows, m->features,
                                m->outputs, .adds = m->job->accumulate});
}

void loss_linear_finish_sparse(const pipeline *p, int which)
{
    const model *m = p->model;
    const view sum = sum_by_feature(p, which);
    if (p->route.name == SCATTER)
        m->kernels->add_totals(
            &(sparse_product){.c = sum, .outputs = m->outputs, .totals = totals_of(p, which)});
    if (p->route.name == DOUBLED_SCATTER)
        m->kernels->add_doubled(sum, placed(p, p->scratch, p->sparse.doubled[which]), m->features,
                                p->route.runs);
}
