/* Chooses a job's route, and cuts its rows into chunks and tiles. */
#include "families/linear/route.h"

/* Of all the matrices that a tile has beside X. */
static size_t score_bytes_in_a_row(const model *m)
{
    size_t columns = m->couples && m->hessian.output.data ? m->hessian.pairs : 0;
    columns += has_teacher(m) ? m->outputs + m->job->teacher_features : 0;
    for (int which = 0; which < DERIVATIVES; which++)
        columns += holds_scores(m, which) ? m->outputs : 0;
    return columns * m->size;
}

/* ---- Dense ---- */

#define NARROW_OUTPUTS 1024    /* beyond, a tile's scores leave the L2 cache */
#define NARROW_ROW (64 * KB)   /* beyond, its X does */
#define GEMM_OUTPUTS 256       /* below, leaving the cache between steps costs what a GEMM gains */
#define FEW_FEATURES 24        /* fill vectors better along the rows */
#define NARROW_TILE (128 * KB) /* of X and scores: this tile and the next share the L2 cache */
#define WIDE_TILE (104 * MB)   /* with the products' space, below 128 MiB of scratch */
#define ROW_PADDING 256        /* bytes, at most, that align a wide tile's rows */
#define COLUMN_RUN KB          /* of a column of X at a time, for the CPU to fetch ahead */
#define ROW_GRAIN ((size_t)32) /* whole vectors of rows, which repay a pass over few weights */
/* Of weights, whose product with a row costs more than moving the other rows. */
#define SKIPPING_WEIGHTS (128 * KB)

/* A chunk's sums are plain, so it is short: at most 52 partial sums of 64 terms. With 4 additions
 * across the lanes and 8 to fold and deliver, that is 128 roundings, or 64 eps. */
#define MOST_CHUNK_ROWS 1024
#define MOST_CHUNK_ROWS_BY_COLUMN 2560 /* whose tiles are long */
#define LEAST_CHUNK_ROWS 256           /* repay clearing and folding its sums */
/* Multiply-adds that repay a task: some microseconds. */
#define LEAST_CHUNK_WORK ((size_t)1 << 17)

static route_name dense_route_name(const model *m, size_t row_bytes)
{
    const size_t x_bytes = m->features * m->size;
    const bool is_wide = m->outputs > NARROW_OUTPUTS || m->outputs * x_bytes > NARROW_WEIGHTS ||
                         hessian_bytes(m) > NARROW_WEIGHTS ||
                         (m->hessian.output.data ? row_bytes : x_bytes) > NARROW_ROW ||
                         has_teacher(m);
    if (m->job->gemm && m->outputs >= (is_wide ? MANY_OUTPUTS : GEMM_OUTPUTS))
        return WIDE_ON_GEMM;
    return is_wide ? WIDE : NARROW;
}

/* Whether some rows may have no weight, and no result needs their scores. */
static bool may_skip_rows(const model *m)
{
    const plan *p = &m->loss;
    const bool summarises = plan_has(p, LOG_SUM_EXP) || plan_has(p, BEST_CLASS) ||
                            plan_has(p, ROW_ENTROPY) || plan_has(p, ENTROPY_FACTOR);
    return (p->reduction.ignores || plan_has(p, SAMPLE_WEIGHT)) && !summarises && !m->scores.data &&
           !m->prediction.data && !m->curvature.data && finds_scores(m);
}

static void cut_narrow_rows(const model *m, size_t row_bytes, route *r)
{
    const bool has_few_weights = m->outputs <= ROW_GRAIN && !m->hessian.output.data;
    const bool reads_columns = r->x_by_column || view_is_class_major(&m->x);
    const size_t least_tile = reads_columns ? COLUMN_RUN / m->size
                              : has_few_weights && ROW_GRAIN * row_bytes > NARROW_TILE
                                  ? ROW_GRAIN
                                  : 2 * ROW_GRAIN;
    const size_t fitting = NARROW_TILE / larger(row_bytes, 1);
    r->tile_rows = within(fitting - fitting % (2 * ROW_GRAIN), least_tile, MOST_TILE_ROWS);

    /* Reading X costs about as much as 3 more outputs, and the loss as 16 more features. */
    const size_t row_work = (m->outputs + 3) * (m->features + 16);
    const size_t most = r->x_by_column ? MOST_CHUNK_ROWS_BY_COLUMN : MOST_CHUNK_ROWS;
    const size_t least = within(LEAST_CHUNK_WORK / row_work, LEAST_CHUNK_ROWS, most);
    const size_t longest = round_up(most, r->tile_rows);
    const size_t chunks = round_up(divide_up(larger(m->rows, 1), longest), EVEN_CHUNKS);
    r->chunk_rows = within(round_up(divide_up(m->rows, chunks), 2 * ROW_GRAIN),
                           round_up(least, r->tile_rows), longest);
    r->most_chunks = divide_up(m->rows, least);
}

