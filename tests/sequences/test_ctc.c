#include "harness/trial.h"

/* Frames, sequences, classes, and seeds. */
static const size_t shapes[][4] = {{0, 2, 3, 12},   {3, 0, 2, 4},    {1, 3, 1, 8},
                                   {2, 3, 2, 40},   {7, 4, 5, 60},   {24, 3, 17, 28},
                                   {50, 2, 3, 28},  {150, 1, 30, 8}, {20, 2, 300, 8},
                                   {5, 1, 4500, 4}, {12, 40, 6, 8}};

TEST_EACH(agrees_with_mpfr, COUNT(shapes)) { run_trials(ctc_trial, shapes[_i]); }

TEST_EACH(agrees_with_and_without_reusing_the_classes_exponentials, 2)
{
    steer_route(ROUTE_REUSED_EXP, _i);
    run_trials(ctc_trial, (size_t[]){40, 2, 4, 24});
    ck_assert(route_ran(ROUTE_REUSED_EXP) == _i);
}

TEST_EACH(stays_finite_through_underflow, 2) { sweep_trials(ctc_trial, 5, 1, 3, real_type(_i)); }

static double value;
static float gradient[9];

/* One sequence of logits. */
static loss_ctc_job ctc_of(size_t frames, size_t classes, const float *z, size_t labels,
                           const int64_t *label)
{
    return (loss_ctc_job){sizeof(loss_ctc_job), LOSS_SOFTMAX,
                          .frames = frames,     .sequences = 1,
                          .classes = classes,   .prediction = {z, LOSS_FLOAT32},
                          .labels = labels,     .label = {label},
                          .value = &value,      .gradient = {gradient}};
}

static double ctc(const loss_ctc_job *job)
{
    REQUIRE_OK(loss_ctc(job, &summed));
    return value;
}

static const int64_t ones[] = {1, 1};

TEST(the_gradient_is_by_the_input_that_was_given)
{
    const double z[] = {log(0.5), log(0.25), log(0.25), log(0.25), log(0.5), log(0.25)};
    loss_ctc_job job = ctc_of(2, 3, NULL, 1, ones);
    job.prediction = (loss_input){z, LOSS_FLOAT64};
    job.gradient.type = LOSS_FLOAT32;
    ck_assert_double_eq_tol(ctc(&job), 0.82667857318446793, 1e-15);
    REQUIRE_NEAR(gradient, 1, -1. / 14, -5. / 28, 0.25, 3. / 28, -5. / 14, 0.25);
    job.activation = LOSS_IDENTITY;
    ck_assert_double_eq_tol(ctc(&job), 0.82667857318446793, 1e-15);
    REQUIRE_NEAR(gradient, 1, -4. / 7, -3. / 7, 0, -1. / 7, -6. / 7, 0);
}

TEST(a_repeated_label_needs_a_blank)
{
    const float z[6] = {0};
    loss_ctc_job job = ctc_of(3, 2, z, 2, ones);
    REQUIRE_VALUE(ctc(&job), 8, 2.0794415416798359);
    REQUIRE_NEAR(gradient, 8, 0.5, -0.5, -0.5, 0.5, 0.5, -0.5);
    job.frames = 2;
    ck_assert(ctc(&job) == INFINITY);
    REQUIRE_NEAR(gradient, 0, 0, 0, 0, 0);
    job.zero_infinity = 1;
    ck_assert(ctc(&job) == 0);
}

/* The label's probability is e^-200 in the 17th frame, after a block in which it is moderate. */
TEST(an_emission_may_underflow_after_others_were_reused)
{
    float z[17][2] = {0};
    for (size_t t = 0; t < 16; t++)
        z[t][0] = -1;
    z[16][1] = -200;
    const int64_t labels[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1}; /* which leave one path */
    loss_ctc_job job = ctc_of(17, 2, z[0], 9, labels);
    job.gradient.data = NULL;
    ck_assert_double_eq_tol(ctc(&job), 208 + 16 * log1p(exp(-1)), 1e-5);
}

TEST(a_blank_alone_is_certain)
{
    const float z[] = {-0.5F, -2};
    loss_ctc_job job = ctc_of(2, 1, z, 0, NULL);
    job.activation = LOSS_IDENTITY;
    REQUIRE_VALUE(ctc(&job), 8, 2.5);
    REQUIRE_NEAR(gradient, 8, -1, -1);
    job.activation = LOSS_SOFTMAX;
    ck_assert(ctc(&job) == 0);
    REQUIRE_NEAR(gradient, 0, 0, 0);
}

