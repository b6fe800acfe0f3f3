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

/* So few rows are one chunk of a narrow model, which then has no use for threads. */
TEST_EACH(dense_routes, COUNT(dense_cases))
{
    const struct dense_case *c = &dense_cases[_i];
    const size_t rows = 16;
    float *zeros = allocate((rows + c->outputs) * c->features, sizeof(float));
    float *hessian = c->has_hessian ? allocate(c->features * c->features, sizeof(float)) : NULL;
    size_t gemms = 0;
    loss_options options = LOSS_INIT(loss_options);
    const size_t *tasks = use_backwards_loop(&options);
    loss_linear_job job = linear_job_of(LOSS_SQUARED_ERROR, rows, c->features, c->outputs,
                                        (loss_input){zeros, LOSS_FLOAT32}, zeros);
    job.target = (loss_input){zeros, .strided = 1};
    job.value = &(double){0};
    job.hessian.data = hessian;
    job.gemm = c->lends_gemm ? count_gemms : NULL;
    job.gemm_context = &gemms;
    REQUIRE_OK(loss_linear(&job, &options));
    ck_assert_int_eq(gemms ? WIDE_ON_GEMM : *tasks ? WIDE : NARROW, c->route);
}

static const struct sparse_case {
    route route;
    sparse_format format;
    size_t entries, features, outputs;
} sparse_cases[] = {
    {DOUBLED_SCATTER, CSR, 4, 2, 1},  {SCATTER, CSR, 3, 2, 1},
    {SCATTER, CSR, 4, 1, 2},          {SCATTER, COO, 4, 1, 1},
    {GATHER, CSC, 4, 1, 1},           {GATHER, CSR_AND_CSC, 4, 1, 2},
    {GATHER, CSR_AND_CSC, 128, 1, 1}, {DOUBLED_SCATTER, CSR_AND_CSC, 127, 1, 1},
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
