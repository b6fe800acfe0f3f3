#include "harness/trial.h"

/* Outer, classes, inner, and seeds. */
static const size_t shapes[][4] = {{0, 3, 2, 12},   {1, 2, 1, 40},   {3, 1, 7, 40},
                                   {2, 3, 19, 120}, {37, 5, 1, 40},  {2, 21, 17, 28},
                                   {2, 2, 600, 16}, {2, 150, 5, 12}, {1, 700, 3, 4},
                                   {2, 4, 9000, 2}, {50, 3, 250, 2}};

TEST_EACH(agrees_with_mpfr, COUNT(shapes)) { run_trials(dice_trial, shapes[_i]); }

/* Groups in the lanes, in one slab and in several; samples and batches of several slabs. */
static const size_t slab_shapes[][4] = {{3, 1, 7, 12},   {2, 3, 19, 40},  {37, 5, 1, 40},
                                        {19, 3, 5, 60},  {9, 2, 35, 28},  {300, 1, 2, 16},
                                        {3, 50, 18, 16}, {1100, 17, 1, 2}};

TEST_EACH(both_routes_agree_with_mpfr, 2 * COUNT(slab_shapes))
{
    steer_route(ROUTE_SLABS, _i % 2);
    run_trials(dice_trial, slab_shapes[_i / 2]);
    ck_assert(route_ran(ROUTE_SLABS) == _i % 2);
}

/* Samples in the lanes and classes in the lanes, and batches of few rows. */
static const size_t short_shapes[][4] = {
    {37, 5, 1, 200}, {19, 3, 4, 200}, {3, 50, 2, 100}, {1, 70, 1, 100}};

TEST_EACH(short_sums_agree_with_mpfr_with_and_without_a_table, 2 * COUNT(short_shapes))
{
    steer_route(ROUTE_SLABS, true);
    steer_route(ROUTE_SHORT_SUMS, _i % 2);
    run_trials(dice_trial, short_shapes[_i / 2]);
    ck_assert(route_ran(ROUTE_SHORT_SUMS) == (_i % 2 && has_vectors()));
}

TEST_EACH(masks_of_integers_agree_with_mpfr_with_and_without_signed_slopes, 2)
{
    steer_route(ROUTE_SLABS, false);
    steer_route(ROUTE_SIGNED_SLOPES, _i);
    run_trials(dice_trial, (size_t[]){2, 2, 45, 300});
    ck_assert(route_ran(ROUTE_SIGNED_SLOPES) == (_i && has_vectors()));
}

TEST_EACH(stays_finite_through_underflow, 4)
{
    steer_route(ROUTE_SLABS, _i / 2);
    sweep_trials(dice_trial, 2, 3, 2, real_type(_i % 2));
    ck_assert(route_ran(ROUTE_SLABS) == _i / 2);
}

static double value;
static float gradient[6];

static loss_dice_job dice_of(size_t rows, size_t classes, const float *z, const int64_t *label)
{
    return (loss_dice_job){
        sizeof(loss_dice_job),           LOSS_SOFTMAX,     .outer = rows,   .classes = classes,
        .prediction = {z, LOSS_FLOAT32}, .label = {label}, .value = &value, .gradient = {gradient}};
}

/* A probability, smooth, alpha and the gradient's scale: at each, float would lose a slope. */
static const double immoderate[][4] = {{1e-14, 1e-39, 0.5, 1}, {1e-30, 0, 1e-12, 1},
                                       {1e-36, 0, 1e-3, 1},    {1e-12, 1e-12, 1e-45, 1},
                                       {0.5, 1e30, 0.5, 1},    {1e-14, 1e-14, 0.5, 1e30}};

