/* Linear models against MPFR, in every shape and layout, and against their own other forms. */
#include "linear/linear_model.h"

#include <float.h>

TEST_EACH(every_loss_with_every_output, LOSSES)
{
    for (size_t i = 0; i < (quick() ? 1 : 4); i++)
        verify_model((recipe){&losses[_i], real_type(i + (size_t)_i), quick() ? 9 : 70,
                              i < 2 ? 5 : 37, 3, .seed = i});
}

TEST_EACH(every_loss_with_random_options, LOSSES)
{
    uint64_t state = (uint64_t)_i;
    for (size_t i = 0; i < (quick() ? 1 : 24); i++) {
        const size_t rows = random_below(&state, quick() || i % 8 == 7 ? 20 : 90);
        const size_t features = random_below(&state, 70);
        const size_t outputs = 1 + random_below(&state, i % 8 < 6 ? 6 : i % 8 == 6 ? 90 : 400);
        verify_model(random_recipe(&losses[_i], rows, features, outputs, random_bits(&state)));
    }
}

TEST_EACH(every_loss_to_second_order, LOSSES)
{
    uint64_t state = (uint64_t)_i;
    for (size_t i = 0; i < (quick() ? 1 : 8); i++) {
        const size_t rows = random_below(&state, quick() ? 9 : 80);
        const size_t features = random_below(&state, quick() ? 5 : 20);
        recipe r = random_recipe(&losses[_i], rows, features, 1 + i % 4, random_bits(&state));
        r.second_order = true;
        r.indices = i % 3 == 1 ? LOSS_INT32 : 0;
        r.format = i < 4 ? CSR : CSR_AND_CSC;
        verify_model(r);
    }
}

TEST_EACH(hessians_of_every_order, 2)
{
    for (size_t d = 1; d <= 70; d += skipped(d, 70) ? 33 : 1)
        verify_model((recipe){SQUARED, real_type((size_t)_i), 3, d, 1,
                              .absent = NO_PRODUCTS | (d % 3 ? 0 : BIT(BIAS)), .seed = d,
                              .second_order = true});
}

/* For each axis: X by rows, by columns, and sparse. */
TEST_EACH(every_remainder, 9)
{
    const size_t axis = (size_t)_i % 3, form = (size_t)_i / 3;
    for (size_t n = 1; n <= (axis == 2 ? 70 : 150); n++) {
        if (skipped(n, 47))
            continue;
        size_t shape[] = {n % 3 ? 5 : 19, n % 5 ? 35 : 170, 1 + n % 7};
        shape[axis] = n;
        for (size_t type = 0; type < 2; type++)
            verify_model((recipe){SQUARED, real_type(type), shape[0], shape[1], shape[2],
                                  .absent = NO_PRODUCTS,
                                  .arrangement = {[X] = form == 1 ? TRANSPOSED : CONTIGUOUS},
                                  .indices = form == 2 ? LOSS_INT32 : 0, .seed = n});
    }
}

/* Several tiles or chunks of each kind of model, with and without a GEMM where one would serve. */
static const size_t shapes[][3] = {{9000, 3, 1},  {1500, 40, 3}, {300, 1100, 2}, {1100, 6, 256},
                                   {90, 520, 66}, {20, 9, 1100}, {7, 17000, 1},  {3, 1100, 1000}};

static recipe large_recipe(size_t i)
{
    const size_t *s = shapes[i % COUNT(shapes)];
    recipe r = random_recipe(s[2] > 1 && i % 3 ? SOFTMAX_CE : SQUARED, s[0], s[1], s[2], i);
    r.second_order = s[1] * s[2] < 10;
    r.options |= i / COUNT(shapes) % 2 ? ROW_WEIGHTS : IGNORED_ROWS;
    return r;
}

TEST_EACH(large_models, quick() ? 0 : 4 * COUNT(shapes)) { verify_model(large_recipe((size_t)_i)); }