TEST(empty_targets_and_padding)
{
    const float z[] = {0, 1, 2, 0, NAN, NAN};
    loss_ctc_job job = ctc_of(2, 2, z, 0, NULL);
    REQUIRE_VALUE(ctc(&job), 8, 1.4401896985611953);
    REQUIRE_NEAR(gradient, 8, -0.73105857863000488, 0.73105857863000488, -0.11920292202211756,
                 0.11920292202211756);
    job = ctc_of(3, 2, z, 1, ones);
    ck_assert(isnan(ctc(&job)) && isnan(gradient[0]) && isnan(gradient[5]));
    job.frame_count.data = &(int64_t){2};
    REQUIRE_VALUE(ctc(&job), 8, 0.27034367900490968);
    REQUIRE_NEAR(gradient, 8, 0.22693135523592907, -0.22693135523592907, 0.037002343496542974,
                 -0.037002343496542974, 0, 0);
}

TEST(a_confident_loss_is_never_negative)
{
    for (int lead = 10; lead < 40; lead++) {
        const float z[] = {-lead, 0, -lead, 0, -lead, 0};
        const double miss = 1 / (1 + exp(lead));
        const double right = -log1p(-miss * (miss * miss + (1 - miss) * (1 - miss)));
        loss_ctc_job job = ctc_of(3, 2, z, 1, ones);
        ck_assert(ctc(&job) >= 0 && fabs(value - right) <= 4 * 3 * 0x1p-23);
        job.activation = LOSS_IDENTITY; /* from 17 on, as a float's log-softmax rounds them */
        ck_assert(ctc(&job) >= 0 || lead < 17);
    }
}

TEST(long_sequences_keep_their_digits)
{
    enum { FRAMES = 20000 };
    float *z = allocate(2 * 3 * FRAMES, sizeof(float));
    loss_ctc_job job = ctc_of(FRAMES, 3, z, 2, (const int64_t[]){1, 2});
    job.gradient.data = z + 3 * FRAMES;
    REQUIRE_VALUE(ctc(&job), 1, 21935.809776989897);
    REQUIRE_NEAR(z + 3 * FRAMES, 8, -0.66646668666466687, 0.33313335333133353, 1. / 3);
}

TEST(errors_name_the_sequence)
{
    const float z[12] = {0};
    int64_t labels[] = {1, 2, 2, 0};
    int64_t counts[] = {2, 2};
    loss_ctc_job job = ctc_of(2, 3, z, 2, labels);
    job.sequences = 2;
    job.gradient.data = NULL;
    REQUIRE_BAD_DATA(loss_ctc(&job, NULL),
                     "label[1, 1] is the blank, 0, but lies within the 2 labels of sequence 1");
    job.concatenated = 1;
    job.labels = 4;
    REQUIRE_INVALID(loss_ctc(&job, NULL), "label_count is missing");
    job.label_count.data = counts;
    labels[3] = 3;
    REQUIRE_BAD_DATA(loss_ctc(&job, NULL),
                     "label[3] is 3, but the 2 labels of sequence 1 must be in [0, 3)");
    counts[1] = 3;
    REQUIRE_BAD_DATA(loss_ctc(&job, NULL),
                     "label_count[1] is 3, but sequence 1 can have from 0 to 2 labels");
    counts[1] = 1;
    REQUIRE_BAD_DATA(loss_ctc(&job, NULL), "sums to 3, but there are 4");
    job.labels = 3;
    REQUIRE_OK(loss_ctc(&job, NULL));
    job.frame_count.data = (const int64_t[]){2, -1};
    REQUIRE_BAD_DATA(loss_ctc(&job, NULL), "frame_count[1] is -1, but sequence 1");
}

TEST(bad_jobs_are_refused)
{
    float z[6] = {0};
    const loss_ctc_job good = ctc_of(3, 2, z, 1, ones);
    loss_ctc_job job;
    REQUIRE_REFUSED(loss_ctc, job.blank = 2, "blank is 2");
    REQUIRE_REFUSED(loss_ctc, job.activation = LOSS_SIGMOID, "activation is 1");
    REQUIRE_REFUSED(loss_ctc, job.classes = 0, "classes is 0");
    REQUIRE_REFUSED(loss_ctc, job.label.data = NULL, "label is NULL");
    REQUIRE_REFUSED(loss_ctc, job.reserved = 1, "reserved");
    REQUIRE_REFUSED(loss_ctc, job.gradient.data = z, "overlaps prediction");
    REQUIRE_REFUSED(loss_ctc, job.prediction.data = NULL, "prediction is NULL");
    job = ctc_of(LOSS_CTC_MOST_CELLS / 32, 2, z, 1, ones);
    job.prediction.strided = 1;
    job.gradient.data = NULL;
    REQUIRE_INVALID(loss_ctc(&job, NULL), "sequence 0 has 4194304 frames");
    REQUIRE_INVALID(loss_ctc(&good, &(loss_options){sizeof(loss_options), .temperature = 2}),
                    "temperature does not apply to ctc");
}
