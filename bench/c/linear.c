/* The cells of linear models: loss_linear against separate products, memory and arithmetic. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#ifdef HAVE_OPENBLAS
#include <cblas.h>
#endif

#include "bench.h"

typedef struct model {
    enum { ROW_MAJOR, COLUMN_MAJOR, CSR, HEAD } form; /* a head also has the gradient by X */
    size_t rows, features, outputs;
} model;

static const model models[] = {
    {ROW_MAJOR, 500000, 100, 1},    {ROW_MAJOR, 60000, 784, 10},  {ROW_MAJOR, 20000, 512, 100},
    {ROW_MAJOR, 1437, 64, 10},      {ROW_MAJOR, 2000000, 7, 1},   {ROW_MAJOR, 1000000, 7, 3},
    {ROW_MAJOR, 5000, 5000, 1},     {ROW_MAJOR, 5000, 5000, 10},  {ROW_MAJOR, 250000, 100, 3},
    {ROW_MAJOR, 30000, 784, 17},    {ROW_MAJOR, 4000, 512, 1000}, {COLUMN_MAJOR, 500000, 100, 1},
    {COLUMN_MAJOR, 60000, 784, 10}, {CSR, 200000, 20000, 1},      {CSR, 100000, 20000, 10},
    {HEAD, 1024, 768, 50257},
};

static const char *const form_names[] = {"linear", "linear_column_major", "linear_csr",
                                         "linear_head"};

enum { NONZEROS_PER_ROW = 50, PEAK_SAMPLE = 1 << 26 };
enum { GEMM_OUTPUTS = 256 }; /* with fewer, loss_linear leaves a GEMM alone */

typedef struct call {
    loss_linear_job job;
    loss_options options;
    double value;
    size_t threads;
    void *scores; /* of the unfused form */
} call;

static void run_libloss(void *c) { require(loss_linear(&((call *)c)->job, &((call *)c)->options)); }

static size_t stored_values(const loss_linear_job *job)
{
    return job->row_start.data ? job->nonzeros : job->rows * job->features;
}

static void run_read(void *context)
{
    const loss_linear_job *job = &((call *)context)->job;
    baselines_for(job->x.type)->read(job->x.data, stored_values(job));
}

static void run_peak(void *c) { baselines_for(((call *)c)->job.x.type)->multiply_add(PEAK_SAMPLE); }

/* A call like `like`, with outputs and scratch memory of its own. */
static void fork_call(call *c, const call *like, loss_gemm gemm, loss_pool *pool)
{
    *c = *like;
    loss_linear_job *job = &c->job;
    job->value = &c->value;
    job->weight_gradient.data = new_array(job->outputs * job->features, job->x.type);
    job->gemm = gemm;
    job->gemm_context = c;
    c->threads = pool ? 2 : 1;
    c->options.parallel_for = pool ? loss_pool_parallel_for : NULL;
    c->options.parallel_context = pool;
    job->scratch = NULL;
    require(loss_linear_scratch_size(job, &c->options, &job->scratch_size));
    job->scratch = new_array(job->scratch_size / sizeof(float) + 1, LOSS_FLOAT32);
}

static call prepare(const model *m, loss_type type)
{
    call c = {.job = LOSS_INIT(loss_linear_job), .options = LOSS_INIT(loss_options)};
    loss_linear_job *job = &c.job;
    job->rows = m->rows;
    job->features = m->features;
    job->outputs = m->outputs;
    const size_t per_row = m->form == CSR ? NONZEROS_PER_ROW : m->features;
    job->x = (loss_input){.data = random_array(m->rows, per_row, type, NORMAL), .type = type};
    if (m->form == COLUMN_MAJOR)
        job->x = (loss_input){job->x.data, type, 1, {1, (ptrdiff_t)m->rows}};
    if (m->form == CSR) {
        int32_t *start = new_array(m->rows + 1, LOSS_INT32);
        for (size_t i = 0; i <= m->rows; i++)
            start[i] = (int32_t)(i * per_row);
        job->nonzeros = m->rows * per_row;
        job->row_start = (loss_input){.data = start, .type = LOSS_INT32};
        job->column = (loss_input){.type = LOSS_INT32};
        job->column.data = random_array(job->nonzeros, m->features, LOSS_INT32, LABELS);
    }
    /* Small weights keep the scores unsaturated. */
    job->weight.data = random_array(m->outputs, m->features, type, SIMPLEX);
    if (m->form == HEAD)
        job->x_gradient.data = new_array(m->rows * m->features, type);
    if (m->outputs == 1) {
        job->function = LOSS_BINARY_CROSS_ENTROPY;
        job->activation = LOSS_SIGMOID;
        job->target.data = random_array(m->rows, 1, type, BINARY);
    } else {
        job->function = LOSS_CATEGORICAL_CROSS_ENTROPY;
        job->activation = LOSS_SOFTMAX;
        job->label.data = random_array(m->rows, m->outputs, LOSS_INT64, LABELS);
    }
    return c;
}

#ifdef HAVE_OPENBLAS
static const bool have_blas = true;

