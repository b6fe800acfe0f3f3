/* A tile's products with a sparse X, and how threads share them. A gather is cut by lines. A
 * scatter is cut by what it writes, so that no thread needs a copy of that, and for this its
 * entries are sorted first. Only where it writes one short vector does each run of entries get its
 * own. */
#include "core/routes.h"
#include "families/linear/row_tile.h"

#define MOST_RUNS ((size_t)64)     /* of a gather, to balance the threads */
#define RUN_WORK 8192              /* vector multiply-adds that repay a task */
#define CHECKED_ENTRIES 4096       /* at a time, which then are in the cache */
#define MOST_PORTIONS ((size_t)16) /* of a Hessian, each of which reads all the entries */
#define SORTED_RUNS ((size_t)32)   /* at a time: they balance the threads, and fit in L3 */
#define SHARED_RUNS 4              /* of those, that repay waking the threads twice */
#define SORTING_THREADS 4          /* fewer lose more by the sort than they gain */
#define SHARED_STRIPES 8           /* of indices, that keep enough threads busy to repay the sort */
#define PADDING_ENTRIES 8          /* for each feature, that repay padding its weights */
#define COPIED_FEATURES 4          /* cost as much as one entry's strided access */
#define BIAS_GROUPS ((size_t)64)   /* of rows, to balance the threads */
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

/* The first run has the tile's own. A smaller batch may take more runs, so this has room for the
 * most. */
static void lay_out_run_scores(pipeline *p)
{
    const model *m = p->model;
    const size_t runs = p->route.most_score_runs - 1;
    const size_t each = m->size * smaller(m->rows, RUN_SUMS / m->size);
    const size_t bytes = smaller(runs * each, 2 * RUN_SUMS) + runs * 2 * CACHE_LINE;
    p->sparse.run_scores =
        (place){IN_SCRATCH, reserve(p, IN_SCRATCH, 1, bytes), m->size, pitch_for(each)};
}

/* Its room is kept without threads too, so that they add nothing to the scratch. */
static bool may_sort(const model *m)
{
    return has_short_indices(m) &&
           route_is_wanted(ROUTE_SORTED, m->job->nonzeros >= SHARED_RUNS * SORTED_ENTRIES);
}

static size_t bias_pitch(const model *m) { return round_up(m->outputs * m->size, CACHE_LINE); }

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
        if (d->by[BY_BIAS].data) /* the sum and its compensation */
            p->sums[which][BY_BIAS] = reserve_columns(p, IN_SUMS, 2, bias_pitch(m));
    }
    if (p->route.most_score_runs)
        lay_out_run_scores(p);
    if (may_sort(m))
        p->sparse.sorted = reserve(
            p, IN_SCRATCH, smaller(divide_up(m->job->nonzeros, SORTED_ENTRIES), SORTED_RUNS),
            sizeof(sorted_entries));
    const size_t groups = smaller(divide_up(rows_in_a_tile(p), MOST_TILE_ROWS), BIAS_GROUPS);
    p->sparse.bias_sums = reserve(p, IN_SCRATCH, 3 * groups, bias_pitch(m));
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
    if (!p->route.checks_indices)
        TRY(loss_linear_check_lines(m, &m->x_rows));
    else if (m->format == CSR)
        TRY(loss_linear_check_starts(m, &m->x_rows));
    return m->job->weight_diagonal.data
               ? loss_linear_check_repeats(m, in_scratch(p, p->sparse.last_row))
               : LOSS_OK;
}

/* ---- Products ---- */

typedef struct shared_product {
    const model *model;
    sparse_product whole;
    size_t count;  /* of runs */
    view run_sums; /* a column for each run that has its own */
    bool checks;
    atomic_bool has_bad_index;
} shared_product;

/* The lines from `first` to before `end`. `by_line` is the product's matrix with a row for each;
 * entries of COO name their own. */
static void narrow_to(sparse_product *p, view *by_line, size_t first, size_t end)
{
    p->x.first += first;
    p->x.count = end - first;
    if (!p->x.line.data)
        *by_line = corner(*by_line, first, 0);
}

static size_t entries_in(const sparse_lines *x) { return start_of(x, x->count) - start_of(x, 0); }

/* The first line of a run. Runs have about as many entries each. */
static size_t run_start(const shared_product *s, size_t run)
{
    const sparse_lines *x = &s->whole.x;
    return run < s->count ? line_from(x, start_of(x, 0) + run * (entries_in(x) / s->count))
                          : x->count;
}

static size_t runs_in(const sparse_product *p)
{
    return within(entries_in(&p->x) * divide_up(p->outputs, 4) / RUN_WORK, 1, MOST_RUNS);
}