/* The smallest model of each kind, which the quick run can afford. */
TEST_EACH(each_kind_of_model, 7)
{
    const unsigned plain = NO_PRODUCTS | BIT(X_GRADIENT);
    recipe r = (const recipe[]){
        {SQUARED, LOSS_FLOAT32, 400, 100, 2, ROW_WEIGHTS, plain},
        {SQUARED, LOSS_FLOAT64, 150, 5, 2,
         .arrangement = {[X] = TRANSPOSED, [WEIGHT] = TRANSPOSED}},
        {SQUARED, LOSS_FLOAT32, 12, 2, 1025, IGNORED_ROWS, NO_PRODUCTS, .accumulates = true},
        {SOFTMAX_CE, LOSS_FLOAT64, 12, 3, 256, IGNORED_ROWS, .uses_gemm = true},
        {SOFTMAX_CE, LOSS_FLOAT32, 3, 2, 256, LABELS,
         .arrangement = {[WEIGHT] = SCATTERED, [X_GRADIENT] = TRANSPOSED}, .uses_gemm = true},
        {SQUARED, LOSS_FLOAT32, 9, 40, 1, ROW_WEIGHTS, .indices = LOSS_INT64},
        {SOFTMAX_CE, LOSS_FLOAT32, 9, 40, 17, IGNORED_ROWS, .indices = LOSS_INT32},
    }[_i];
    r.spoils_idle_rows = true;
    r.seed = 1;
    ck_assert_int_eq(verify_model(r), r.uses_gemm);
}

/* Narrow, wide, on a GEMM, and in each sparse form. The second and third would skip rows. */
TEST_EACH(scores_beside_a_softmax_loss, 7)
{
    const size_t outputs = _i == 1 ? 1025 : _i == 2 ? 256 : 5;
    const size_t rows = _i || quick() ? 12 : 1500;
    recipe r = {SOFTMAX_CE,  real_type(_i), rows, 3, outputs, IGNORED_ROWS | ROW_WEIGHTS,
                NO_PRODUCTS, .seed = 1};
    r.indices = _i > 2 ? LOSS_INT32 : 0;
    r.format = _i > 2 ? (sparse_format)(_i - 3) : CSR;
    r.uses_gemm = _i == 2;
    r.keeps_scores = true;
    linear_model *m = model_new(&r);
    m->problem.options.temperature = m->call->options.temperature = 2;
    m->problem.options.softcap = m->call->options.softcap = 0.5;
    REQUIRE_OK(model_run(m));
    model_judge(m);
    ck_assert_int_eq(m->gemm_rows > 0, r.uses_gemm);
}

TEST(scores_need_no_loss)
{
    const double x[] = {1, 2}, w[] = {3, 5};
    double z[4];
    loss_linear_job job = linear_job_of(0, 2, 1, 2, (loss_input){x, LOSS_FLOAT64}, w);
    job.activation = LOSS_SOFTMAX;
    job.scores.data = z;
    REQUIRE_OK(loss_linear(&job, NULL));
    ck_assert(z[0] == 3 && z[1] == 5 && z[2] == 6 && z[3] == 10);
}

/* Sparse sums are compensated term by term, where infinity minus itself must not spread. */
TEST_EACH(an_infinite_gradient_stays_infinite, 3)
{
    const size_t outputs = _i == 0 ? 1 : _i == 1 ? 3 : 17;
    const float x[] = {FLT_MAX, 1, 1}, w[17] = {0}, target = -4;
    float gradient[17];
    loss_linear_job job =
        linear_job_of(LOSS_SQUARED_ERROR, 3, 1, outputs, (loss_input){x, LOSS_FLOAT32}, w);
    job.nonzeros = 3;
    job.row_start = (loss_input){(int32_t[]){0, 1, 2, 3}, LOSS_INT32};
    job.column = (loss_input){(int32_t[3]){0}, LOSS_INT32};
    job.target = (loss_input){&target, .strided = 1};
    job.weight_gradient.data = gradient;
    REQUIRE_OK(loss_linear(&job, &summed));
    for (size_t k = 0; k < outputs; k++)
        ck_assert(gradient[k] == INFINITY);
}

