#include "harness/trial.h"

/* Outer, classes, inner, and seeds. */
static const size_t shapes[][4] = {
    {0, 3, 1, 4},   {5, 1, 1, 28},  {9, 2, 1, 40},   {3, 5, 4, 40},   {4, 16, 1, 40},
    {2, 37, 3, 28}, {1, 3, 150, 8}, {3, 300, 1, 12}, {1, 2500, 1, 4}, {300, 111, 1, 1}};

TEST_EACH(gaussian_agrees_with_mpfr, COUNT(shapes)) { run_trials(gaussian_trial, shapes[_i]); }

/* Each shape row by row, and in panels. */
static void compare_embeddings(trial_body *body, int i)
{
    steer_route(ROUTE_PAIR_PANELS, i % 2);
    run_trials(body, shapes[i / 2]);
    ck_assert(route_ran(ROUTE_PAIR_PANELS) == (i % 2 && shapes[i / 2][0] > 0));
}

TEST_EACH(cosine_agrees_with_mpfr, 2 * COUNT(shapes)) { compare_embeddings(cosine_trial, _i); }

TEST_EACH(triplet_agrees_with_mpfr, 2 * COUNT(shapes)) { compare_embeddings(triplet_trial, _i); }

TEST_EACH(stays_finite_through_underflow, 10)
{
    trial_body *const bodies[] = {gaussian_trial, cosine_trial, triplet_trial, cosine_trial,
                                  triplet_trial};
    steer_route(ROUTE_PAIR_PANELS, _i >= 6);
    sweep_trials(bodies[_i / 2], 1, 3, 1, real_type(_i));
}

static double value;
static float gradient[3][2];

static loss_cosine_job cosine_of(const float *a)
{
    static const float axis[] = {1, 0};
    return (loss_cosine_job){sizeof(loss_cosine_job),
                             .outer = 1,
                             .classes = 2,
                             .first = {a, LOSS_FLOAT32},
                             .second = {axis},
                             .value = &value,
                             .first_gradient = {gradient[0]},
                             .second_gradient = {gradient[1]}};
}

static double cosine_loss(const float *a)
{
    const loss_cosine_job job = cosine_of(a);
    REQUIRE_OK(loss_cosine_embedding(&job, NULL));
    return value;
}

TEST(a_cosine_does_not_depend_on_the_scale)
{
    static const float scales[] = {0x1p70F, 0x1p-30F, 0x1p-100F, 0x1p120F};
    for (size_t i = 0; i < COUNT(scales); i++) {
        const float a[] = {3 * scales[i], 4 * scales[i]};
        REQUIRE_VALUE(cosine_loss(a), 8, 0.4);
        REQUIRE_NEAR(gradient[0], 8, -0.128 / scales[i], 0.096 / scales[i]);
    }
}

TEST(a_cosine_near_1_keeps_its_digits)
{
    const float a[] = {1, 0x1p-13F};
    REQUIRE_VALUE(cosine_loss(a), 8, 7.4505805136571023e-9);
    const double cube = pow(1 + 0x1p-26, 1.5);
    REQUIRE_NEAR(gradient[0], 8, -0x1p-26 / cube, 0x1p-13 / cube);
}

TEST(a_cosine_with_zeros_or_nan)
{
    float a[] = {0, 0};
    ck_assert(cosine_loss(a) == 1);
    REQUIRE_NEAR(gradient[0], 0, 0, 0);
    REQUIRE_NEAR(gradient[1], 0, 0, 0);
    a[1] = NAN;
    ck_assert(isnan(cosine_loss(a)) && isnan(gradient[0][0]) && isnan(gradient[1][1]));
}

static loss_triplet_job triplet_of(const float *a, const float *p, const float *n)
{
    return (loss_triplet_job){sizeof(loss_triplet_job),
                              .outer = 1,
                              .classes = 2,
                              .anchor = {a, LOSS_FLOAT32},
                              .positive = {p},
                              .negative = {n},
                              .margin = 1,
                              .value = &value,
                              .anchor_gradient = {gradient[0]},
                              .positive_gradient = {gradient[1]},
                              .negative_gradient = {gradient[2]}};
}

TEST(a_distance_of_0_has_no_gradient)
{
    const float a[] = {1, 2};
    const float n[] = {1.375F, 2.5F};
    loss_triplet_job job = triplet_of(a, a, n);
    REQUIRE_OK(loss_triplet_margin(&job, NULL));
    REQUIRE_VALUE(value, 8, 0.375);
    REQUIRE_NEAR(gradient[0], 8, 0.6, 0.8);
    REQUIRE_NEAR(gradient[1], 0, 0, 0);
    REQUIRE_NEAR(gradient[2], 8, -0.6, -0.8);
    job.swap = 1; /* a tie, which the two distances share */
    REQUIRE_OK(loss_triplet_margin(&job, NULL));
    REQUIRE_NEAR(gradient[0], 8, 0.3, 0.4);
    REQUIRE_NEAR(gradient[1], 8, 0.3, 0.4);
}

