/* Language-model heads, against plain loops in double: shapes that reach each cut of the wide
 * product, in each type and layout. Factors are small multiples of a power of 2, so that scores are
 * exact even in bfloat16 products. */
#include "linear/linear_model.h"

#define IGNORED (-100)

typedef struct head {
    size_t rows, features, outputs;
    loss_type x_type, weight_type;
    unsigned flipped; /* a bit for each of X, W and their gradients */
    bool accumulates, ignores, lends_gemm;
    size_t teacher_features;
    loss_function function; /* with a teacher */
    bool summarises;
} head;

enum { TEACHER_X = PARTS, TEACHER_W, TEACHER_BIAS, LOG_SUM, HEAD_ENTROPY, ALL };

/* What a call should add to a value, and the sum of those terms' magnitudes. */
typedef struct increment {
    double sum, size;
} increment;

static matrix draw(size_t rows, size_t columns, loss_type type, bool flipped, double unit,
                   uint64_t *state)
{
    matrix a = matrix_new(rows, columns);
    for (size_t i = 0; i < rows * columns; i++)
        a.values[i] = unit * ((double)random_below(state, 15) - 7);
    matrix_place(&a, type, flipped ? TRANSPOSED : CONTIGUOUS);
    return a;
}

static void draw_all(const head *h, matrix t[ALL])
{
    uint64_t state = h->rows + h->outputs;
    const loss_type sums = h->x_type == LOSS_FLOAT64 ? LOSS_FLOAT64 : LOSS_FLOAT32;
    const size_t taught = h->teacher_features ? h->teacher_features : 1;
    const double unit = h->features > 100 ? 0x1p-8 : 0x1p-4;
    const double before = h->accumulates ? 0x1p-8 : 0;
    t[X] = draw(h->rows, h->features, h->x_type, h->flipped & 1, 0.25, &state);
    t[WEIGHT] = draw(h->outputs, h->features, h->weight_type, h->flipped & 2, unit, &state);
    t[X_GRADIENT] = draw(h->rows, h->features, h->x_type, h->flipped & 4, before, &state);
    t[WEIGHT_GRADIENT] =
        draw(h->outputs, h->features, h->weight_type, h->flipped & 8, before, &state);
    t[BIAS] = draw(1, h->outputs, h->weight_type, false, 0.25, &state);
    t[BIAS_GRADIENT] = draw(1, h->outputs, h->weight_type, false, before, &state);
    t[TEACHER_X] = draw(h->rows, taught, h->x_type, h->flipped & 2, 0.25, &state);
    t[TEACHER_W] = draw(h->outputs, taught, h->weight_type, h->flipped & 1, 0x1p-4, &state);
    t[TEACHER_BIAS] = draw(1, h->outputs, h->weight_type, false, 0.25, &state);
    t[LOG_SUM] = draw(h->rows, 1, sums, false, 0, &state);
    t[HEAD_ENTROPY] = draw(h->rows, 1, sums, false, 0, &state);
}

/* A row's softmax. Returns its log-sum-exp. */
static double softmax(const matrix *x, const matrix *w, const matrix *bias, size_t row, double *p)
{
    double sum = 0;
    for (size_t k = 0; k < w->rows; k++) {
        double z = bias->values[k];
        for (size_t j = 0; j < w->columns; j++)
            z += x->values[row * x->columns + j] * w->values[k * w->columns + j];
        sum += p[k] = exp(z);
    }
    for (size_t k = 0; k < w->rows; k++)
        p[k] /= sum;
    return log(sum);
}

/* A divergence of the student's q from the teacher's p, and its derivative by each q. */
static double divergence(loss_function function, double p, double q, double *slope)
{
    const double m = (p + q) / 2;
    *slope = function == LOSS_KL_DIVERGENCE   ? -p / q
             : function == LOSS_JS_DIVERGENCE ? log(q / m) / 2
                                              : log(q / p);
    return function == LOSS_KL_DIVERGENCE   ? p * log(p / q)
           : function == LOSS_JS_DIVERGENCE ? (p * log(p / m) + q * log(q / m)) / 2
                                            : q * log(q / p);
}

