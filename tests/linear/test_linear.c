/* Linear models against MPFR, in every shape and layout, and against their own other forms. */
#include "linear/linear_model.h"

#include <float.h>
#include <pthread.h>

#define SOFTMAX find_loss(LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX)
#define SQUARED find_loss(LOSS_SQUARED_ERROR, LOSS_IDENTITY)
#define NO_PRODUCTS (BIT(WEIGHT_PRODUCT) | BIT(BIAS_PRODUCT))

/* Any options, layouts and outputs. */
static recipe random_recipe(const objective *l, size_t rows, size_t features, size_t outputs,
                            uint64_t seed)
{
    uint64_t state = seed;
    recipe r = {l, real_type(random_below(&state, 2)), rows, features, outputs, .seed = seed};
    r.options = random_bits(&state);
    r.options &= random_bits(&state);
    r.absent = (unsigned)random_bits(&state) & ~(BIT(X) | BIT(WEIGHT));
    r.absent &= (unsigned)random_bits(&state);
    for (part p = 0; p < PARTS; p++)
        r.arrangement[p] = (arrangement)random_below(&state, random_below(&state, 2) ? 5 : 1);
    r.indices = random_below(&state, 4) ? 0 : LOSS_INT32 + random_below(&state, 2);
    r.accumulates = !random_below(&state, 3);
    r.uses_gemm = random_below(&state, 2);
    r.spoils_idle_rows = random_below(&state, 2);
    r.l2 = random_below(&state, 2) ? 0.25 : 0;
    r.format = (sparse_format)(random_below(&state, 5) % 4);
    r.x_type = random_below(&state, 2) ? 0 : (loss_type)(1 + random_below(&state, LOSS_BOOL));
    r.x_type = r.x_type == LOSS_FLOAT64 ? 0 : r.x_type;
    r.centers = !random_below(&state, 3);
    r.reuses_curvature = random_below(&state, 2);
    r.keeps_scores = !random_below(&state, 4);
    return r;
}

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
    recipe r = random_recipe(s[2] > 1 && i % 3 ? SOFTMAX : SQUARED, s[0], s[1], s[2], i);
    r.second_order = s[1] * s[2] < 10;
    r.options |= i / COUNT(shapes) % 2 ? ROW_WEIGHTS : IGNORED_ROWS;
    return r;
}

TEST_EACH(large_models, 4 * COUNT(shapes))
{
    if (!quick())
        verify_model(large_recipe((size_t)_i));
}

/* The smallest model of each kind, which the quick run can afford. */
TEST_EACH(each_kind_of_model, 7)
{
    const unsigned plain = NO_PRODUCTS | BIT(X_GRADIENT);
    recipe r = (const recipe[]){
        {SQUARED, LOSS_FLOAT32, 400, 100, 2, ROW_WEIGHTS, plain},
        {SQUARED, LOSS_FLOAT64, 150, 5, 2,
         .arrangement = {[X] = TRANSPOSED, [WEIGHT] = TRANSPOSED}},
        {SQUARED, LOSS_FLOAT32, 12, 2, 1025, IGNORED_ROWS, NO_PRODUCTS, .accumulates = true},
        {SOFTMAX, LOSS_FLOAT64, 12, 3, 256, IGNORED_ROWS, .uses_gemm = true},
        {SOFTMAX, LOSS_FLOAT32, 3, 2, 256, LABELS,
         .arrangement = {[WEIGHT] = SCATTERED, [X_GRADIENT] = TRANSPOSED}, .uses_gemm = true},
        {SQUARED, LOSS_FLOAT32, 9, 40, 1, ROW_WEIGHTS, .indices = LOSS_INT64},
        {SOFTMAX, LOSS_FLOAT32, 9, 40, 17, IGNORED_ROWS, .indices = LOSS_INT32},
    }[_i];
    r.spoils_idle_rows = true;
    r.seed = 1;
    linear_model *m = model_new(&r);
    REQUIRE_OK(model_run(m));
    model_judge(m);
    ck_assert_int_eq(m->gemm_calls > 0, r.uses_gemm);
    model_free(m);
}

