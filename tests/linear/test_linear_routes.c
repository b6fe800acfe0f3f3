/* Each route is forced by a shape on either side of its threshold, and known by what only it does.
 */
#include "linear/linear_model.h"

typedef enum route { NARROW, WIDE, WIDE_ON_GEMM, SCATTER, DOUBLED_SCATTER, GATHER } route;

static int count_gemms(void *calls, const loss_gemm_job *g)
{
    ++*(size_t *)calls;
    for (size_t i = 0; i < g->m; i++)
        memset((float *)g->c + i * g->ldc, 0, g->n * sizeof(float));
    return 0;
}

static const struct dense_case {
    route route;
    size_t features, outputs;
    bool lends_gemm, has_hessian;
} dense_cases[] = {
    {NARROW, 1, 1024},
    {WIDE, 1, 1025},
    {NARROW, 16384, 1},
    {WIDE, 16385, 1},
    {NARROW, 2048, 512},
    {WIDE, 2049, 512},
    {NARROW, 4, 255, true},
    {WIDE_ON_GEMM, 4, 256, true},
    {WIDE, 16385, 63, true},
    {WIDE_ON_GEMM, 16385, 64, true},
    {NARROW, 1024, 1, false, true},
    {WIDE, 1025, 1, false, true},
};

typedef struct early_loops {
    float first_result; /* is NaN until a Hessian's rows are done */
    size_t count;
} early_loops;

static void count_early_loops(void *context, size_t count, loss_task task, void *task_context)
{
    early_loops *early = context;
    early->count += isnan(early->first_result) ? 1 : 0;
    task(task_context, 0, count);
}

/* So few rows are one chunk of a narrow model, which then has no use for threads until it delivers
 * its sums. */
TEST_EACH(dense_routes, COUNT(dense_cases))
{
    const struct dense_case *c = &dense_cases[_i];
    const size_t rows = 16;
    float *zeros = allocate((rows + c->outputs) * c->features, sizeof(float));
    float *hessian = c->has_hessian ? allocate(c->features * c->features, sizeof(float)) : NULL;
    size_t gemms = 0;
    early_loops early = {NAN};
    const loss_options options = {sizeof options, .parallel_for = count_early_loops,
                                  .parallel_context = &early};
    loss_linear_job job = linear_job_of(LOSS_SQUARED_ERROR, rows, c->features, c->outputs,
                                        (loss_input){zeros, LOSS_FLOAT32}, zeros);
    job.target = (loss_input){zeros, .strided = 1};
    job.value = &(double){0};
    job.hessian.data = hessian;
    job.bias_gradient.data = c->has_hessian ? &early.first_result : NULL;
    job.gemm = c->lends_gemm ? count_gemms : NULL;
    job.gemm_context = &gemms;
    REQUIRE_OK(loss_linear(&job, &options));
    ck_assert_int_eq(gemms ? WIDE_ON_GEMM : early.count ? WIDE : NARROW, c->route);
}

static const struct sparse_case {
    route route;
    sparse_format format;
    size_t entries, features, outputs;
} sparse_cases[] = {
    {DOUBLED_SCATTER, CSR, 4, 2, 1},
    {SCATTER, CSR, 3, 2, 1},
    {SCATTER, CSR, 4, 1, 2},
    {DOUBLED_SCATTER, COO, 4, 2, 1},
    {SCATTER, COO, 3, 2, 1},
    {GATHER, CSC, 4, 1, 1},
    {GATHER, CSR_AND_CSC, 4, 1, 2},
    {GATHER, CSR_AND_CSC, 128, 1, 1},
    {DOUBLED_SCATTER, CSR_AND_CSC, 127, 1, 1},
};

/* The gradient is the sum of X's first column. Only doubled precision keeps the 1 in its rows, and
 * its columns have other values. */
TEST_EACH(sparse_routes, COUNT(sparse_cases))
{
    const struct sparse_case *c = &sparse_cases[_i];
    const bool has_rows = c->format != CSC,
               has_columns = c->format == CSC || c->format == CSR_AND_CSC;
    const float by_row[128] = {0x1p24F, 1, -0x1p24F}, by_column[128] = {2}, w[2] = {0}, target = -1;
    const int64_t column[128] = {0}, column_start[] = {0, (int64_t)c->entries};
    int64_t numbers[129];
    for (size_t i = 0; i < COUNT(numbers); i++)
        numbers[i] = (int64_t)i;
    float gradient[2];
    const loss_input x = {has_rows ? by_row : by_column, LOSS_FLOAT32};
    loss_linear_job job =
        linear_job_of(LOSS_HALF_SQUARED_ERROR, c->entries, c->features, c->outputs, x, w);
    job.nonzeros = c->entries;
    job.row_start.data = has_rows && c->format != COO ? numbers : NULL;
    job.column.data = has_rows ? column : NULL;
    job.column_start.data = has_columns ? column_start : NULL;
    job.row.data = c->format == CSR ? NULL : numbers;
    job.column_x.data = has_rows && has_columns ? by_column : NULL;
    job.target = (loss_input){&target, .strided = 1};
    job.weight_gradient.data = gradient;
    REQUIRE_OK(loss_linear(&job, &summed));
    ck_assert_float_eq(gradient[0], c->route == SCATTER ? 0 : c->route == DOUBLED_SCATTER ? 1 : 2);
}