static void add(increment *to, double term, double size)
{
    *to = (increment){to->sum + term, to->size + size};
}

/* Returns the sum of the terms. */
static double expect(const head *h, const matrix t[ALL], increment *added[ALL],
                     const int64_t *labels, int64_t *best)
{
    const size_t d = h->features;
    double *q = allocate(3 * h->outputs, sizeof(double)), *p = q + h->outputs;
    double *slope = p + h->outputs, sum = 0;
    for (size_t i = 0; i < h->rows; i++) {
        add(&added[LOG_SUM][i], softmax(&t[X], &t[WEIGHT], &t[BIAS], i, q), 1);
        if (h->teacher_features)
            softmax(&t[TEACHER_X], &t[TEACHER_W], &t[TEACHER_BIAS], i, p);
        double mean = 0;
        for (size_t k = 0; k < h->outputs; k++) {
            add(&added[HEAD_ENTROPY][i], -q[k] * log(q[k]), q[k]);
            best[i] = q[k] > q[best[i]] ? (int64_t)k : best[i];
            slope[k] = labels[i] == (int64_t)k ? -1 / q[k] : 0;
            if (labels[i] != IGNORED)
                sum += h->teacher_features ? divergence(h->function, p[k], q[k], &slope[k])
                       : slope[k] != 0     ? -log(q[k])
                                           : 0;
            mean += q[k] * slope[k];
        }
        for (size_t k = 0; k < h->outputs && labels[i] != IGNORED; k++) {
            const double g = q[k] * (slope[k] - mean), size = q[k] * (fabs(slope[k]) + 1);
            add(&added[BIAS_GRADIENT][k], g, size);
            for (size_t j = 0; j < d; j++) {
                const double x = t[X].values[i * d + j], w = t[WEIGHT].values[k * d + j];
                add(&added[WEIGHT_GRADIENT][k * d + j], g * x, size * fabs(x));
                add(&added[X_GRADIENT][i * d + j], g * w, size * fabs(w));
            }
        }
    }
    free(q);
    return sum;
}

static void judge(const matrix *a, const increment *added, const char *name, double relative)
{
    const type_traits *type = traits(a->grid.view.type);
    for (size_t i = 0; i < a->rows * a->columns; i++) {
        const double found = matrix_load(a, i / a->columns, i % a->columns);
        const double exact = a->values[i] + added[i].sum;
        const double bound =
            relative * added[i].size + type->epsilon * (fabs(exact) + type->smallest);
        REQUIRE(fabs(found - exact) <= bound, "%s[%zu] is %.9g, not %.9g", name, i, found, exact);
    }
}

static double run(const head *h, matrix t[ALL], const int64_t *labels, int64_t *best,
                  size_t threads)
{
    double sum;
    size_t calls = 0;
    float *weights = allocate(h->rows, sizeof(float));
    loss_options options = LOSS_INIT(loss_options);
    loss_linear_job job = {sizeof job,
                           LOSS_CATEGORICAL_CROSS_ENTROPY,
                           LOSS_SOFTMAX,
                           h->accumulates,
                           h->rows,
                           h->features,
                           h->outputs,
                           .x = input_of(&t[X].grid),
                           .weight = input_of(&t[WEIGHT].grid),
                           .bias = input_of(&t[BIAS].grid),
                           .value = &sum,
                           .weight_gradient = output_of(&t[WEIGHT_GRADIENT].grid),
                           .bias_gradient = output_of(&t[BIAS_GRADIENT].grid),
                           .x_gradient = output_of(&t[X_GRADIENT].grid),
                           .gemm = h->lends_gemm ? strict_gemm : NULL,
                           .gemm_context = &calls};
    options.reduction = LOSS_SUM;
    if (h->teacher_features) {
        job.function = h->function;
        job.teacher_features = h->teacher_features;
        job.teacher_x = input_of(&t[TEACHER_X].grid);
        job.teacher_weight = input_of(&t[TEACHER_W].grid);
        job.teacher_bias = input_of(&t[TEACHER_BIAS].grid);
        for (size_t i = 0; i < h->rows; i++)
            weights[i] = labels[i] != IGNORED;
        options.sample_weight = (loss_input){h->ignores ? weights : NULL, LOSS_FLOAT32};
    } else {
        job.label.data = labels;
        options.ignore_label = h->ignores ? IGNORED : 0;
    }
    if (h->summarises) {
        job.log_sum_exp = output_of(&t[LOG_SUM].grid);
        job.entropy = output_of(&t[HEAD_ENTROPY].grid);
        job.arg_max.data = best;
    }
    loss_pool *pool;
    REQUIRE_OK(loss_pool_create(threads, &pool));
    options.parallel_for = threads > 1 ? loss_pool_parallel_for : NULL;
    options.parallel_context = pool;
    REQUIRE_OK(loss_linear_scratch_size(&job, &options, &job.scratch_size));
    job.scratch = guarded_new(job.scratch_size);
    REQUIRE_OK(loss_linear(&job, &options));
    REQUIRE((calls > 0) == h->lends_gemm, "the GEMM was called %zu times", calls);
    guarded_free(job.scratch, job.scratch_size);
    loss_pool_destroy(pool);
    free(weights);
    return sum;
}