/* Narrow, wide, on a GEMM, and in each sparse form. The second and third would skip rows. */
TEST_EACH(scores_beside_a_softmax_loss, 7)
{
    const size_t outputs = _i == 1 ? 1025 : _i == 2 ? 256 : 5;
    const recipe r = {SOFTMAX,
                      real_type((size_t)_i),
                      _i || quick() ? 12 : 1500,
                      3,
                      outputs,
                      IGNORED_ROWS | ROW_WEIGHTS,
                      NO_PRODUCTS,
                      .indices = _i > 2 ? LOSS_INT32 : 0,
                      .uses_gemm = _i == 2,
                      .seed = 1,
                      .format = _i > 2 ? (sparse_format)(_i - 3) : CSR,
                      .keeps_scores = true};
    linear_model *m = model_new(&r);
    m->problem.options.temperature = m->call->options.temperature = 2;
    m->problem.options.softcap = m->call->options.softcap = 0.5;
    REQUIRE_OK(model_run(m));
    model_judge(m);
    ck_assert_int_eq(m->gemm_calls > 0, r.uses_gemm);
    model_free(m);
}

TEST(scores_need_no_loss)
{
    const double x[] = {1, 2}, w[] = {3, 5};
    double z[4];
    const loss_linear_job job = {sizeof job,
                                 0,
                                 LOSS_SOFTMAX,
                                 .rows = 2,
                                 .features = 1,
                                 .outputs = 2,
                                 .x = {x, LOSS_FLOAT64},
                                 .weight = {w},
                                 .scores = {z}};
    REQUIRE_OK(loss_linear(&job, NULL));
    ck_assert(z[0] == 3 && z[1] == 5 && z[2] == 6 && z[3] == 10);
}

/* Sparse sums are compensated term by term, where infinity minus itself must not spread. */
TEST_EACH(an_infinite_gradient_stays_infinite, 3)
{
    const size_t outputs = _i == 0 ? 1 : _i == 1 ? 3 : 17;
    const float x[] = {FLT_MAX, 1, 1}, w[17] = {0}, target = -4;
    const int32_t start[] = {0, 1, 2, 3}, column[3] = {0};
    float gradient[17];
    const loss_linear_job job = {sizeof job,
                                 LOSS_SQUARED_ERROR,
                                 .rows = 3,
                                 .features = 1,
                                 .outputs = outputs,
                                 .nonzeros = 3,
                                 .x = {.data = x, .type = LOSS_FLOAT32},
                                 .row_start = {.data = start, .type = LOSS_INT32},
                                 .column = {.data = column, .type = LOSS_INT32},
                                 .weight = {.data = w},
                                 .target = {.data = &target, .strided = 1},
                                 .weight_gradient = {.data = gradient}};
    REQUIRE_OK(loss_linear(&job, &(loss_options){sizeof(loss_options), .reduction = LOSS_SUM}));
    for (size_t k = 0; k < outputs; k++)
        ck_assert(gradient[k] == INFINITY);
}

/* What serves a batch serves any smaller one, and beyond some size no batch needs more. */
TEST_EACH(scratch_is_bounded_whatever_the_rows, 4)
{
    static float data[4];
    const size_t *shape = (const size_t[][2]){{7, 1}, {784, 10}, {512, 100}, {768, 50257}}[_i];
    const loss_options options = {sizeof options, .parallel_for = loss_pool_parallel_for};
    loss_linear_job job = {sizeof job,
                           LOSS_SQUARED_ERROR,
                           .features = shape[0],
                           .outputs = shape[1],
                           .x = {data, LOSS_FLOAT32, 1},
                           .weight = {data, .strided = 1},
                           .target = {data, .strided = 1}};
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
        loss_pool *pool;
        size_t calls = 0;
        REQUIRE_OK(loss_pool_create(threads, &pool));
        m->call->options.parallel_for = threads == 1 ? count_loops : loss_pool_parallel_for;
        m->call->options.parallel_context = threads == 1 ? (void *)&calls : pool;
        REQUIRE_OK(loss_linear_scratch_size(&m->job, &m->call->options, &m->job.scratch_size));
        unsigned char *scratch = guarded_new(m->job.scratch_size + threads);
        m->job.scratch = memset(scratch, 0xff, m->job.scratch_size);
        REQUIRE_OK(model_run(m));
        ck_assert(models_have_same_bits(serial, m));
        ck_assert(threads > 1 || calls > 0 || r.indices || r.rows < 700 || !r.features);
        guarded_free(scratch, m->job.scratch_size + threads);
        loss_pool_destroy(pool);
        model_free(m);
    }
    model_free(serial);
}