/* What serves a batch serves any smaller one, and beyond some size no batch needs more. */
TEST_EACH(scratch_is_bounded_whatever_the_rows, 4)
{
    static float data[4];
    const size_t *shape = (const size_t[][2]){{7, 1}, {784, 10}, {512, 100}, {768, 50257}}[_i];
    const loss_options options = {sizeof options, .parallel_for = loss_pool_parallel_for};
    const loss_input repeated = {data, LOSS_FLOAT32, 1};
    loss_linear_job job = linear_job_of(LOSS_SQUARED_ERROR, 0, shape[0], shape[1], repeated, data);
    job.weight = job.target = repeated;
    size_t before = 0;
    const double most = fmin((double)LOSS_MOST_MULTIPLY_ADDS / (double)(job.outputs * job.features),
                             (double)PTRDIFF_MAX / 8 / (double)(job.outputs + job.features));
    const size_t most_rows = (size_t)fmin(1e9, most);
    for (job.rows = 1; job.rows < most_rows; job.rows += job.rows / 2 + 1) {
        size_t bytes;
        REQUIRE_OK(loss_linear_scratch_size(&job, &options, &bytes));
        REQUIRE(bytes >= before && bytes <= 128000000 && (job.rows < 1000000 || bytes == before),
                "%zu rows need %zu bytes, and fewer %zu", job.rows, bytes, before);
        before = bytes;
    }
}

static void require_same_bits_on_threads(recipe r)
{
    r.reuses_curvature = false; /* whose two calls need different scratch */
    linear_model *serial = model_new(&r);
    REQUIRE_OK(model_run(serial));
    for (size_t threads = 1; threads <= 3; threads++) {
        linear_model *m = model_new(&r);
        const size_t *tasks = use_backwards_loop(&m->call->options);
        if (threads > 1)
            use_pool(&m->call->options, pool_of(threads));
        REQUIRE_OK(lend_scratch(m, threads));
        REQUIRE_OK(model_run(m));
        ck_assert(models_have_same_bits(serial, m));
        ck_assert(threads > 1 || *tasks > 0 || r.indices || r.rows < 700 || !r.features);
        release_from(m);
    }
}

TEST_EACH(threads_and_scratch_change_no_bit, quick() ? 1 : 2 * COUNT(shapes))
{
    recipe r =
        quick()
            ? (recipe){SQUARED, LOSS_FLOAT32, 700, 100, 2, .absent = NO_PRODUCTS | BIT(X_GRADIENT)}
            : large_recipe((size_t)_i);
    r.uses_gemm = false;
    require_same_bits_on_threads(r);
}

