/* How a model is cut up, and where its scratch lies. Tiles and chunks never depend on the threads,
 * and the scratch never shrinks as rows are added: what serves a batch serves any smaller one. */
#include "families/linear/wide.h"

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define LINE ((size_t)64)

#define NARROW_OUTPUTS 1024
#define NARROW_WEIGHTS (4 * MB)
#define NARROW_ROW (64 * KB)
#define GEMM_OUTPUTS \
    256 /* below this, leaving the cache between the steps costs more than a GEMM gains */
#define PACKING_ROWS 256 /* repay a copy of W */
#define FEW_FEATURES 24  /* fill vectors better along the rows */

#define NARROW_TILE (128 * KB) /* of X and scores: this tile and the next share the L2 cache */
#define WIDE_TILE (104 * MB)
#define SPARSE_TILE (16 * MB)
#define FOLDED_HESSIAN (16 * MB) /* a larger one is not kept three times */
#define DOUBLED_SUMS (12 * MB)   /* of one part: beyond, they miss the cache too often */
#define ALL_WORKSPACES (64 * MB)
#define LEAST_CHUNK_WORK ((size_t)1 << 17) /* multiply-adds: some microseconds */

/* An odd number of cache lines, so that a matrix's lines spread over the cache's sets. */
static size_t pitch_for(size_t bytes) { return round_up(bytes, LINE) | LINE; }

/* Takes the next `count` lines of an area whose size saturates. */
static size_t reserve(size_t *area, size_t count, size_t line_bytes)
{
    const size_t offset = *area;
    size_t bytes;
    const bool overflows = __builtin_mul_overflow(count, line_bytes, &bytes) ||
                           bytes >= PTRDIFF_MAX - smaller(offset, PTRDIFF_MAX);
    *area = overflows ? PTRDIFF_MAX : offset + round_up(bytes, LINE);
    return offset;
}

/* A matrix whose lines, `pitch` apart, are its rows or its columns. */
static place reserve_rows(const model *m, size_t *area, size_t rows, size_t pitch)
{
    return (place){reserve(area, rows, pitch), pitch, m->size};
}

static place reserve_columns(const model *m, size_t *area, size_t columns, size_t pitch)
{
    return (place){reserve(area, columns, pitch), m->size, pitch};
}

static bool needs_scores(const model *m, int which)
{
    return which == GRADIENTS || m->derivative[which].wanted ||
           (which == DIAGONALS && !finds_scores(m) && !m->couples);
}

/* Of all the matrices that a tile has beside X. */
static size_t score_bytes_in_a_row(const model *m)
{
    size_t columns = m->couples && m->hessian.output.data ? m->hessian.pairs : 0;
    columns += has_teacher(m) ? m->outputs + m->job->teacher_features : 0;
    for (int which = 0; which < DERIVATIVES; which++)
        columns += needs_scores(m, which) ? m->outputs : 0;
    return columns * m->size;
}

static size_t hessian_bytes(const model *m)
{
    const hessian *h = &m->hessian;
    return h->output.data ? h->pairs * h->order * h->order * m->size : 0;
}

/* Only CSR by itself can be cut by rows. A Hessian's sums are plain within a tile. */
static void choose_sparse_tiles(model *m)
{
    /* For one output, the ends of short columns cost more than a scatter does. */
    const loss_linear_job *job = m->job;
    const bool columns_pay =
        (m->outputs > 1 || job->nonzeros / 128 >= m->features) && !job->hessian.data &&
        (job->weight_gradient.data || job->weight_product.data || job->weight_diagonal.data);
    m->sums_by_columns = m->format == CSC || (m->column_start.data && columns_pay);
    m->wide = true;
    const size_t fitting = larger(SPARSE_TILE / score_bytes_in_a_row(m), 1);
    m->tile_rows = m->format == COO || m->sums_by_columns ? larger(m->rows, 1)
                   : m->hessian.output.data               ? smaller(fitting, 4096)
                                                          : fitting;

    /* Clearing and adding a part's sums must cost little beside its entries. */
    const size_t bytes = 2 * m->size * m->features;
    const size_t entries = m->job->nonzeros;
    if (m->format == COO || m->sums_by_columns || m->outputs > 1 || bytes > DOUBLED_SUMS ||
        entries < 2 * m->features)
        return;
    const size_t part_entries = larger(12 * m->features, 16384);
    m->doubled_parts = entries < 32768 ? 1 : 2;
    while (m->doubled_parts < 16 && 2 * m->doubled_parts <= entries / part_entries &&
           m->doubled_parts * bytes <= DOUBLED_SUMS)
        m->doubled_parts *= 2;
}

