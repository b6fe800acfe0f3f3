/* Language-model heads: shapes that reach each cut of the wide product, in each type and layout. */
#include "linear/linear_model.h"

/* Of X and of the parameters. */
static const loss_type types[][2] = {{LOSS_FLOAT32, LOSS_FLOAT32},
                                     {LOSS_BFLOAT16, LOSS_BFLOAT16},
                                     {LOSS_BFLOAT16, LOSS_FLOAT32},
                                     {LOSS_FLOAT16, LOSS_FLOAT16},
                                     {LOSS_FLOAT64, LOSS_FLOAT64}};
#define TYPES COUNT(types)

static recipe head_of(size_t rows, size_t features, size_t outputs, size_t type)
{
    const loss_type *given = types[type % TYPES];
    return (recipe){SOFTMAX_CE,
                    real_type(given[0] == LOSS_FLOAT64),
                    rows,
                    features,
                    outputs,
                    LABELS | SUMMED,
                    NO_PRODUCTS | BIT(OFFSET),
                    .seed = 2 * (rows + outputs),
                    .x_type = given[0],
                    .weight_type = given[1]};
}

/* A bit for each of X, W and their gradients. The teacher's are flipped the other way round. */
static void flip(recipe *h, unsigned bits)
{
    h->arrangement[X] = h->arrangement[TEACHER_WEIGHT] = bits & 1 ? TRANSPOSED : CONTIGUOUS;
    h->arrangement[WEIGHT] = h->arrangement[TEACHER_X] = bits & 2 ? TRANSPOSED : CONTIGUOUS;
    h->arrangement[X_GRADIENT] = bits & 4 ? TRANSPOSED : CONTIGUOUS;
    h->arrangement[WEIGHT_GRADIENT] = bits & 8 ? TRANSPOSED : CONTIGUOUS;
}

static void verify_head(recipe h)
{
    linear_model *alone = model_new(&h), *shared = model_new(&h);
    use_pool(&shared->call->options, pool_of(3));
    steer_route(ROUTE_BFLOAT16, true);
    REQUIRE_OK(lend_scratch(alone, 0) || model_run(alone));
    REQUIRE_OK(lend_scratch(shared, 0) || model_run(shared));
    ck_assert(!route_ran(ROUTE_BFLOAT16) || h.x_type == LOSS_BFLOAT16);
    ck_assert((alone->gemm_rows > 0) == h.uses_gemm && (shared->gemm_rows > 0) == h.uses_gemm);
    ck_assert(models_have_same_bits(alone, shared));
    model_judge(shared);
    release_from(alone);
}

TEST_EACH(random_shapes_and_layouts, TYPES)
{
    uint64_t state = (uint64_t)_i;
    for (unsigned i = 0; i < (quick() ? 1 : 16); i++) {
        const size_t rows = 1 + random_below(&state, 50), features = 1 + random_below(&state, 70);
        recipe h = head_of(rows, features, 1025 + random_below(&state, 70), (size_t)_i);
        flip(&h, i);
        h.accumulates = random_below(&state, 2);
        h.options |= random_below(&state, 2) ? IGNORED_ROWS : 0;
        verify_head(h);
    }
}

/* Several blocks of depth; of rows and columns; parts of the depth; tiles. */
TEST_EACH(every_cut, TYPES)
{
    static const size_t shapes[][3] = {
        {27, 801, 1030}, {531, 26, 1100}, {30, 33, 9001}, {1100, 3, 1025}};
    for (size_t i = 0; i < 4; i++)
        if (!skipped(i + (size_t)_i, 5))
            verify_head(head_of(shapes[i][0], shapes[i][1], shapes[i][2], (size_t)_i));
}

/* W's lines run along each product's depth and across it, and are longer than a converted one. */
TEST_EACH(few_rows_convert_the_weights_as_they_lie, 6)
{
    recipe h =
        head_of(_i < 2 ? 1 : (size_t)_i + 1, _i == 0 && !quick() ? 801 : 21, 1030, _i < 4 ? 1 : 3);
    flip(&h, _i % 2 ? 2 : 0);
    h.accumulates = _i % 3 == 2;
    linear_model *m = model_new(&h);
    steer_route(ROUTE_CONVERTED, true);
    REQUIRE_OK(lend_scratch(m, 0) || model_run(m));
    ck_assert(route_ran(ROUTE_CONVERTED));
    model_judge(m);
}

TEST_EACH(a_lent_gemm, TYPES)
{
    recipe h = head_of(26, 25, 1030, (size_t)_i);
    h.x_type = h.x_type == LOSS_FLOAT16 ? LOSS_BFLOAT16 : h.x_type; /* G would underflow */
    flip(&h, 5 * (unsigned)_i);
    h.uses_gemm = true;
    h.accumulates = _i % 2;
    verify_head(h);
}