/* Each way to keep and to share a sparse gradient or a Hessian. */
TEST_EACH(shared_sums, quick() ? 0 : 16)
{
    const unsigned plain = NO_PRODUCTS | BIT(X_GRADIENT), no_hessian = plain | BIT(FULL_HESSIAN);
    recipe r = (const recipe[]){
        {SQUARED, LOSS_FLOAT32, 900, 300, 1, ROW_WEIGHTS, BIT(X_GRADIENT), .indices = LOSS_INT32},
        {SQUARED, LOSS_FLOAT64, 900, 300, 1, ROW_WEIGHTS, no_hessian, .indices = LOSS_INT64,
         .second_order = true},
        {SOFTMAX_CE, LOSS_FLOAT64, 400, 300, 5, IGNORED_ROWS, plain, .indices = LOSS_INT32},
        {SQUARED, LOSS_FLOAT32, 9, 20000, 7, 0, plain, {[WEIGHT] = TRANSPOSED}, LOSS_INT32, true},
        {SQUARED, LOSS_FLOAT64, 6, 30000, 1, ROW_WEIGHTS, plain, .indices = LOSS_INT32},
        {SOFTMAX_CE, LOSS_FLOAT32, 400, 300, 3, IGNORED_ROWS, plain, .indices = LOSS_INT64,
         .format = CSC},
        {SQUARED, LOSS_FLOAT64, 900, 300, 1, ROW_WEIGHTS, plain, .indices = LOSS_INT32,
         .format = COO},
        {SOFTMAX_CE, LOSS_FLOAT64, 5000, 9, 3, IGNORED_ROWS, plain, .indices = LOSS_INT32,
         .second_order = true},
        {SQUARED, LOSS_FLOAT32, 1, 1500, 1, 0, plain, .indices = LOSS_INT32, .second_order = true},
        {SOFTMAX_CE, LOSS_FLOAT32, 2500, 9, 3, IGNORED_ROWS, plain, .second_order = true,
         .centers = true},
        {SQUARED, LOSS_FLOAT64, 3, 730, 1, ROW_WEIGHTS, plain, .second_order = true},
        {SOFTMAX_CE, LOSS_FLOAT64, 1100, 0, 2, IGNORED_ROWS, plain, .second_order = true},
        {SQUARED, LOSS_FLOAT32, 900, 300, 2, ROW_WEIGHTS, no_hessian, .indices = LOSS_INT32,
         .format = CSR_AND_CSC, .second_order = true},
        {SQUARED, LOSS_FLOAT32, 900, 300, 1, ROW_WEIGHTS, BIT(X_GRADIENT), .indices = LOSS_INT64,
         .format = COO},
        {SQUARED, LOSS_FLOAT64, 900, 300, 1, ROW_WEIGHTS, plain, .indices = LOSS_INT32,
         .format = CSC},
        {SOFTMAX_CE, LOSS_FLOAT64, 5, 140, 3, IGNORED_ROWS, plain, .second_order = true,
         .accumulates = true},
    }[_i];
    r.spoils_idle_rows = true;
    r.l2 = 0.25;
    r.seed = 3;
    verify_model(r);
    require_same_bits_on_threads(r);
}

TEST_EACH(features_of_idle_rows_change_no_bit, 6)
{
    recipe r = {
        SOFTMAX_CE, LOSS_FLOAT32, 100, _i ? 40 : 7, 3, .options = IGNORED_ROWS | ROW_WEIGHTS};
    r.indices = _i >= 2 ? LOSS_INT64 : 0;
    r.format = _i > 3 ? (sparse_format)(_i - 3) : CSR;
    r.second_order = _i % 3 == 0;
    linear_model *clean = model_new(&r);
    r.spoils_idle_rows = true;
    linear_model *spoiled = model_new(&r);
    REQUIRE_OK(model_run(clean));
    REQUIRE_OK(model_run(spoiled));
    ck_assert(models_have_same_bits(clean, spoiled));
}

/* With X the identity, W' holds the scores, and its gradient is theirs. */
TEST_EACH(fused_equals_unfused, LOSSES)
{
    enum { N = 21, K = 4 };
    problem p = problem_random(&losses[_i], LOSS_FLOAT64, N, K, 0, 1);
    call *c = run(&p, (layout){.outputs = FIRST_ORDER});
    double x[N][N] = {{0}}, gradient[N][K], value;
    for (size_t i = 0; i < N; i++)
        x[i][i] = 1;
    loss_linear_job job =
        linear_job_of(c->job.function, N, N, K, (loss_input){x, LOSS_FLOAT64}, NULL);
    job.activation = c->job.activation;
    job.weight = (loss_input){c->job.prediction.data, 0, 1, {1, K}};
    job.target = c->job.target;
    job.label = c->job.label;
    job.value = &value;
    job.weight_gradient = (loss_output){gradient, 0, 1, {1, K}};
    REQUIRE_OK(loss_linear(&job, NULL));
    ck_assert_double_eq_tol(value, *c->job.value, 1e-14 * fabs(value));
    for (size_t i = 0; i < (size_t)N * K; i++) {
        const double unfused = grid_get(&c->buffer[GRADIENT], i);
        REQUIRE(fabs(gradient[i / K][i % K] - unfused) <= 1e-15 * fabs(unfused), "at %zu", i);
    }
}