static bool is_in_range(const shared_product *s, const sparse_lines *x)
{
    const model *m = s->model;
    const size_t first = start_of(x, 0);
    const view *columns = &m->x_rows.index;
    return m->kernels->all_below(corner(*columns, first, 0), entries_in(x), m->features) &&
           (m->format == CSR ||
            m->kernels->all_below(corner(x->index, first, 0), entries_in(x), m->rows));
}

/* Runs a kernel on some lines, and checks their indices just before, if that is still to do. */
static void run_lines(shared_product *s, const sparse_product *given, size_t line, size_t end,
                      void (*multiply)(const sparse_product *))
{
    const bool gathers = multiply == s->model->kernels->gather;
    const size_t lines = given->x.count;
    const size_t step =
        s->checks ? lines / (entries_in(&given->x) / CHECKED_ENTRIES + 1) + 1 : lines;
    for (; line < end; line += step) {
        sparse_product p = *given;
        narrow_to(&p, gathers ? &p.c : &p.b, line, smaller(line + step, end));
        if (s->checks && !is_in_range(s, &p.x))
            s->has_bad_index = true;
        else
            multiply(&p);
    }
}

static void gather_runs(void *context, size_t begin, size_t end)
{
    shared_product *s = context;
    run_lines(s, &s->whole, run_start(s, begin), run_start(s, end), s->model->kernels->gather);
}

/* A gradient's runs all have doubled sums. Of the scores' runs, the first writes to C itself. */
static void scatter_runs(void *context, size_t begin, size_t end)
{
    shared_product *s = context;
    const linear_kernels *table = s->model->kernels;
    const bool is_doubled = s->whole.accurate;
    for (size_t run = begin; run < end; run++) {
        sparse_product p = s->whole;
        if (is_doubled || run > 0) {
            p.c = corner(s->run_sums, 0, is_doubled ? run : run - 1);
            if (p.x.first == 0) /* the first tile */
                memset(p.c.data, 0, (size_t)p.c.class_stride);
        }
        run_lines(s, &p, run_start(s, run), run_start(s, run + 1),
                  is_doubled ? table->scatter_doubled : table->scatter);
    }
}

/* These two add the runs' sums to some rows of C. */
static void add_score_runs(void *context, size_t begin, size_t end)
{
    const shared_product *s = context;
    for (size_t run = 1; run < s->count; run++)
        s->model->kernels->transfer(corner(s->whole.c, begin, 0),
                                    corner(s->run_sums, begin, run - 1), end - begin, 1, 1, true);
}

static void add_doubled_runs(void *context, size_t begin, size_t end)
{
    const shared_product *s = context;
    s->model->kernels->add_doubled(corner(s->whole.c, begin, 0), corner(s->run_sums, begin, 0),
                                   end - begin, s->count);
}

/* Up to SORTED_RUNS runs of a scatter's entries. */
typedef struct sorted_batch {
    const linear_kernels *kernels;
    const sparse_product *product;
    sorted_entries *runs;
    size_t first, end; /* entries */
    size_t count;      /* of runs */
} sorted_batch;

static void sort_runs(void *context, size_t begin, size_t end)
{
    const sorted_batch *b = context;
    for (size_t run = begin; run < end; run++) {
        const size_t first = b->first + run * SORTED_ENTRIES;
        b->kernels->sort_entries(b->product, first, smaller(SORTED_ENTRIES, b->end - first),
                                 line_from(&b->product->x, first + 1) - 1, b->runs + run);
    }
}

static void scatter_buckets(void *context, size_t begin, size_t end)
{
    const sorted_batch *b = context;
    for (size_t bucket = begin; bucket < end; bucket++)
        b->kernels->scatter_bucket(b->product, b->runs, b->count, bucket);
}