TEST_EACH(threads_and_scratch_change_no_bit, 2 * COUNT(shapes))
{
    if (quick() && _i)
        return;
    recipe r =
        quick()
            ? (recipe){SQUARED, LOSS_FLOAT32, 700, 100, 2, .absent = NO_PRODUCTS | BIT(X_GRADIENT)}
            : large_recipe((size_t)_i);
    r.uses_gemm = false;
    require_same_bits_on_threads(r);
}

/* Each way to keep and to share a sparse gradient or a Hessian. */
TEST_EACH(shared_sums, 13)
{
    const unsigned plain = NO_PRODUCTS | BIT(X_GRADIENT), no_hessian = plain | BIT(FULL_HESSIAN);
    recipe r = (const recipe[]){
        {SQUARED, LOSS_FLOAT32, 900, 300, 1, ROW_WEIGHTS, BIT(X_GRADIENT), .indices = LOSS_INT32},
        {SQUARED, LOSS_FLOAT64, 900, 300, 1, ROW_WEIGHTS, no_hessian, .indices = LOSS_INT64,
         .second_order = true},
        {SOFTMAX, LOSS_FLOAT64, 400, 300, 5, IGNORED_ROWS, plain, .indices = LOSS_INT32},
        {SQUARED, LOSS_FLOAT32, 9, 20000, 7, 0, plain, {[WEIGHT] = TRANSPOSED}, LOSS_INT32, true},
        {SQUARED, LOSS_FLOAT64, 6, 30000, 1, ROW_WEIGHTS, plain, .indices = LOSS_INT32},
        {SOFTMAX, LOSS_FLOAT32, 400, 300, 3, IGNORED_ROWS, plain, .indices = LOSS_INT64,
         .format = CSC},
        {SQUARED, LOSS_FLOAT64, 900, 300, 1, ROW_WEIGHTS, plain, .indices = LOSS_INT32,
         .format = COO},
        {SOFTMAX, LOSS_FLOAT64, 5000, 9, 3, IGNORED_ROWS, plain, .indices = LOSS_INT32,
         .second_order = true},
        {SQUARED, LOSS_FLOAT32, 1, 1500, 1, 0, plain, .indices = LOSS_INT32, .second_order = true},
        {SOFTMAX, LOSS_FLOAT32, 2500, 9, 3, IGNORED_ROWS, plain, .second_order = true,
         .centers = true},
        {SQUARED, LOSS_FLOAT64, 3, 730, 1, ROW_WEIGHTS, plain, .second_order = true},
        {SOFTMAX, LOSS_FLOAT64, 1100, 0, 2, IGNORED_ROWS, plain, .second_order = true},
        {SQUARED, LOSS_FLOAT32, 900, 300, 2, ROW_WEIGHTS, no_hessian, .indices = LOSS_INT32,
         .format = CSR_AND_CSC, .second_order = true},
    }[_i];
    r.spoils_idle_rows = true;
    r.l2 = 0.25;
    r.seed = 3;
    if (quick())
        return;
    verify_model(r);
    require_same_bits_on_threads(r);
}