static route dense_route(const model *m)
{
    const size_t x_bytes = m->features * m->size;
    const size_t row_bytes = x_bytes + score_bytes_in_a_row(m);
    const bool has_hessian = m->hessian.output.data;
    route r = {dense_route_name(m, row_bytes)};
    const bool is_wide = r.name != NARROW;
    const bool has_costly_rows =
        is_wide || (m->outputs >= MANY_OUTPUTS && m->outputs * x_bytes >= SKIPPING_WEIGHTS);
    r.skips_rows = has_costly_rows && may_skip_rows(m);
    r.x_by_column =
        !is_wide && !has_hessian && (m->features < FEW_FEATURES || view_is_class_major(&m->x));
    r.in_pairs = is_wide && m->kernels->can_multiply_pairs();

    const bool lies_by_row = m->x.class_stride == (ptrdiff_t)m->size && !r.x_by_column;
    const bool lies_by_column = m->x.row_stride == (ptrdiff_t)m->size;
    const bool lies_well = m->x.type == m->type && (lies_by_row || lies_by_column);
    const bool is_converted = is_wide && rounding_for(m, m->x.type); /* by the products */
    r.copies_x = m->center.data || has_hessian || !(lies_well || is_converted);

    if (is_wide) {
        const size_t fitting = within(WIDE_TILE / (row_bytes + ROW_PADDING), 1, MOST_TILE_ROWS);
        r.tile_rows = fitting > ROW_GRAIN ? fitting - fitting % ROW_GRAIN : fitting;
    } else {
        cut_narrow_rows(m, row_bytes, &r);
    }
    return r;
}

/* ---- Sparse ---- */

#define SPARSE_TILE (16 * MB)  /* of scores: each tile brings W and its sums into the cache anew */
#define HESSIAN_TILE_ROWS 4096 /* are summed plainly, as the manual's bound says */
#define LONG_COLUMN 128   /* with one output, the ends of shorter ones cost what gathers gain */
#define RUN_SUM_ENTRIES 2 /* for each sum, that repay clearing and adding one run's */
#define RUN_ENTRIES 12    /* for each sum, beside which a further run's cost little */
#define MOST_RUNS 16      /* balance the threads */
#define CACHED_VECTOR (2 * MB) /* beyond, COO's accesses to it must be fetched ahead */
#define TASK_ENTRIES 16384     /* repay a task */

/* Whether runs of entries get so many sums each, of so many bytes. */
static bool own_sums_pay(const model *m, size_t sums, size_t size, size_t most_bytes)
{
    return m->outputs == 1 && sums <= most_bytes / size &&
           m->job->nonzeros >= RUN_SUM_ENTRIES * sums;
}

static route_name sparse_route_name(const model *m)
{
    const loss_linear_job *job = m->job;
    const bool derives_by_weight =
        job->weight_gradient.data || job->weight_product.data || job->weight_diagonal.data;
    const bool columns_pay = derives_by_weight && !job->hessian.data &&
                             (m->outputs > 1 || job->nonzeros / LONG_COLUMN >= m->features);
    if (m->format == CSC || (m->x_columns.start.data && columns_pay))
        return GATHER;
    const size_t most_bytes = m->format == CSR       ? RUN_SUMS
                              : has_short_indices(m) ? CACHED_VECTOR
                                                     : 0;
    return most_bytes && own_sums_pay(m, m->features, 2 * m->size, most_bytes) ? DOUBLED_SCATTER
                                                                               : SCATTER;
}

/* A power of 2. A second run is worth its sums as soon as it repays a task. */
static size_t runs_for(const model *m, size_t sums, size_t size)
{
    const size_t entries = m->job->nonzeros;
    const size_t paying = entries / larger(RUN_ENTRIES * sums, TASK_ENTRIES);
    size_t runs = entries / TASK_ENTRIES < 2 ? 1 : 2;
    while (2 * runs <= smaller(paying, MOST_RUNS) && runs * size * sums <= RUN_SUMS)
        runs *= 2;
    return runs;
}

static route sparse_route(const model *m)
{
    const loss_linear_job *job = m->job;
    route r = {sparse_route_name(m)};
    const size_t most = m->hessian.output.data ? HESSIAN_TILE_ROWS : SIZE_MAX;
    const bool cuts_rows = m->format == CSR && r.name != GATHER;
    r.tile_rows =
        cuts_rows ? within(SPARSE_TILE / score_bytes_in_a_row(m), 1, most) : larger(m->rows, 1);
    r.runs = r.name == DOUBLED_SCATTER ? runs_for(m, m->features, 2 * m->size) : 0;
    const bool scatters_scores = m->format != CSR && m->outputs == 1 && m->rows > 0;
    r.most_score_runs = scatters_scores ? runs_for(m, 0, m->size) : 0;
    r.score_runs = scatters_scores && own_sums_pay(m, m->rows, m->size, RUN_SUMS)
                       ? runs_for(m, m->rows, m->size)
                       : 0;
    r.is_cached =
        m->format == COO && r.score_runs && larger(m->rows, m->features) <= CACHED_VECTOR / m->size;
    /* That saves a pass over them, unless they are needed sooner or a failure must add nothing. */
    r.checks_indices = (m->format == CSR || (m->format == COO && r.score_runs)) &&
                       m->features > 0 && !job->accumulate && !job->weight_diagonal.data &&
                       reads_weights(m, first_scores(m));
    return r;
}

route loss_linear_route(const model *m)
{
    route r = m->format == DENSE ? dense_route(m) : sparse_route(m);
    if (r.name != NARROW) { /* a chunk then ends with its first tile */
        r.chunk_rows = m->rows;
        r.most_chunks = divide_up(m->rows, r.tile_rows);
    }
    return r;
}
