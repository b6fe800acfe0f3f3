/* A bad linear job gets a status and a message that names the cause, and adds to no gradient. */
#include "linear/linear_model.h"

/* Runs a model that is valid but for what `change` does to it, its `job` or its `options`. */
#define FAILS(r, change, status, words)             \
    do {                                            \
        linear_model *m = model_new(&(r));          \
        loss_linear_job *job = &m->job;             \
        loss_options *options = &m->call->options;  \
        (void)job, (void)options, (void)(change);   \
        require_error(model_run(m), status, words); \
        require_nothing_added(m);                   \
        release_from(m);                            \
    } while (0)
#define REFUSED(r, change, words) FAILS(r, change, LOSS_INVALID_ARGUMENT, words)

TEST(bad_linear_jobs)
{
    const recipe r = {SQUARED, LOSS_FLOAT32, 4, 3, 2, .accumulates = true};
    char scratch[8];
    REQUIRE_INVALID(loss_linear(NULL, NULL), "job");
    REQUIRE_INVALID(loss_linear_scratch_size(NULL, NULL, NULL), "bytes");
    REFUSED(r, job->x.type = 9, "x.type is 9");
    REFUSED(r, job->x.type = job->weight.type = LOSS_UINT8, "floating");
    REFUSED(r, job->x.data = NULL, "x is NULL");
    REFUSED(r, job->weight.data = NULL, "weight is NULL");
    REFUSED(r, job->weight.type = LOSS_INT32, "weight.type");
    REFUSED(r, job->outputs = 0, "outputs is 0");
    REFUSED(r, job->l2 = -1, "l2 is -1");
    REFUSED(r, job->nonzeros = 1, "row_start is NULL");
    REFUSED(r, job->function = 0, "predictions alone");
    REFUSED(r, job->weight_direction.data = job->bias_direction.data = NULL, "directions");
    REFUSED(r, job->weight_product.data = job->bias_product.data = NULL, "products");
    REFUSED(r, job->weight_gradient.data = m->part[WEIGHT].start, "overlaps weight");
    REFUSED(r, job->scores.data = m->part[OFFSET].start, "overlaps offset");
    REFUSED(r, job->target.data = job->x_gradient.data, "overlaps x_gradient");
    REFUSED(r, (job->scratch = scratch, job->scratch_size = 8), "scratch_size is 8");
    REFUSED(r, job->known_curvature = job->offset, "nothing else");
    REFUSED(r, options->delta = 1, "delta");
}

TEST_EACH(bad_sparse_matrices, 2)
{
    const recipe r = {
        SQUARED, LOSS_FLOAT32, 9, 30, 2, .indices = LOSS_INT32 + _i, .accumulates = true};
    REFUSED(r, job->column.data = NULL, "column is NULL");
    REFUSED(r, (job->column.strided = 1, job->column.stride[0] = 2), "contiguous");
    FAILS(r, set_item(job->column, 40, 30), LOSS_INVALID_DATA, "column[40] is 30");
    FAILS(r, set_item(job->column, 3, -1), LOSS_INVALID_DATA, "column[3] is -1");
    FAILS(r, set_item(job->row_start, 0, -1), LOSS_INVALID_DATA, "row_start[0] is -1");
    FAILS(r, set_item(job->row_start, 5, 0), LOSS_INVALID_DATA, "row_start[5] is 0");
    FAILS(r, set_item(job->row_start, 9, 1e6), LOSS_INVALID_DATA, "row_start[9] is 1000000");
}

TEST(bad_sparse_matrices_of_other_kinds)
{
    recipe r = {SQUARED, LOSS_FLOAT32, 9, 30, 2, .indices = LOSS_INT32};
    static float out[62 * 62];
    linear_model *overwritten = model_new(&r);
    set_item(overwritten->job.column, 40, 30);
    REQUIRE_BAD_DATA(model_run(overwritten), "column[40] is 30");

    r.accumulates = true;
    REFUSED(r, job->row = job->column, "column_start is NULL");
    REFUSED(r, job->column_x = job->x, "needs both");
    REFUSED(r, job->center = job->weight, "dense");
    REFUSED(r, job->x_gradient.type = LOSS_FLOAT16, "x_gradient.type");
    FAILS(r, job->weight_diagonal.data = out, LOSS_INVALID_DATA, "repeats");
    for (r.format = CSC; r.format <= COO; r.format++) {
        REFUSED(r, job->hessian.data = out, "CSR");
        FAILS(r, set_item(job->row, 7, 9), LOSS_INVALID_DATA, "row[7] is 9");
    }
    r.format = CSR_AND_CSC;
    REFUSED(r, job->column_x.data = NULL, "column_x is NULL");
    FAILS(r, set_item(job->row, 7, 9), LOSS_INVALID_DATA, "row[7] is 9");
    r.format = CSC;
    FAILS(r, set_item(job->column_start, 30, 0), LOSS_INVALID_DATA, "column_start[30] is 0");
}

/* The fault is in the last chunk, and is found on a thread of the pool or after other tiles. */
TEST_EACH(bad_data_in_a_late_row, 2)
{
    const objective *l = OBJECTIVE(binary_cross_entropy);
    const recipe r = {l, LOSS_FLOAT32, 400, 100, 2, LABELS, .accumulates = true};
    FAILS(r, (_i ? use_pool(options, pool_of(2)) : (void)0, set_item(job->offset, 399 * 2, 2)),
          LOSS_INVALID_DATA, "399");
    if (_i == 0)
        FAILS(r, set_item(job->label, 398, 2), LOSS_INVALID_DATA, "label[398] is 2");
}

static int failing_gemm(void *context, const loss_gemm_job *job)
{
    (void)context, (void)job;
    return 7;
}

TEST(a_failed_gemm_is_a_status)
{
    const recipe r = {SQUARED, LOSS_FLOAT32, 2, 2, 256, .accumulates = true};
    FAILS(r, job->gemm = failing_gemm, LOSS_GEMM_FAILED, "gemm returned 7");
}

TEST(absurd_work_is_refused_at_once)
{
    const float one = 1;
    double value;
    const loss_input all_ones = {&one, LOSS_FLOAT32, 1};
    const loss_linear_job job = {sizeof job,          LOSS_SQUARED_ERROR, .rows = 1 << 20,
                                 .features = 1 << 20, .outputs = 1 << 10, .x = all_ones,
                                 .weight = all_ones,  .target = all_ones, .value = &value};
    REQUIRE_INVALID(loss_linear(&job, NULL), "too large");
}

TEST(a_loss_without_a_hessian_gives_no_second_derivative)
{
    const recipe r = {
        OBJECTIVE(js_divergence_with_logits), LOSS_FLOAT32, 4, 3, 2, .accumulates = true};
    float out[8 * 8];
    REFUSED(r, job->hessian.data = out, "has no Hessian");
    REFUSED(r, job->bias_diagonal.data = out, "has no Hessian");
    REFUSED(r, job->curvature.data = out, "has no Hessian");
    REFUSED(r, (job->bias_direction = job->bias, job->bias_product.data = out), "has no Hessian");
}