TEST_EACH(features_of_idle_rows_change_no_bit, 6)
{
    recipe r = {SOFTMAX, LOSS_FLOAT32, 100, _i ? 40 : 7, 3, .options = IGNORED_ROWS | ROW_WEIGHTS};
    r.indices = _i >= 2 ? LOSS_INT64 : 0;
    r.format = _i > 3 ? (sparse_format)(_i - 3) : CSR;
    r.second_order = _i % 3 == 0;
    linear_model *clean = model_new(&r);
    r.spoils_idle_rows = true;
    linear_model *spoiled = model_new(&r);
    REQUIRE_OK(model_run(clean));
    REQUIRE_OK(model_run(spoiled));
    ck_assert(models_have_same_bits(clean, spoiled));
    model_free(clean);
    model_free(spoiled);
}

/* With X the identity, W' holds the scores, and its gradient is theirs. */
TEST_EACH(fused_equals_unfused, LOSSES)
{
    enum { N = 21, K = 4 };
    problem p = problem_random(&losses[_i], LOSS_FLOAT64, N, K, 0, 1);
    call *c = call_new(&p, &(layout){.outputs = BIT(GRADIENT) | BIT(VALUE)});
    REQUIRE_OK(call_run(c));
    double x[N][N] = {{0}}, gradient[N][K], value;
    for (size_t i = 0; i < N; i++)
        x[i][i] = 1;
    const loss_linear_job job = {sizeof job,
                                 c->job.function,
                                 c->job.activation,
                                 .rows = N,
                                 .features = N,
                                 .outputs = K,
                                 .x = {.data = x, .type = LOSS_FLOAT64},
                                 .weight = {c->job.prediction.data, 0, 1, {1, K}},
                                 .target = c->job.target,
                                 .label = c->job.label,
                                 .value = &value,
                                 .weight_gradient = {gradient, 0, 1, {1, K}}};
    REQUIRE_OK(loss_linear(&job, NULL));
    ck_assert_double_eq_tol(value, *c->job.value, 1e-14 * fabs(value));
    for (size_t i = 0; i < (size_t)N * K; i++) {
        const double unfused = call_result(c, GRADIENT, i / K, i % K);
        REQUIRE(fabs(gradient[i / K][i % K] - unfused) <= 1e-15 * fabs(unfused), "at %zu", i);
    }
    call_free(c);
    problem_free(&p);
}

/* Summed squared errors of such data are exact. */
TEST(sparse_equals_dense)
{
    const recipe r = {SQUARED, LOSS_FLOAT64, 50, 30, 5, SUMMED | LABELS, .indices = LOSS_INT32};
    linear_model *sparse = model_new(&r);
    linear_model *dense = model_new(&r);
    dense->job.x.data = dense->part[X].grid.view.data;
    dense->job.row_start.data = dense->job.column.data = NULL;
    dense->job.nonzeros = 0;
    REQUIRE_OK(model_run(sparse));
    REQUIRE_OK(model_run(dense));
    ck_assert(models_have_same_bits(sparse, dense));
    model_free(sparse);
    model_free(dense);
}

/* Each activation, alone and beside a loss, for a narrow and a wide model. */
TEST_EACH(predictions, 16)
{
    const loss_activation activation = (loss_activation)(_i % 4);
    const bool alone = _i & 4 || activation == LOSS_LOG_SOFTMAX;
    const size_t n = quick() ? 2 : 5, k = _i & 8 ? 256 : 3;
    linear_model *m =
        model_new(&(recipe){SQUARED, LOSS_FLOAT64, n, 6, k, IGNORED_ROWS, .uses_gemm = true});
    const loss_linear_job *full = &m->job;
    double *h = allocate(n * k, sizeof *h);
    loss_linear_job job =
        !alone ? *full : (loss_linear_job){sizeof job,         .rows = n,
                                           .features = 6,      .outputs = k,
                                           .x = full->x,       .weight = full->weight,
                                           .bias = full->bias, .offset = full->offset};
    job.activation = activation;
    job.prediction.data = h;
    REQUIRE_OK(loss_linear(&job, alone ? NULL : &m->call->options));

    problem p =
        problem_new(find_loss(0, activation ? activation : LOSS_SIGMOID), LOSS_FLOAT64, n, k);
    const double *z = m->problem.input[PREDICTION].data;
    memcpy(p.input[PREDICTION].data, z, n * k * sizeof *z);
    answer exact = reference(&p);
    for (size_t i = 0; i < n * k; i++)
        REQUIRE(activation ? error_share(h[i], exact.output[GRADIENT][i], LOSS_FLOAT64) <= 1
                           : h[i] == z[i],
                "prediction %zu is %g", i, h[i]);
    answer_free(&exact);
    problem_free(&p);
    free(h);
    model_free(m);
}