static void verify_head(head h)
{
    matrix t[ALL] = {0}, alone[ALL] = {0};
    increment *added[ALL];
    draw_all(&h, t);
    draw_all(&h, alone);
    int64_t *labels = allocate(3 * h.rows, sizeof *labels), *best = labels + h.rows;
    for (size_t i = 0; i < h.rows; i++)
        labels[i] = h.ignores && i % 5 == 1 ? IGNORED : (int64_t)(i * 7919 % h.outputs);
    steer_route(ROUTE_BFLOAT16, true);
    const double sum = run(&h, t, labels, best, 3);
    REQUIRE(run(&h, alone, labels, best, 1) == sum, "the value depends on the threads");
    const bool ran_in_pairs = route_ran(ROUTE_BFLOAT16);
    ck_assert(!ran_in_pairs || h.x_type == LOSS_BFLOAT16);
    for (size_t i = 0; i < ALL; i++) {
        REQUIRE(!t[i].grid.memory ||
                    !memcmp(t[i].grid.memory, alone[i].grid.memory, t[i].grid.bytes),
                "matrix %zu depends on the threads", i);
        added[i] = allocate(t[i].rows * t[i].columns + 1, sizeof(increment));
    }

    const double exact = 32 * traits(t[LOG_SUM].grid.view.type)->epsilon;
    const double total = expect(&h, t, added, labels, best + h.rows);
    const double sloppy = exact + (double)(h.rows + h.outputs) * 0x1p-53; /* the reference's own */
    const bool rounds = h.x_type == LOSS_BFLOAT16 || h.lends_gemm;
    const double rounded = sloppy + (rounds ? traits(h.x_type)->epsilon : 0);
    ck_assert_double_eq_tol(sum, total, sloppy * (total + (double)h.rows));
    judge(&t[X_GRADIENT], added[X_GRADIENT], "x_gradient", rounded);
    judge(&t[WEIGHT_GRADIENT], added[WEIGHT_GRADIENT], "weight_gradient", rounded);
    judge(&t[BIAS_GRADIENT], added[BIAS_GRADIENT], "bias_gradient", rounded);
    if (h.summarises) {
        judge(&t[LOG_SUM], added[LOG_SUM], "log_sum_exp", 8 * sloppy);
        judge(&t[HEAD_ENTROPY], added[HEAD_ENTROPY], "entropy", 8 * sloppy);
        ck_assert_mem_eq(best, best + h.rows, h.rows * sizeof *best);
    }
    for (size_t i = 0; i < ALL; i++) {
        matrix_free(&t[i]);
        matrix_free(&alone[i]);
        free(added[i]);
    }
    free(labels);
}

static const loss_type types[][2] = {{LOSS_FLOAT32, LOSS_FLOAT32},
                                     {LOSS_BFLOAT16, LOSS_BFLOAT16},
                                     {LOSS_BFLOAT16, LOSS_FLOAT32},
                                     {LOSS_FLOAT16, LOSS_FLOAT16},
                                     {LOSS_FLOAT64, LOSS_FLOAT64}};
#define TYPES (sizeof types / sizeof *types)