static bool summarises(const plan *p)
{
    return plan_has(p, LOG_SUM_EXP) || plan_has(p, BEST_CLASS) || plan_has(p, ROW_ENTROPY) ||
           plan_has(p, ENTROPY_FACTOR);
}

static void choose_dense_tiles(model *m)
{
    const size_t x_bytes = m->features * m->size;
    const size_t row_bytes = x_bytes + score_bytes_in_a_row(m);
    const bool has_hessian = m->hessian.output.data;
    m->wide = m->outputs > NARROW_OUTPUTS || m->outputs * x_bytes > NARROW_WEIGHTS ||
              x_bytes > NARROW_ROW || hessian_bytes(m) > NARROW_WEIGHTS ||
              (has_hessian && row_bytes > NARROW_ROW) || has_teacher(m);
    m->uses_gemm = m->job->gemm && m->outputs >= (m->wide ? MANY_OUTPUTS : GEMM_OUTPUTS);
    m->wide |= m->uses_gemm;
    m->skips_rows = (m->wide || (m->outputs >= MANY_OUTPUTS && m->outputs * x_bytes >= 128 * KB)) &&
                    !m->scores.data && !m->prediction.data && !summarises(&m->loss) &&
                    !m->curvature.data && finds_scores(m) &&
                    (m->loss.reduction.ignores || plan_has(&m->loss, SAMPLE_WEIGHT));

    const bool by_row = m->x.class_stride == (ptrdiff_t)m->size;
    const bool by_column = m->x.row_stride == (ptrdiff_t)m->size;
    const bool has_columns = view_is_class_major(&m->x);
    m->x_by_column = !m->wide && !has_hessian && (m->features < FEW_FEATURES || has_columns);
    const bool is_converted = m->wide && rounding_for(m, m->x.type); /* by the products */
    const bool lies_well = m->x.type == m->type && (by_column || (by_row && !m->x_by_column));
    m->stages_x = m->center.data || has_hessian || !(lies_well || is_converted);

    if (m->wide) {
        const size_t fitting = larger(WIDE_TILE / (row_bytes + 4 * LINE), 1);
        m->tile_rows = smaller(fitting > 32 ? fitting / 32 * 32 : fitting, MOST_ONES);
    } else {
        /* Columns are read in long runs. A pass over the weights serves 64 rows, unless they are
         * few beside rows that crowd the cache. */
        const bool crowds = m->outputs <= 32 && row_bytes > NARROW_TILE / 32 && !has_hessian;
        const size_t least_rows = m->x_by_column || has_columns ? 1024 / m->size : crowds ? 32 : 64;
        m->tile_rows = within(NARROW_TILE / row_bytes / 64 * 64, least_rows, MOST_ONES);
    }
}

/* The bytes for a feature's outputs, in a copy of W or of a sum. Short rows that straddle cache
 * lines take twice as long. */
static size_t feature_pitch(const model *m)
{
    const size_t bytes = m->outputs * m->size;
    const bool pads = m->outputs > 1 && bytes < 2 * LINE && m->job->nonzeros / 8 >= m->features;
    return pads ? round_up(bytes, LINE) : bytes;
}

static bool lies_by_feature(const model *m, const view *v)
{
    return (m->outputs == 1 ? v->class_stride : v->row_stride) == (ptrdiff_t)m->size;
}

/* Whether the sparse kernels take a matrix of outputs x features where it lies. Strided rows are
 * slow, but not as slow as a copy of far more weights than there are entries. */
static bool serves_sparse_x(const model *m, const view *v)
{
    const bool has_few_entries = m->format == CSR && m->job->nonzeros < m->features / 4;
    return v->type == m->type &&
           (lies_by_feature(m, v) ? feature_pitch(m) == m->outputs * m->size : has_few_entries);
}