TEST(a_gradient_that_fits_survives_any_gradient_scale)
{
    /* The exponents of the rows and of the scale. */
    static const int exponents[][2] = {{-16, 100}, {-16, 110},   {14, -100},   {0, 126},
                                       {100, 126}, {-100, -120}, {-110, -100}, {-134, -20}};
    for (size_t i = 0; i < COUNT(exponents); i++) {
        const float size = ldexpf(1, exponents[i][0]), zeros[] = {0, 0};
        const float a[] = {3 * size, 4 * size}, axis[] = {size, 0};
        const double scale = ldexp(1, exponents[i][1]);
        const loss_options options = {sizeof options, .gradient_scale = scale};
        loss_cosine_job cosine = cosine_of(a);
        cosine.second.data = axis;
        REQUIRE_OK(loss_cosine_embedding(&cosine, &options));
        REQUIRE_NEAR(gradient[0], 8, -0.128 * scale / size, 0.096 * scale / size);
        if (size < FLT_MIN) /* its differences would be flushed */
            continue;
        const loss_triplet_job triplet = triplet_of(zeros, a, axis);
        REQUIRE_OK(loss_triplet_margin(&triplet, &options));
        REQUIRE_NEAR(gradient[0], 8, 0.4 * scale, -0.8 * scale);
    }
}

TEST(a_distance_fits_though_its_root_does_not)
{
    const float zeros[] = {0, 0};
    loss_triplet_job job = triplet_of(zeros, (float[]){0x1p-100F, 0x1p-100F}, zeros);
    job.p = 0x1p-7; /* the root of 2 is 2^128 */
    REQUIRE_OK(loss_triplet_margin(&job, NULL));
    REQUIRE_VALUE(value, 8, 0x1p28);
}

TEST(a_nan_reaches_the_triplet_under_every_norm)
{
    static const double norms[] = {1, 2, 3, INFINITY};
    const float x[] = {1, 2, NAN};
    for (size_t i = 0; i < 3 * COUNT(norms); i++) {
        loss_triplet_job job = triplet_of(x + (i % 3 == 0), x + (i % 3 == 1), x + (i % 3 == 2));
        job.p = norms[i / 3];
        REQUIRE_OK(loss_triplet_margin(&job, NULL));
        ck_assert(isnan(value) && isnan(gradient[0][1]));
    }
}

TEST(a_mean_does_not_depend_on_the_weights_scale)
{
    const float x[] = {1, 3, 0, 0, 1, 2};
    const loss_gaussian_job job = {
        sizeof job,        .outer = 2,          .classes = 1,    .mean = {x, LOSS_FLOAT32},
        .target = {x + 2}, .variance = {x + 4}, .value = &value, .mean_gradient = {gradient[0]}};
    const loss_options options = {
        sizeof options, .sample_weight = {(const double[]){1e-200, 3e-200}, LOSS_FLOAT64}};
    REQUIRE_OK(loss_gaussian_nll(&job, &options));
    REQUIRE_VALUE(value, 8, (1 + 3 * (log(2) + 4.5)) / 8);
    REQUIRE_NEAR(gradient[0], 8, 0.25, 1.125);
}

TEST(errors_name_the_value)
{
    const float x[] = {1, 2, 0, -1};
    loss_gaussian_job gaussian = {sizeof gaussian,           .outer = 2,    .classes = 2,
                                  .mean = {x, LOSS_FLOAT32}, .target = {x}, .value = &value};
    REQUIRE_INVALID(loss_gaussian_nll(&gaussian, NULL), "variance is NULL");
    gaussian.variance.data = x;
    REQUIRE_BAD_DATA(loss_gaussian_nll(&gaussian, NULL), "variance[1, 0] is 0");
    gaussian.variance_floor = 1e-6;
    REQUIRE_BAD_DATA(loss_gaussian_nll(&gaussian, NULL), "variance[1, 1] is -1");
    loss_options bad = {sizeof bad, .sample_weight = {x + 2}};
    REQUIRE_BAD_DATA(loss_gaussian_nll(&gaussian, &bad), "sample_weight[1] is -1");
    bad.sample_weight = (loss_input){x, 0, 1, {2, 1}};
    REQUIRE_BAD_DATA(loss_gaussian_nll(&gaussian, &bad), "sample_weight[1, 1] is -1");
    bad = (loss_options){sizeof bad, .gradient_scale = 1e39};
    REQUIRE_INVALID(loss_gaussian_nll(&gaussian, &bad), "gradient_scale");

    loss_cosine_job cosine = cosine_of(x);
    cosine.target.data = x + 2;
    REQUIRE_BAD_DATA(loss_cosine_embedding(&cosine, NULL), "target[0] is 0");
    const loss_options options = {sizeof options, .sample_weight = {x, 0, 1, {2, 1}}};
    REQUIRE_INVALID(loss_cosine_embedding(&cosine, &options), "one per row");
    cosine.margin = NAN;
    REQUIRE_INVALID(loss_cosine_embedding(&cosine, NULL), "margin is");

    loss_triplet_job triplet = triplet_of(x, x, x);
    triplet.negative_gradient = triplet.anchor_gradient;
    REQUIRE_INVALID(loss_triplet_margin(&triplet, NULL), "overlaps anchor_gradient");
    triplet.p = -1;
    REQUIRE_INVALID(loss_triplet_margin(&triplet, NULL), "p is -1");
}