/* Equal terms are a plain sum's worst case. Rows share their memory, but for the sparse form's. */
TEST_EACH(long_sums_stay_accurate, 3)
{
    enum { D = 32 };
    const bool sparse = _i == 2;
    const size_t rows = quick() ? 5000 : _i ? 2000000 : 100000000;
    const float target = 0.3F, w[D] = {0};
    float *x = allocate(sparse ? rows : D, sizeof *x), gradient[D], bias_gradient;
    int32_t *start = allocate(sparse ? rows + 1 : 1, sizeof *start);
    int32_t *column = allocate(sparse ? rows : 1, sizeof *column);
    for (size_t i = 0; i < (sparse ? rows : D); i++)
        x[i] = 0.7F;
    for (size_t i = 0; sparse && i <= rows; i++)
        start[i] = (int32_t)i;
    double value;
    const loss_linear_job job = {sizeof job,
                                 LOSS_HALF_SQUARED_ERROR,
                                 .rows = rows,
                                 .features = _i ? D : 1,
                                 .outputs = 1,
                                 .nonzeros = sparse ? rows : 0,
                                 .x = {x, LOSS_FLOAT32, !sparse, {0, !sparse}},
                                 .row_start = {.data = sparse ? start : NULL, .type = LOSS_INT32},
                                 .column = {.data = sparse ? column : NULL, .type = LOSS_INT32},
                                 .weight = {.data = w},
                                 .target = {.data = &target, .strided = 1},
                                 .value = &value,
                                 .weight_gradient = {.data = gradient},
                                 .bias_gradient = {.data = &bias_gradient}};
    REQUIRE_OK(loss_linear(&job, NULL));
    const double t = target, bound = 16 * traits(LOSS_FLOAT32)->epsilon;
    ck_assert_double_eq_tol(value / (t * t / 2), 1, bound);
    ck_assert_double_eq_tol(gradient[0] / (-t * x[0]), 1, bound);
    ck_assert_double_eq_tol(bias_gradient / -t, 1, bound);
    free(x);
    free(start);
    free(column);
}

static int count_rows(void *rows, const loss_gemm_job *g)
{
    *(size_t *)rows += g->m;
    return strict_gemm(&(size_t){0}, g);
}

TEST(ignored_rows_are_not_multiplied)
{
    linear_model *m = model_new(&(recipe){SOFTMAX, LOSS_FLOAT32, 50, 4, 256, IGNORED_ROWS,
                                          ~(BIT(X) | BIT(WEIGHT)), .seed = 1});
    size_t rows = 0;
    m->job.gemm = count_rows;
    m->job.gemm_context = &rows;
    REQUIRE_OK(model_run(m));
    ck_assert_uint_lt(rows, 50);
    ck_assert_double_eq((double)rows, *m->job.total_weight);
    model_free(m);
}

static void *run_model(void *m) { return model_run(m) == LOSS_OK ? m : NULL; }

TEST_EACH(a_small_stack_suffices, 2)
{
    linear_model *m =
        model_new(&(recipe){SOFTMAX, LOSS_FLOAT64, 9, 8, _i ? 1100 : 5, CLASS_WEIGHTS, .seed = 1});
    pthread_attr_t attributes;
    pthread_t thread;
    void *result;
    pthread_attr_init(&attributes);
    ck_assert_int_eq(pthread_attr_setstacksize(&attributes, 128 << 10), 0);
    ck_assert_int_eq(pthread_create(&thread, &attributes, run_model, m), 0);
    pthread_join(thread, &result);
    pthread_attr_destroy(&attributes);
    ck_assert_ptr_nonnull(result);
    model_free(m);
}