TEST_EACH(short_sums_that_are_not_moderate_take_the_table, COUNT(immoderate))
{
    enum { SAMPLES = 16 };
    const double *given = immoderate[_i];
    float p[SAMPLES], slopes[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        p[i] = (float)given[0];
    const loss_dice_job job = {sizeof job,
                               LOSS_IDENTITY,
                               .outer = SAMPLES,
                               .classes = 1,
                               .per_sample = 1,
                               .prediction = {p, LOSS_FLOAT32},
                               .target = {(float[SAMPLES]){0}},
                               .smooth = given[1],
                               .alpha = given[2],
                               .beta = 0.5,
                               .value = &value,
                               .gradient = {slopes}};
    steer_route(ROUTE_SHORT_SUMS, true);
    REQUIRE_OK(loss_dice(&job, &(loss_options){sizeof(loss_options), .gradient_scale = given[3]}));
    ck_assert(!route_ran(ROUTE_SHORT_SUMS));
    const double n = given[1] / 2, d = n + given[2] * p[0];
    ck_assert_double_eq_tol(value, given[2] * p[0] / d, 1e-6 * value);
}

static double dice(const loss_dice_job *job, const loss_options *options)
{
    REQUIRE_OK(loss_dice(job, options));
    return value;
}

static const int64_t labels[] = {0, 1, -100};

TEST(an_absent_class)
{
    const float z[] = {2, 0, 0, 0, 1, 0};
    loss_dice_job job = dice_of(2, 3, z, labels);
    REQUIRE_VALUE(dice(&job, NULL), 8, 0.50926927563616763);
    job.skip_absent = 1;
    REQUIRE_VALUE(dice(&job, NULL), 8, 0.26390391345425144);
    job.skip_absent = 0;
    job.smooth = 1;
    REQUIRE_VALUE(dice(&job, NULL), 8, 0.19364948309755781);
}

TEST(ignored_pixels_do_not_count)
{
    const float z[] = {1, 0, 0, 2, 5, 0};
    const loss_options options = {sizeof options, .ignore_label = -100};
    loss_dice_job job = dice_of(3, 2, z, labels);
    REQUIRE_VALUE(dice(&job, &options), 8, 0.19516615695964744);
    REQUIRE_NEAR(gradient, 8, -0.10174919452417655, 0.10174919452417655, 0.051249908811349297,
                 -0.051249908811349297, 0, 0);
    job.alpha = 0.3;
    job.beta = 0.7;
    REQUIRE_VALUE(dice(&job, &options), 8, 0.19581260798519282);
}

TEST(a_nan_reaches_saturated_pixels_of_a_mask_but_not_ignored_ones)
{
    const float z[] = {NAN, 100, -100, 0};
    const uint8_t mask[] = {1, 1, 0, 255};
    loss_dice_job job = dice_of(4, 1, z, NULL);
    job.activation = LOSS_SIGMOID;
    job.target = (loss_input){mask, LOSS_UINT8};
    steer_route(ROUTE_SLABS, false);
    ck_assert(isnan(dice(&job, &(loss_options){sizeof(loss_options), .ignore_label = 255})));
    ck_assert(route_ran(ROUTE_SIGNED_SLOPES) == has_vectors());
    ck_assert(isnan(gradient[0]) && isnan(gradient[1]) && isnan(gradient[2]) && gradient[3] == 0);
}

TEST(the_background_stays_in_the_softmax_and_the_cross_entropy)
{
    const float z[] = {1, 0, 0, 2};
    loss_dice_job job = dice_of(2, 2, z, labels);
    job.exclude_background = 1;
    job.ce_weight = 1;
    REQUIRE_OK(loss_dice(&job, NULL));
    const double miss[] = {1 / (1 + exp(1)), 1 / (1 + exp(2))};
    const double term = 1 - 2 * (1 - miss[1]) / (miss[0] + (1 - miss[1]) + 1);
    REQUIRE_VALUE(value, 8, term - (log1p(-miss[0]) + log1p(-miss[1])) / 2);

    loss_options options = {sizeof options, .class_weight = {(const float[]){0, 1}}};
    job.exclude_background = 0;
    REQUIRE_OK(loss_dice(&job, &options));
    options.flags = LOSS_REFUSE_MISTAKES;
    REQUIRE_BAD_DATA(loss_dice(&job, &options), "exclude_background");
    job.ce_weight = 0;
    REQUIRE_VALUE(dice(&job, &options), 8, term);
}

TEST(a_soft_target_is_the_optimum_of_squared_errors)
{
    const float half = 0.5F;
    loss_dice_job job = dice_of(1, 1, &half, NULL);
    job.activation = LOSS_IDENTITY;
    job.target.data = &half;
    job.squared = 1;
    ck_assert(dice(&job, NULL) == 0 && gradient[0] == 0);
}

/* Every element is the same, so that roundings would add up. */
TEST_EACH(long_sums_neither_overflow_nor_drift, 2)
{
    steer_route(ROUTE_SLABS, _i);
    loss_dice_job job = {sizeof job, LOSS_IDENTITY, .outer = 1 << 18, .classes = 1,
                         .value = &value};
    job.prediction = (loss_input){&(uint16_t){0x3800}, LOSS_FLOAT16, 1};
    job.target = (loss_input){&(uint8_t){1}, LOSS_UINT8, 1};
    REQUIRE_VALUE(dice(&job, NULL), 1, 1. / 3);
    job.prediction = (loss_input){&(double){0.7}, LOSS_FLOAT64, 1};
    ck_assert_double_eq_tol(dice(&job, NULL) / ((1 - 0.7) / (1 + 0.7)), 1, 16 * 0x1p-52);
    ck_assert(route_ran(ROUTE_SLABS) == _i);
}

TEST_EACH(infinite_logits_give_the_limit, 2)
{
    steer_route(ROUTE_SLABS, _i);
    float z[] = {INFINITY, 0, -INFINITY, 3};
    loss_dice_job job = dice_of(2, 2, z, labels);
    job.ce_weight = 1;
    ck_assert(dice(&job, NULL) == 0);
    REQUIRE_NEAR(gradient, 0, 0, 0, 0, 0);
    z[3] = -INFINITY;
    ck_assert(isnan(dice(&job, NULL)) && isnan(gradient[3]));
    z[2] = z[3] = INFINITY;
    ck_assert(isnan(dice(&job, NULL)) && isnan(gradient[3]));
    ck_assert(route_ran(ROUTE_SLABS) == _i);
}

TEST(bad_data_is_named)
{
    const float z[] = {0, 1, 2, 0, 0, 0};
    loss_options options = LOSS_INIT(loss_options);
    loss_dice_job job = dice_of(3, 2, z, labels);
    REQUIRE_BAD_DATA(loss_dice(&job, NULL), "label[2] is -100, but must be in [0, 2)");
    const double statistics[2 * LOSS_DICE_STATISTICS] = {0};
    REQUIRE_BAD_DATA(loss_dice_finish(&job, statistics, NULL), "label[2]");
    job.label.data = NULL;
    job.target = (loss_input){(const uint8_t[]){0, 1, 1, 0, 255, 7}, LOSS_UINT8};
    REQUIRE_BAD_DATA(loss_dice(&job, NULL), "target[2, 0] is 255");
    options.ignore_label = 255;
    REQUIRE_OK(loss_dice(&job, &options));
    job.activation = LOSS_SIGMOID;
    REQUIRE_BAD_DATA(loss_dice(&job, &options), "target[2, 1] is 7");
    job.activation = LOSS_IDENTITY;
    REQUIRE_BAD_DATA(loss_dice(&job, &options), "prediction[1, 0] is 2");
    options.class_weight.data = (const float[]){1, -1};
    REQUIRE_BAD_DATA(loss_dice(&job, &options), "class_weight[1] is -1");
    options.ignore_label = 1;
    REQUIRE_INVALID(loss_dice(&job, &options), "every mask holds");
}

TEST_EACH(slabs_notice_bad_data, 2)
{
    float z[40] = {0};
    float t[40] = {0};
    int64_t label[20] = {0};
    loss_dice_job job = dice_of(20, 2, z, label);
    job.gradient.data = NULL;
    job.per_sample = _i;
    steer_route(ROUTE_SLABS, true);
    label[17] = 2;
    REQUIRE_BAD_DATA(loss_dice(&job, NULL), "label[17] is 2");
    job.label.data = NULL;
    job.target.data = t;
    t[35] = -1;
    REQUIRE_BAD_DATA(loss_dice(&job, NULL), "target[17, 1] is -1");
    t[35] = 0;
    z[38] = -0.5F;
    job.activation = LOSS_IDENTITY;
    REQUIRE_BAD_DATA(loss_dice(&job, NULL), "prediction[19, 0] is -0.5");
    ck_assert(route_ran(ROUTE_SLABS));
}

TEST(bad_jobs_are_refused)
{
    const float z[4] = {0};
    const loss_dice_job good = dice_of(2, 2, z, labels);
    loss_dice_job job;
    REQUIRE_REFUSED(loss_dice, job.smooth = -1, "smooth is -1");
    REQUIRE_REFUSED(loss_dice, job.activation = LOSS_LOG_SOFTMAX, "activation is 3");
    REQUIRE_REFUSED(loss_dice, job.classes = 1, "over one class");
    REQUIRE_REFUSED(loss_dice, job.label.data = NULL, "both NULL");
    REQUIRE_REFUSED(loss_dice, job.target.data = z, "both given");
    REQUIRE_REFUSED(loss_dice, (job.activation = LOSS_IDENTITY, job.ce_weight = 1), "needs logits");
    REQUIRE_REFUSED(loss_dice, job.prediction.data = NULL, "prediction is NULL");
    REQUIRE_REFUSED(loss_dice, job.classes = (1 << 24) + 1, "at most 16777216");
    REQUIRE_REFUSED(loss_dice, (job.squared = 1, job.alpha = 1), "must be equal");
    REQUIRE_REFUSED(loss_dice,
                    (job.activation = LOSS_SIGMOID, job.classes = job.exclude_background = 1),
                    "leaves no term");
    REQUIRE_INVALID(loss_dice_scan(&good, NULL, NULL), "statistics is NULL");
}