/* Summed squared errors of such data are exact. */
TEST(sparse_equals_dense)
{
    const recipe r = {SQUARED, LOSS_FLOAT64, 50, 30, 5, SUMMED | LABELS, .indices = LOSS_INT32};
    linear_model *sparse = model_new(&r);
    linear_model *dense = model_new(&r);
    dense->job.x.data = dense->part[X].start;
    dense->job.row_start.data = dense->job.column.data = NULL;
    dense->job.nonzeros = 0;
    REQUIRE_OK(model_run(sparse));
    REQUIRE_OK(model_run(dense));
    ck_assert(models_have_same_bits(sparse, dense));
}

/* Each activation, alone and beside a loss, for a narrow and a wide model. */
TEST_EACH(predictions, 16)
{
    const loss_activation activation = (loss_activation)(_i % 4);
    const bool alone = _i & 4 || activation == LOSS_LOG_SOFTMAX;
    const size_t n = quick() ? 2 : 5, k = _i & 8 ? 256 : 3;
    linear_model *m =
        model_new(&(recipe){SQUARED, LOSS_FLOAT64, n, 6, k, IGNORED_ROWS, .uses_gemm = true});
    loss_linear_job job = alone ? linear_job_of(0, n, 6, k, m->job.x, m->job.weight.data) : m->job;
    job.activation = activation;
    job.bias = m->job.bias;
    job.offset = m->job.offset;
    verify_predictions(m, job, alone ? NULL : &m->call->options);
}

/* Equal terms are a plain sum's worst case. Rows share their memory, but for the sparse form's. */
TEST_EACH(long_sums_stay_accurate, 3)
{
    enum { D = 32 };
    const bool sparse = _i == 2;
    const size_t rows = quick() ? 5000 : _i ? 2000000 : 100000000;
    const float target = 0.3F, w[D] = {0};
    float *x = allocate(sparse ? rows : D, sizeof *x), gradient[D], bias_gradient;
    for (size_t i = 0; i < (sparse ? rows : D); i++)
        x[i] = 0.7F;
    double value;
    loss_linear_job job = linear_job_of(LOSS_HALF_SQUARED_ERROR, rows, _i ? D : 1, 1,
                                        (loss_input){x, LOSS_FLOAT32, !sparse, {0, !sparse}}, w);
    job.target = (loss_input){&target, .strided = 1};
    job.value = &value;
    job.weight_gradient.data = gradient;
    job.bias_gradient.data = &bias_gradient;
    if (sparse) {
        job.nonzeros = rows;
        job.row_start = (loss_input){allocate(rows + 1, sizeof(int32_t)), LOSS_INT32};
        job.column = (loss_input){allocate(rows, sizeof(int32_t)), LOSS_INT32};
        for (size_t i = 0; i <= rows; i++)
            set_item(job.row_start, i, (double)i);
    }
    REQUIRE_OK(loss_linear(&job, NULL));
    const double t = target, bound = 16 * traits(LOSS_FLOAT32)->epsilon;
    ck_assert_double_eq_tol(value / (t * t / 2), 1, bound);
    ck_assert_double_eq_tol(gradient[0] / (-t * x[0]), 1, bound);
    ck_assert_double_eq_tol(bias_gradient / -t, 1, bound);
}

TEST(ignored_rows_are_not_multiplied)
{
    linear_model *m = model_new(&(recipe){SOFTMAX_CE, LOSS_FLOAT32, 50, 4, 256, IGNORED_ROWS,
                                          ~(BIT(X) | BIT(WEIGHT)), .uses_gemm = true, .seed = 1});
    REQUIRE_OK(model_run(m));
    ck_assert_uint_lt(m->gemm_rows, 50);
    ck_assert_double_eq((double)m->gemm_rows, *m->job.total_weight);
}

static void *run_model(void *m) { return model_run(m) == LOSS_OK ? m : NULL; }

TEST_EACH(a_small_stack_suffices, 2)
{
    linear_model *m = model_new(
        &(recipe){SOFTMAX_CE, LOSS_FLOAT64, 9, 8, _i ? 1100 : 5, CLASS_WEIGHTS, .seed = 1});
    void *result;
    pthread_join(start_thread(run_model, m), &result);
    ck_assert_ptr_nonnull(result);
}