static int gemm(void *context, const loss_gemm_job *g)
{
    const enum CBLAS_TRANSPOSE a = g->transpose_a ? CblasTrans : CblasNoTrans;
    const enum CBLAS_TRANSPOSE b = g->transpose_b ? CblasTrans : CblasNoTrans;
    const int m = (int)g->m, n = (int)g->n, k = (int)g->k;
    const int lda = (int)g->lda, ldb = (int)g->ldb, ldc = (int)g->ldc;
    openblas_set_num_threads((int)((call *)context)->threads);
    if (g->type == LOSS_FLOAT32)
        cblas_sgemm(CblasRowMajor, a, b, m, n, k, (float)g->alpha, g->a, lda, g->b, ldb,
                    (float)g->beta, g->c, ldc);
    else
        cblas_dgemm(CblasRowMajor, a, b, m, n, k, g->alpha, g->a, lda, g->b, ldb, g->beta, g->c,
                    ldc);
    return 0;
}

/* y = X v, or X' v. For one output this is much faster than a matrix product. */
static void gemv(const call *c, bool transpose, const void *v, void *y)
{
    const loss_linear_job *job = &c->job;
    const enum CBLAS_ORDER order = job->x.strided ? CblasColMajor : CblasRowMajor;
    const enum CBLAS_TRANSPOSE op = transpose ? CblasTrans : CblasNoTrans;
    const int m = (int)job->rows, n = (int)job->features, ld = job->x.strided ? m : n;
    openblas_set_num_threads((int)c->threads);
    if (job->x.type == LOSS_FLOAT32)
        cblas_sgemv(order, op, m, n, 1, job->x.data, ld, v, 1, 0, y, 1);
    else
        cblas_dgemv(order, op, m, n, 1, job->x.data, ld, v, 1, 0, y, 1);
}

static void run_unfused(void *context)
{
    call *c = context;
    const loss_linear_job *job = &c->job;
    const size_t n = job->rows, d = job->features, k = job->outputs;
    const int32_t type = job->x.type, by_column = job->x.strided, size = sizeof(loss_gemm_job);
    const size_t ldx = by_column ? n : d;
    const void *x = job->x.data, *w = job->weight.data;
    void *z = c->scores, *dw = job->weight_gradient.data, *dx = job->x_gradient.data;

    if (k == 1)
        gemv(c, false, w, z);
    else
        gemm(c, &(loss_gemm_job){size, type, by_column, 1, 1, 0, n, k, d, x, w, z, ldx, d, k});
    require(loss_evaluate(&(loss_job){.size = sizeof(loss_job),
                                      .function = job->function,
                                      .activation = job->activation,
                                      .outer = n,
                                      .classes = k,
                                      .prediction = {.data = z, .type = type},
                                      .target = job->target,
                                      .label = job->label,
                                      .value = &c->value,
                                      .gradient = {.data = z}},
                          &c->options));
    if (k == 1)
        gemv(c, true, z, dw);
    else
        gemm(c, &(loss_gemm_job){size, type, 1, by_column, 1, 0, k, d, n, z, x, dw, k, ldx, d});
    if (dx)
        gemm(c, &(loss_gemm_job){size, type, 0, 0, 1, 0, n, d, k, z, w, dx, k, d, d});
}
#else
static const bool have_blas = false;
static const loss_gemm gemm = NULL;
static void (*const run_unfused)(void *) = NULL;
#endif

static void time_model(const model *m, loss_type type, loss_pool *pool)
{
    cell c = {.group = LINEAR, .type = type};
    snprintf(c.name, sizeof c.name, "%s%s", form_names[m->form], pool ? ":2_threads" : "");
    snprintf(c.size, sizeof c.size, "%zux%zux%zu", m->rows, m->features, m->outputs);
    const bool head = m->form == HEAD, blas = have_blas && m->form != CSR;
    if (!selected(&c) || (head && (type == LOSS_FLOAT64 || !pool)))
        return;

    release_arrays();
    const call shared = prepare(m, type);
    call fused, alone, callback, unfused;
    fork_call(&fused, &shared, NULL, pool);
    fork_call(&alone, &shared, NULL, NULL);
    fork_call(&callback, &shared, gemm, pool);
    fork_call(&unfused, &shared, NULL, pool);
    unfused.scores = new_array(m->rows * m->outputs, type);
    const double multiply_adds = (double)((head ? 3 : 2) * stored_values(&shared.job) * m->outputs);
    race(&c,
         (contender[COLUMNS]){
             [LIBLOSS] = {run_libloss, &fused, 1},
             [PLAIN] = {pool && !head ? run_libloss : NULL, &alone, 1},
             [CALLBACK] = {blas && m->outputs >= GEMM_OUTPUTS ? run_libloss : NULL, &callback, 1},
             [UNFUSED] = {blas ? run_unfused : NULL, &unfused, 1},
             [STREAM] = {pool ? NULL : run_read, &fused, 1},
             [PEAK] = {run_peak, &fused, PEAK_SAMPLE / multiply_adds * (double)fused.threads},
         });

    if (blas) {
        check_agreement(&c, "value", &fused.value, &unfused.value, 1, LOSS_FLOAT64);
        check_agreement(&c, "weight gradient", fused.job.weight_gradient.data,
                        unfused.job.weight_gradient.data, m->outputs * m->features, type);
    }
    c.bytes[LIBLOSS] = fused.job.scratch_size;
    report(&c);
}

void time_linear(loss_type type)
{
    for (const model *m = models; m < models + COUNT(models); m++)
        time_model(m, type, NULL);
    loss_pool *pool;
    require(loss_pool_create(2, &pool));
    for (const model *m = models; m < models + COUNT(models); m++)
        time_model(m, type, pool);
    loss_pool_destroy(pool);
}