TEST_EACH(summaries_of_every_row, 2 * TYPES)
{
    recipe h = head_of(13, 9, _i % 2 ? 1100 : 70, (size_t)_i);
    h.options |= IGNORED_ROWS;
    h.summarises = true;
    verify_head(h);
}

TEST_EACH(a_teacher, 3 * TYPES)
{
    static const loss_function functions[] = {LOSS_KL_DIVERGENCE, LOSS_REVERSE_KL_DIVERGENCE,
                                              LOSS_JS_DIVERGENCE};
    recipe h = head_of(_i == 0 ? 1100 : 29, 9, _i % 2 ? 70 : 1100, (size_t)_i);
    h.teacher_features = _i % 4 ? 31 : 5;
    h.loss = loss_find(functions[_i % 3], LOSS_SOFTMAX);
    flip(&h, (unsigned)_i);
    h.options |= _i % 4 < 2 ? ROW_WEIGHTS : 0;
    verify_head(h);
}

/* Each tile adds less than half a unit in the last place, which a sum in bfloat16 would drop. */
TEST(a_gradient_of_16_bits_is_summed_in_float)
{
    enum { ROWS = 5 * 1024, OUTPUTS = 2048 };
    static uint16_t x[ROWS], w[OUTPUTS], gradient[OUTPUTS];
    static const int64_t labels[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        store(LOSS_BFLOAT16, &x[i], i < 1024 ? 2 : 0x1p-8);
    loss_linear_job job = linear_job_of(LOSS_CATEGORICAL_CROSS_ENTROPY, ROWS, 1, OUTPUTS,
                                        (loss_input){x, LOSS_BFLOAT16}, w);
    job.activation = LOSS_SOFTMAX;
    job.label.data = labels;
    job.weight_gradient.data = gradient;
    REQUIRE_OK(loss_linear(&job, &summed));
    for (size_t k = 1; k < OUTPUTS; k++)
        REQUIRE(load(LOSS_BFLOAT16, &gradient[k]) == 1 + 0x1p-7, "output %zu", k);
}

/* Read as a float, the pair of bfloat16 (1, 0) is subnormal, and any arithmetic would flush it. */
TEST(pairs_of_16_bits_keep_their_bits)
{
    enum { ROWS = 64, OUTPUTS = 2048 };
    static uint16_t x[ROWS][3], w[OUTPUTS][3];
    static float scores[ROWS * OUTPUTS];
    for (size_t j = 0; j < 3; j++) {
        for (size_t i = 0; i < ROWS; i++)
            store(LOSS_BFLOAT16, &x[i][j], (const double[]){1, 0, 2}[j]);
        for (size_t k = 0; k < OUTPUTS; k++)
            store(LOSS_BFLOAT16, &w[k][j], 1);
    }
    loss_linear_job job = linear_job_of(0, ROWS, 3, OUTPUTS, (loss_input){x, LOSS_BFLOAT16}, w);
    job.prediction = (loss_output){scores, LOSS_FLOAT32};
    REQUIRE_OK(loss_linear(&job, NULL));
    for (size_t i = 0; i < COUNT(scores); i++)
        REQUIRE(scores[i] == 3, "score %zu is %g", i, scores[i]);
}

TEST(a_teacher_that_makes_no_sense_is_refused)
{
    static const float numbers[4];
    const loss_input given = {numbers, LOSS_FLOAT32};
    double value;
    const loss_linear_job good = {
        sizeof good,     LOSS_KL_DIVERGENCE,    LOSS_SOFTMAX,       .rows = 2,
        .features = 2,   .outputs = 2,          .x = given,         .weight = given,
        .value = &value, .teacher_features = 2, .teacher_x = given, .teacher_weight = given};
    loss_linear_job job;
    REQUIRE_OK(loss_linear(&good, NULL));
    REQUIRE_REFUSED(loss_linear, job.teacher_weight.data = NULL, "teacher_");
    REQUIRE_REFUSED(loss_linear, job.teacher_x.data = NULL, "teacher_");
    REQUIRE_REFUSED(loss_linear, job.teacher_features = 0, "teacher_");
    REQUIRE_REFUSED(loss_linear, job.target.data = numbers, "teacher_");
    REQUIRE_REFUSED(loss_linear, job.function = LOSS_BINARY_CROSS_ENTROPY, "teacher_");
    REQUIRE_REFUSED(loss_linear, job.function = 0, "teacher_");
}
