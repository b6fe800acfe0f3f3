/* The features' means and variances, in every form of X, against their definitions in MPFR. */
#include "linear/linear_model.h"

#include <float.h>
#include <mpfr.h>

typedef enum form { BY_ROWS, BY_COLUMNS, AS_CSR, AS_CSC, AS_COO, FORMS } form;

/* The features of a table, which repeat if it is wider. */
enum { NOISE, TIMESTAMP, CONSTANT, ZERO, RARE, LAST_BIT, TINY, ALMOST_FULL, HUGE_CONSTANT, KINDS };

typedef struct table {
    grid x;
    double *weights; /* may be NULL */
    loss_linear_job job;
    loss_options options;
} table;

static double draw_cell(size_t kind, size_t row, uint64_t *state)
{
    const double u = (double)random_below(state, 1 << 30) / (1 << 29) - 1;
    return (const double[KINDS]){[NOISE] = u,
                                 [TIMESTAMP] = 1.7e9 + u,
                                 [CONSTANT] = 0.1,
                                 [RARE] = u > 0.8 ? 5 * u : 0,
                                 [LAST_BIT] = 0x1p52 + (row == 1),
                                 [TINY] = 0x1p-100 * (u + 3),
                                 [ALMOST_FULL] = row == 2 ? 0 : 1.7e9 + u,
                                 [HUGE_CONSTANT] = -1e300}[kind];
}

/* Every seventh weight is 0, and the row that lacks a cell of ALMOST_FULL has a small one. */
static table table_new(size_t rows, size_t features, bool weighted)
{
    uint64_t state = rows;
    table t = {grid_new(rows, features, LOSS_FLOAT64),
               weighted ? allocate(rows, sizeof(double)) : NULL};
    for (size_t i = 0; i < rows * features; i++)
        t.x.data[i] = draw_cell(i % features % KINDS, i / features, &state);
    for (size_t i = 0; weighted && i < rows; i++)
        t.weights[i] = i % 7 == 3 ? 0
                       : i == 2   ? 1e-12
                                  : 0.1 * (double)(1 + random_below(&state, 50));
    t.options = (loss_options){sizeof t.options, .sample_weight = {t.weights, LOSS_FLOAT64}};
    return t;
}

static void store_table(table *t, form how)
{
    grid_arrange(&t->x, 1, how == BY_COLUMNS ? TRANSPOSED : CONTIGUOUS, 0);
    t->job = linear_job_of(0, t->x.rows, t->x.columns, 0, input_of(&t->x), NULL);
    const compression sparse = {(sparse_format)(how - AS_CSR), LOSS_INT64, LOSS_INT32,
                                .by_column = true, .repeats = t->x.type == LOSS_FLOAT64};
    if (how >= AS_CSR)
        compress(&t->x, sparse, &t->job);
}

/* The sums are exact, so the variance may be (W sum w x^2 - (sum w x)^2) / W^2. */
static void define_moments(const table *t, size_t j, double center, double *mean, double *variance)
{
    mpfr_t term, sum[3];
    mpfr_inits2(1024, term, sum[0], sum[1], sum[2], (mpfr_ptr)NULL);
    for (size_t power = 0; power < 3; power++)
        mpfr_set_zero(sum[power], 1);
    for (size_t i = 0; i < t->x.rows; i++) {
        mpfr_set_d(term, t->weights ? t->weights[i] : 1, MPFR_RNDN);
        for (size_t power = 0; power < 3 && !mpfr_zero_p(term); power++) {
            mpfr_add(sum[power], sum[power], term, MPFR_RNDN);
            mpfr_mul_d(term, term, t->x.data[i * t->x.columns + j], MPFR_RNDN);
        }
    }
    mpfr_div(term, sum[1], sum[0], MPFR_RNDN);
    mpfr_sub_d(term, term, center, MPFR_RNDN);
    *mean = mpfr_get_d(term, MPFR_RNDN);
    mpfr_fmms(term, sum[0], sum[2], sum[1], sum[1], MPFR_RNDN);
    mpfr_div(term, term, sum[0], MPFR_RNDN);
    mpfr_div(term, term, sum[0], MPFR_RNDN);
    *variance = mpfr_get_d(term, MPFR_RNDN);
    mpfr_clears(term, sum[0], sum[1], sum[2], (mpfr_ptr)NULL);
}

/* The means and then the variances. */
static double *moments_of(const table *t)
{
    double *found = allocate(2 * t->x.columns, sizeof *found);
    REQUIRE_OK(loss_linear_moments(&t->job, found, found + t->x.columns, &t->options));
    return found;
}

static void verify_table(table *t)
{
    const double *center = t->job.center.data;
    double *found = moments_of(t);
    for (size_t j = 0; j < t->x.columns; j++) {
        double mean, variance;
        define_moments(t, j, center ? center[j] : 0, &mean, &variance);
        REQUIRE(fabs(found[j] - mean) <= DBL_EPSILON * (fabs(mean) + 16 * sqrt(variance)),
                "mean[%zu] is %.17g, not %.17g", j, found[j], mean);
        REQUIRE(fabs(found[t->x.columns + j] - variance) <= 64 * DBL_EPSILON * variance,
                "variance[%zu] is %.17g, not %.17g", j, found[t->x.columns + j], variance);
    }
}