static head head_of(size_t rows, size_t features, size_t outputs, size_t type)
{
    return (head){rows, features, outputs, types[type % TYPES][0], types[type % TYPES][1]};
}

TEST_EACH(random_shapes_and_layouts, TYPES)
{
    uint64_t state = (uint64_t)_i;
    for (unsigned i = 0; i < (quick() ? 1 : 16); i++) {
        const size_t rows = 1 + random_below(&state, 50), features = 1 + random_below(&state, 70);
        head h = head_of(rows, features, 1025 + random_below(&state, 70), (size_t)_i);
        h.flipped = i;
        h.accumulates = random_below(&state, 2);
        h.ignores = random_below(&state, 2);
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

TEST_EACH(a_lent_gemm, TYPES)
{
    head h = head_of(26, 25, 1030, (size_t)_i);
    h.x_type = h.x_type == LOSS_FLOAT16 ? LOSS_BFLOAT16 : h.x_type; /* G would underflow */
    h.flipped = 5 * (unsigned)_i;
    h.lends_gemm = true;
    h.accumulates = _i % 2;
    verify_head(h);
}

TEST_EACH(summaries_of_every_row, 2 * TYPES)
{
    head h = head_of(13, 9, _i % 2 ? 1100 : 70, (size_t)_i);
    h.ignores = h.summarises = true;
    verify_head(h);
}

TEST_EACH(a_teacher, 3 * TYPES)
{
    static const loss_function functions[] = {LOSS_KL_DIVERGENCE, LOSS_REVERSE_KL_DIVERGENCE,
                                              LOSS_JS_DIVERGENCE};
    head h = head_of(_i == 0 ? 1100 : 29, 9, _i % 2 ? 70 : 1100, (size_t)_i);
    h.teacher_features = _i % 4 ? 31 : 5;
    h.function = functions[_i % 3];
    h.flipped = (unsigned)_i;
    h.ignores = _i % 4 < 2;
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
    loss_options options = LOSS_INIT(loss_options);
    options.reduction = LOSS_SUM;
    const loss_linear_job job = {sizeof job,
                                 LOSS_CATEGORICAL_CROSS_ENTROPY,
                                 LOSS_SOFTMAX,
                                 .rows = ROWS,
                                 .features = 1,
                                 .outputs = OUTPUTS,
                                 .x = {x, LOSS_BFLOAT16},
                                 .weight = {w},
                                 .label = {labels},
                                 .weight_gradient = {gradient}};
    REQUIRE_OK(loss_linear(&job, &options));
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
    const loss_linear_job job = {sizeof job,
                                 .rows = ROWS,
                                 .features = 3,
                                 .outputs = OUTPUTS,
                                 .x = {x, LOSS_BFLOAT16},
                                 .weight = {w},
                                 .prediction = {scores, LOSS_FLOAT32}};
    REQUIRE_OK(loss_linear(&job, NULL));
    for (size_t i = 0; i < COUNT(scores); i++)
        REQUIRE(scores[i] == 3, "score %zu is %g", i, scores[i]);
}

TEST_EACH(a_teacher_that_makes_no_sense_is_refused, 6)
{
    static const float numbers[4];
    const loss_input given = {numbers, LOSS_FLOAT32};
    double value;
    loss_linear_job job = {
        sizeof job,      LOSS_KL_DIVERGENCE,    LOSS_SOFTMAX,       .rows = 2,
        .features = 2,   .outputs = 2,          .x = given,         .weight = given,
        .value = &value, .teacher_features = 2, .teacher_x = given, .teacher_weight = given};
    REQUIRE_OK(loss_linear(&job, NULL));
    job.teacher_weight.data = _i == 0 ? NULL : numbers;
    job.teacher_x.data = _i == 1 ? NULL : numbers;
    job.teacher_features = _i == 2 ? 0 : 2;
    job.target.data = _i == 3 ? numbers : NULL;
    job.function = _i == 4 ? LOSS_BINARY_CROSS_ENTROPY : _i == 5 ? 0 : job.function;
    ck_assert_int_eq(loss_linear(&job, NULL), LOSS_INVALID_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(loss_last_error(), "teacher_"));
}