static void place_ledger(model *m, derivative *d)
{
    const size_t busy = smaller(m->features, m->job->nonzeros / PLAIN_TERMS);
    const size_t most = busy + smaller(busy, MOST_PORTIONS) * ACCOUNT_BATCH;
    size_t *area = &m->scratch_bytes;
    d->ledger = reserve(area, 1, sizeof(ledger));
    d->counts = reserve(area, m->features, 1);
    d->accounts = reserve(area, most ? m->features : 0, sizeof(size_t));
    d->holders = reserve(area, most, sizeof(size_t));
    d->totals = reserve(area, most, 2 * m->outputs * m->size);
    const size_t pitch = pitch_for(2 * m->size * m->features);
    d->doubled = (place){reserve(area, m->doubled_parts, pitch), 2 * m->size, pitch};
}

static void place_sparse_sums(model *m, derivative *d)
{
    row_sum *s = &d->by[BY_WEIGHT];
    if (s->output.data) {
        const bool serves = m->sums_by_columns
                                ? s->output.type == m->type && lies_by_feature(m, &s->output)
                                : serves_sparse_x(m, &s->output);
        s->home = serves ? IN_OUTPUT : IN_SCRATCH;
        s->place = reserve_columns(m, &m->scratch_bytes, s->home == IN_SCRATCH ? m->features : 0,
                                   feature_pitch(m));
        if (!m->sums_by_columns)
            place_ledger(m, d);
    }
    if (d->by[BY_BIAS].output.data) /* with two more columns, for its compensation */
        d->by[BY_BIAS].place =
            reserve_columns(m, &m->sums_bytes, 3, round_up(m->outputs * m->size, LINE));
    d->packs = d->weight.data && !serves_sparse_x(m, &d->weight);
    d->packed = reserve_columns(m, &m->scratch_bytes, d->packs ? m->features : 0, feature_pitch(m));
}

/* Products read W faster if its lines are aligned. */
static void place_dense_sums(model *m, derivative *d)
{
    const int rounding = rounding_for(m, m->x.type);
    for (row_sum *s = d->by; s < d->by + PARAMETERS; s++) {
        const size_t bytes = s->columns * m->size;
        if (s == &d->by[BY_WEIGHT] && m->wide &&
            (m->uses_gemm || rounding || m->outputs * bytes > NARROW_WEIGHTS))
            s->home =
                s->output.type == m->type || s->output.type == rounding ? IN_OUTPUT : IN_SCRATCH;
        s->keeps_residue =
            s->home == IN_OUTPUT && s->output.type == rounding && m->rows > m->tile_rows;
        if (s->keeps_residue)
            s->place.offset = reserve(&m->scratch_bytes, m->outputs, s->columns * sizeof(uint16_t));
        if (s->output.data && s->home != IN_OUTPUT)
            s->place = reserve_rows(m, s->home == IN_CHUNKS ? &m->sums_bytes : &m->scratch_bytes,
                                    m->outputs, bytes < LINE ? bytes : pitch_for(bytes));
    }
    d->packs = d->weight.data && !m->wide && (d->weight.type != m->type || m->rows >= PACKING_ROWS);
    d->packed = reserve_rows(m, &m->scratch_bytes, d->packs ? m->outputs : 0,
                             pitch_for(m->features * m->size));
}

static void place_hessian(model *m)
{
    hessian *h = &m->hessian;
    h->home = hessian_bytes(m) > FOLDED_HESSIAN ? IN_SCRATCH : IN_CHUNKS;
    size_t *area = h->home == IN_CHUNKS ? &m->sums_bytes : &m->scratch_bytes;
    if (m->format == DENSE) {
        const size_t pitch = pitch_for(h->order * m->size);
        h->pair_stride = round_up(h->order, 2) * pitch;
        h->sums = (place){reserve(area, h->pairs, h->pair_stride), pitch, m->size};
    } else {
        const size_t cell = h->pairs * m->size;
        h->pair_stride = m->size;
        h->sums = (place){reserve(area, h->order, h->order * cell), h->order * cell, cell};
    }
    h->unit = reserve(&m->scratch_bytes, 2, m->outputs) + m->outputs - 1;
}