/* One row, few, many, and a wide model's features. Rows without weight hold NaN. */
TEST_EACH(moments_whatever_the_offsets, (quick() ? 2 : 4) * 2 * FORMS)
{
    const size_t *shape =
        (const size_t[][2]){{1, KINDS}, {11, 40}, {20000, KINDS}, {5, 9000}}[_i / (2 * FORMS)];
    table t = table_new(shape[0], shape[1], _i % 2);
    for (size_t i = 3; t.weights && i < t.x.rows; i += 14)
        t.x.data[i * t.x.columns + i % t.x.columns] = NAN;
    store_table(&t, (form)(_i / 2 % FORMS));
    verify_table(&t);
}

TEST_EACH(moments_of_every_type, LOSS_BOOL *FORMS)
{
    table t = table_new(70, 5, true);
    const loss_type type = t.x.type = (loss_type)(1 + _i / FORMS);
    uint64_t state = 1;
    for (size_t i = 0; i < t.x.count; i++)
        t.x.data[i] = i % 5 ? (double)random_below(&state, type == LOSS_BOOL ? 2 : 200) : 1;
    store_table(&t, (form)(_i % FORMS));
    verify_table(&t);
}

TEST(the_mean_is_that_of_the_centered_features)
{
    const double center[KINDS] = {[NOISE] = 1e9, [TIMESTAMP] = 1.7e9, [CONSTANT] = 0.1};
    table t = table_new(50, KINDS, true);
    store_table(&t, BY_ROWS);
    t.job.center.data = center;
    verify_table(&t);
}

TEST_EACH(weights_have_any_scale, 2 * FORMS)
{
    table t = table_new(30, KINDS, true);
    for (size_t i = 0; i < t.x.rows; i++)
        t.weights[i] *= _i % 2 ? 1e307 : 1e-290;
    store_table(&t, (form)(_i / 2));
    verify_table(&t);
}

TEST_EACH(threads_change_no_bit_of_the_moments, FORMS)
{
    table t = table_new(1000, 45, true);
    store_table(&t, (form)_i);
    double *serial = moments_of(&t);
    const size_t *tasks = use_backwards_loop(&t.options);
    ck_assert_mem_eq(serial, moments_of(&t), 2 * t.x.columns * sizeof *serial);
    ck_assert_uint_gt(*tasks, 0);
    use_pool(&t.options, pool_of(3));
    ck_assert_mem_eq(serial, moments_of(&t), 2 * t.x.columns * sizeof *serial);
}

/* No rows, and no weight. Each output is asked for alone. */
TEST_EACH(moments_of_nothing_are_zero, 2 * FORMS)
{
    table t = table_new(_i % 2 ? 0 : 4, 2, true);
    memset(t.weights, 0, t.x.rows * sizeof *t.weights);
    store_table(&t, (form)(_i / 2));
    double found[] = {1, 1, 1, 1};
    REQUIRE_OK(loss_linear_moments(&t.job, found, NULL, &t.options));
    REQUIRE_OK(loss_linear_moments(&t.job, NULL, found + 2, &t.options));
    ck_assert(found[0] == 0 && found[1] == 0 && found[2] == 0 && found[3] == 0);
}

static void require_failure(const table *t, loss_status wanted, const char *words)
{
    double mean[KINDS] = {-1};
    require_error(loss_linear_moments(&t->job, mean, NULL, &t->options), wanted, words);
    ck_assert(mean[0] == -1);
}

TEST_EACH(a_cell_that_is_not_finite_is_named, 3 * FORMS)
{
    const size_t which = (size_t)_i / FORMS;
    table t = table_new(20, KINDS, true);
    for (size_t i = 0; i < t.x.rows; i++)
        t.x.data[i * KINDS + RARE] = i == 3 ? NAN : -1.5e308; /* row 3 has no weight */
    t.x.data[9 * KINDS + RARE] = (const double[]){NAN, -INFINITY, 1.5e308}[which];
    store_table(&t, (form)(_i % FORMS));
    require_failure(&t, LOSS_INVALID_DATA,
                    (const char *[]){"x[9, 4] is nan, but must be finite", "x[9, 4] is -inf",
                                     "x[9, 4] is 1.5e+308, but its distance"}[which]);
    ck_assert(loss_last_error_parts()->row == 9 && loss_last_error_parts()->class_index == RARE);
}

TEST_EACH(bad_jobs_have_no_moments, FORMS)
{
    table t = table_new(5, 2, true);
    store_table(&t, (form)_i);
    ck_assert_int_eq(loss_linear_moments(NULL, NULL, NULL, NULL), LOSS_INVALID_ARGUMENT);
    t.options.divisor = 2;
    require_failure(&t, LOSS_INVALID_ARGUMENT, "divisor does not apply");
    t.options.divisor = 0;
    t.weights[1] = -1;
    require_failure(&t, LOSS_INVALID_DATA, "sample_weight[1] is -1");
    t.weights[1] = INFINITY;
    require_failure(&t, LOSS_INVALID_DATA, "sample_weight[1] is inf");
    t.weights[1] = 1;
    if (_i >= AS_CSR) {
        set_item(_i == AS_CSC ? t.job.row : t.job.column, 0, 7);
        set_item(_i == AS_CSR ? t.job.column : t.job.row, 0, 7);
        require_failure(&t, LOSS_INVALID_DATA, "[0] is 7");
    }
}