/* Only that product rounds the weights. */
TEST_EACH(the_bfloat16_product_runs_wherever_it_is_forced, 2)
{
    enum { ROWS = 32, OUTPUTS = 1025 };
    static float scores[ROWS * OUTPUTS];
    const uint16_t one = 0x3f80;
    const float w = 1 + 0x1p-10F;
    loss_linear_job job =
        linear_job_of(0, ROWS, 1, OUTPUTS, (loss_input){&one, LOSS_BFLOAT16, 1}, NULL);
    job.weight = (loss_input){&w, LOSS_FLOAT32, 1};
    job.scores = (loss_output){scores, LOSS_FLOAT32};
    steer_route(ROUTE_BFLOAT16, _i);
    REQUIRE_OK(loss_linear(&job, NULL));
    bool can = _i && strcmp(loss_isa(), "avx512") == 0;
#if defined __x86_64__ || defined __i386__
    can = can && __builtin_cpu_supports("avx512bf16");
#endif
    ck_assert_int_eq(route_ran(ROUTE_BFLOAT16), can);
    for (size_t i = 0; i < COUNT(scores); i++)
        REQUIRE(scores[i] == (can ? 1 : w), "score %zu is %.9g", i, scores[i]);
}

/* Each form of X, with one output, a vector of them and more. */
TEST_EACH(a_shared_scatter_has_the_bits_of_a_plain_one, 12)
{
    const route_id id = _i < 9 ? ROUTE_SORTED : ROUTE_TWO_THREADS;
    const size_t outputs = (const size_t[]){1, 3, 19}[_i < 9 ? _i / 3 : _i % 3];
    const sparse_format format = _i < 9 ? (sparse_format)(_i % 3) : CSR;
    const bool is_tall = format != CSR; /* so that one output has no runs of its own */
    const recipe r = {SQUARED,
                      real_type((size_t)_i),
                      is_tall ? 270 : 1,
                      is_tall ? 1 : 1100,
                      outputs,
                      is_tall ? ROW_WEIGHTS : 0,
                      NO_PRODUCTS | BIT(X_GRADIENT),
                      .indices = _i % 2 ? LOSS_INT64 : LOSS_INT32,
                      .spoils_idle_rows = true,
                      .seed = 1,
                      .format = format};
    linear_model *plain = model_new(&r), *shared = model_new(&r);
    REQUIRE_OK(model_run(plain));
    use_backwards_loop(&shared->call->options);
    steer_route(id, true);
    REQUIRE_OK(lend_scratch(shared, 0) || model_run(shared));
    ck_assert(route_ran(id));
    ck_assert(models_have_same_bits(plain, shared));
    model_judge(shared);
}

/* More entries than are sorted at a time, with empty, idle and long rows. Every sum is exact. */
TEST_EACH(many_entries_reach_their_sums, 8)
{
    enum { ROWS = 3000, FEATURES = 9000, ENTRIES = 280000 };
    const size_t outputs = 1 + (size_t)_i % 2;
    const bool is_coo = _i & 2, sorts = _i & 4;
    int32_t *start = allocate(ROWS + 1, sizeof *start), *row = allocate(ENTRIES, sizeof *row);
    int32_t *column = allocate(ENTRIES, sizeof *column);
    double *x = allocate(ENTRIES, sizeof *x), *w = allocate(FEATURES, sizeof *w);
    double *scores = allocate(ROWS, sizeof *scores), *exact = allocate(FEATURES, sizeof *exact);
    double *gradient = allocate(outputs * FEATURES, sizeof *gradient), bias_gradient[2], total = 0;
    uint64_t state = 1;
    for (size_t j = 0; j < FEATURES; j++)
        w[j] = (double)random_below(&state, 3) - 1;
    for (size_t i = 0; i < ENTRIES; i++) {
        const size_t place = is_coo ? random_below(&state, ENTRIES) : i;
        row[i] = (int32_t)(place < 20000 ? 0 : place * ROWS / ENTRIES / 2 * 2);
        column[i] = (int32_t)random_below(&state, i % 2 ? FEATURES : 300);
        x[i] = (double)random_below(&state, 4);
        scores[row[i]] += x[i] * w[column[i]];
        start[row[i] + 1]++;
    }
    for (size_t i = 0; i < ROWS; i++) {
        start[i + 1] += start[i];
        total += scores[i];
    }
    for (size_t i = 0; i < ENTRIES; i++)
        exact[column[i]] += x[i] * scores[row[i]];

    loss_linear_job job = linear_job_of(LOSS_HALF_SQUARED_ERROR, ROWS, FEATURES, outputs,
                                        (loss_input){x, LOSS_FLOAT64}, w);
    job.weight = (loss_input){w, 0, 1, {0, 1}};
    job.bias = job.target = (loss_input){&(double){0}, .strided = 1};
    job.nonzeros = ENTRIES;
    job.column = (loss_input){column, LOSS_INT32};
    *(is_coo ? &job.row : &job.row_start) = (loss_input){is_coo ? row : start, LOSS_INT32};
    job.weight_gradient.data = gradient;
    job.bias_gradient.data = bias_gradient;
    loss_options options = summed;
    use_pool(&options, pool_of(3));
    steer_route(ROUTE_SORTED, sorts);
    steer_route(ROUTE_TWO_THREADS, true);
    REQUIRE_OK(loss_linear(&job, &options));
    ck_assert_int_eq(route_ran(ROUTE_SORTED), sorts && outputs > 1);
    for (size_t i = 0; i < outputs * FEATURES; i++)
        REQUIRE(gradient[i] == exact[i % FEATURES], "gradient %zu is %g", i, gradient[i]);
    ck_assert_double_eq(bias_gradient[outputs - 1], total);

    column[ENTRIES - 1] = FEATURES;
    REQUIRE_BAD_DATA(loss_linear(&job, &options), "column[279999] is 9000");
    row[ENTRIES - 2] = -1;
    if (is_coo)
        REQUIRE_BAD_DATA(loss_linear(&job, &options), "row[279998] is -1");
}