static size_t portions(const model *m)
{
    size_t count = 1;
    while (2 * count <= smaller(loss_linear_threads(m), MOST_PORTIONS))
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

static void gather(shared_product *s)
{
    s->count = runs_in(&s->whole);
    loss_linear_parallel_for(s->model, s->count, gather_runs, s);
}

static void scatter_sorted(const row_tile *t, const sparse_product *p)
{
    const model *m = t->model;
    sorted_batch b = {m->kernels, p, in_scratch(t->pipeline, t->pipeline->sparse.sorted),
                      start_of(&p->x, 0), start_of(&p->x, p->x.count)};
    for (; b.first < b.end; b.first += b.count * SORTED_ENTRIES) {
        b.count = smaller(divide_up(b.end - b.first, SORTED_ENTRIES), SORTED_RUNS);
        loss_linear_parallel_for(m, b.count, sort_runs, &b);
        loss_linear_parallel_for(m, BUCKETS, scatter_buckets, &b);
    }
    route_was_taken(ROUTE_SORTED);
}

/* Two threads do better if each reads all the entries, and then only for long rows of a gradient.
 */
static void scatter(const row_tile *t, const sparse_product *p, size_t indices)
{
    const model *m = t->model;
    const bool is_large = indices / BUCKET_STRIPE >= SHARED_STRIPES &&
                          entries_in(&p->x) >= SHARED_RUNS * SORTED_ENTRIES;
    const size_t threads = is_large ? loss_linear_threads(m) : 1;
    const bool has_long_rows = m->outputs * m->size > CACHE_LINE;
    if (may_sort(m) && route_is_wanted(ROUTE_SORTED, threads >= SORTING_THREADS))
        scatter_sorted(t, p);
    else if (!route_is_wanted(ROUTE_TWO_THREADS, threads > 1 && has_long_rows) ||
             !loss_linear_scatter_in_halves(m, p))
        m->kernels->scatter(p);
}

loss_status loss_linear_sparse_forward(row_tile *t, int which)
{
    const model *m = t->model;
    const pipeline *p = t->pipeline;
    if (m->job->nonzeros == 0)
        return LOSS_OK;
    shared_product s = {m,
                        {m->format == CSR ? rows_of(t) : m->x_columns, t->scores[which],
                         transposed(weights_of(p, which)), m->outputs},
                        .checks = p->route.checks_indices && which == first_scores(m)};
    if (m->format == CSR) {
        gather(&s);
    } else if (p->route.score_runs) {
        s.whole.is_cached = p->route.is_cached;
        s.count = p->route.score_runs;
        s.run_sums = placed(p, p->scratch, p->sparse.run_scores);
        loss_linear_parallel_for(m, s.count, scatter_runs, &s);
        loss_linear_share(m, t->rows, s.count * m->size, add_score_runs, &s);
    } else {
        scatter(t, &s.whole, t->rows);
    }
    return s.has_bad_index ? loss_linear_check_lines(m, &m->x_rows) : LOSS_OK;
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
        scatter(t, &s.whole, m->features);
    } else {
        s.count = p->route.runs;
        s.run_sums = placed(p, p->scratch, p->sparse.doubled[which]);
        loss_linear_parallel_for(m, s.count, scatter_runs, &s);
    }
}

typedef struct bias_groups {
    const row_tile *tile;
    view scores, sums;
    size_t rows; /* of a group */
} bias_groups;

static void sum_groups(void *context, size_t begin, size_t end)
{
    const bias_groups *g = context;
    const model *m = g->tile->model;
    for (size_t group = begin; group < end; group++) {
        const view sum = corner(g->sums, 0, 3 * group);
        const view share = corner(sum, 0, 2);
        const size_t last = smaller((group + 1) * g->rows, g->tile->rows);
        memset(sum.data, 0, 3 * bias_pitch(m));
        for (size_t i = group * g->rows; i < last; i += MOST_TILE_ROWS) {
            m->kernels->multiply(&(product){share, transposed(corner(g->scores, i, 0)),
                                            ones(g->tile->pipeline), m->outputs, 1,
                                            smaller(MOST_TILE_ROWS, last - i), .short_sums = true});
            m->kernels->fold(sum.data, corner(sum, 0, 1).data, share.data, bias_pitch(m));
        }
    }
}

/* A sparse tile is long, so even its own sum is compensated. */
static void derive_by_bias(const row_tile *t, int which)
{
    const model *m = t->model;
    const pipeline *p = t->pipeline;
    bias_groups g = {t, t->scores[which],
                     matrix_at(p->scratch + p->sparse.bias_sums, m->size, bias_pitch(m), m->type),
                     round_up(divide_up(t->rows, BIAS_GROUPS), MOST_TILE_ROWS)};
    const size_t groups = divide_up(t->rows, g.rows);
    loss_linear_share(m, groups, g.rows * m->outputs * m->size, sum_groups, &g);
    const view sum = running_sum(p, which, BY_BIAS, t->chunk->sums);
    for (size_t group = 0; group < groups; group++)
        m->kernels->fold(sum.data, corner(sum, 0, 1).data, corner(g.sums, 0, 3 * group).data,
                         bias_pitch(m));
}

loss_status loss_linear_sparse_backward(row_tile *t)
{
    const model *m = t->model;
    if (m->hessian.output.data)
        loss_linear_add_to_hessian(t, rows_of(t), portions(m));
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
        loss_linear_share(
            m, m->features, 2 * m->size * p->route.runs, add_doubled_runs,
            &(shared_product){
                m, {.c = sum}, p->route.runs, placed(p, p->scratch, p->sparse.doubled[which])});
}