/* Vectors run along a narrow tile's rows, and along a wide one's outputs. */
static place place_scores(model *m, size_t rows, size_t columns)
{
    const size_t bytes = columns * m->size;
    place p = m->wide ? reserve_rows(m, &m->workspace_bytes, rows,
                                     m->format == DENSE && columns > 1 ? pitch_for(bytes) : bytes)
                      : reserve_columns(m, &m->workspace_bytes, columns, pitch_for(rows * m->size));
    p.column_stride = columns > 1 ? p.column_stride : 0;
    return p;
}

static void lay_out_workspace(model *m)
{
    const size_t rows = within(m->rows, 1, m->tile_rows);
    const bool has_hessian = m->hessian.output.data;
    size_t *area = &m->workspace_bytes;
    *area = m->sums_bytes;
    for (int which = 0; which < DERIVATIVES; which++)
        if (needs_scores(m, which))
            m->derivative[which].by_scores = place_scores(m, rows, m->outputs);
    m->hessian.curvature = m->couples && has_hessian ? place_scores(m, rows, m->hessian.pairs)
                                                     : m->derivative[DIAGONALS].by_scores;
    if (m->x_by_column)
        m->x_copy = reserve_columns(m, area, m->features, pitch_for(rows * m->size));
    else if (m->format == DENSE)
        m->x_copy = reserve_rows(m, area, rows, pitch_for((m->features + has_hessian) * m->size));
    if (has_teacher(m)) {
        m->teacher.scores = place_scores(m, rows, m->outputs);
        m->teacher.x_copy = reserve_rows(m, area, m->skips_rows ? rows : 0,
                                         pitch_for(m->job->teacher_features * m->size));
    }
    m->row_list = reserve(area, m->skips_rows ? rows : 0, sizeof(size_t));
}

/* Returns a number of chunks that grows with the rows, and bounds the useful workspaces. */
static size_t choose_chunks(model *m)
{
    if (m->wide) {
        m->chunk_rows = m->rows;
        m->folds = m->rows > m->tile_rows;
        return 1;
    }
    /* A chunk's sums are plain, so it is short: at most 52 partial sums of 64 terms. With 4
     * additions across the lanes and 8 to fold and deliver, that is 128 roundings, or 64 eps. */
    const size_t row_work = (m->outputs + 3) * (m->features + 16);
    const size_t most = m->x_by_column ? 2560 : 1024;
    const size_t least = within(LEAST_CHUNK_WORK / row_work, 256, most);
    m->chunk_rows = round_up(within(m->rows / 16, least, most), m->tile_rows);
    m->folds = m->rows > least;
    return divide_up(m->rows, least);
}

loss_status loss_linear_lay_out(model *m)
{
    const bool dense = m->format == DENSE;
    (dense ? choose_dense_tiles : choose_sparse_tiles)(m);
    for (derivative *d = m->derivative; d < m->derivative + DERIVATIVES; d++)
        if (d->wanted || d->weight.data)
            (dense ? place_dense_sums : place_sparse_sums)(m, d);
    m->derivative[GRADIENTS].packs &= finds_scores(m);
    if (m->hessian.output.data)
        place_hessian(m);
    const size_t chunks = choose_chunks(m);
    lay_out_workspace(m);

    size_t *area = &m->scratch_bytes;
    m->product_space =
        reserve(area, m->wide && (dense || m->x_gradient.data), loss_linear_product_bytes(m));
    m->ones = reserve(area, smaller(m->rows, MOST_ONES), m->size);
    m->center_copy = reserve(area, m->center.data ? m->features : 0, m->size);
    m->last_seen =
        reserve(area, !dense && m->job->weight_diagonal.data ? m->features : 0, sizeof(size_t));
    m->total = reserve(area, m->folds, m->sums_bytes);
    m->excess = reserve(area, m->folds, m->sums_bytes);
    m->first_workspace = *area;
    size_t bytes = 0;
    reserve(&bytes, m->loss.threads.parallel_for ? within(chunks, 1, MOST_WORKSPACES) : 1,
            m->workspace_bytes);
    bytes = smaller(bytes, larger(ALL_WORKSPACES, m->workspace_bytes));
    m->workspaces = bytes / m->workspace_bytes;
    reserve(area, 1, bytes);
    reserve(area, 1, LINE); /* to align it */
    if (*area >= PTRDIFF_MAX)
        return REFUSE(NULL,
                      "a model of %zu outputs and %zu features is too large: its scratch overflows",
                      m->outputs, m->features);
    return LOSS_OK;
}
