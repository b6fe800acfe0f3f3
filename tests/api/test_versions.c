/* Callers built against an older or a newer header. */
#include "harness/suite.h"

#include <stdio.h>

TEST(the_version_is_the_headers)
{
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", LOSS_VERSION_MAJOR, LOSS_VERSION_MINOR,
                   LOSS_VERSION_PATCH);
    ck_assert_str_eq(loss_version(), version);
}

/* A copy of a struct that claims `size` bytes and ends at a guard page. Unknown bytes are zero, but
 * the last is `last`. */
static void *resized(const void *original, size_t known, size_t size, unsigned char last)
{
    unsigned char *copy = memset(allocate_guarded(size), 0, size);
    memcpy(copy, original, size < known ? size : known);
    memcpy(copy, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    copy[size - 1] |= last;
    return copy;
}

#define SHORTER(s, type, first_missing) resized(&(s), sizeof(s), offsetof(type, first_missing), 0)
#define LONGER(s, last) resized(&(s), sizeof(s), sizeof(s) + 24, last)

TEST(shorter_and_longer_jobs_and_options)
{
    const float z[] = {3, 3};
    double value = 0;
    float gradient[2] = {0};
    const loss_options options = {sizeof options, .reduction = LOSS_SUM, .delta = 2};
    loss_job job = job_of(OBJECTIVE(huber), 2, 1, (loss_input){z, LOSS_FLOAT32}, (float[2]){0});
    job.value = &value;
    job.gradient.data = gradient;
    REQUIRE_OK(loss_evaluate(SHORTER(job, loss_job, sum), SHORTER(options, loss_options, delta)));
    ck_assert(value == 5 && gradient[0] == 0);
    REQUIRE_OK(loss_evaluate(&job, SHORTER(options, loss_options, reduction)));
    ck_assert(value == 2.5 && gradient[0] == 0.5);
    REQUIRE_OK(loss_evaluate(LONGER(job, 0), LONGER(options, 0)));
    ck_assert(value == 8 && gradient[0] == 2);
    ck_assert_int_eq(loss_evaluate(LONGER(job, 1), &options), LOSS_INVALID_ARGUMENT);
    ck_assert_int_eq(loss_evaluate(&job, LONGER(options, 1)), LOSS_INVALID_ARGUMENT);
    ck_assert_int_eq(loss_mse_f32(2, z, z, &value, NULL, LONGER(options, 1)),
                     LOSS_INVALID_ARGUMENT);
}

TEST(longer_activation_jobs)
{
    float z = 0;
    const loss_activation_job job = {sizeof job,    LOSS_SIGMOID, 1, 1, .logit = {&z, LOSS_FLOAT32},
                                     .output = {&z}};
    ck_assert_int_eq(loss_activate(LONGER(job, 1), NULL), LOSS_INVALID_ARGUMENT);
    REQUIRE_OK(loss_activate(LONGER(job, 0), NULL));
    ck_assert(z == 0.5);
}

/* Dice's alpha and beta are then filled in on the copy. */
TEST(a_shorter_job_takes_the_defaults)
{
    double value = 0;
    const loss_dice_job job = {sizeof job,
                               .outer = 2,
                               .classes = 1,
                               .prediction = {(double[]){0.5, 0.5}, LOSS_FLOAT64},
                               .target = {(double[]){1, 0}},
                               .value = &value};
    REQUIRE_OK(loss_dice(SHORTER(job, loss_dice_job, terms), NULL));
    ck_assert_double_eq_tol(value, 0.5, 1e-15);
}

/* The moments pass a copy of their options on to further calls. */
TEST(longer_linear_jobs_and_options)
{
    double value = 0, mean = 0, variance = 0;
    const loss_options options = LOSS_INIT(loss_options);
    const loss_linear_job job = {sizeof job,
                                 LOSS_SQUARED_ERROR,
                                 .rows = 2,
                                 .features = 1,
                                 .outputs = 1,
                                 .x = {(double[]){1, 5}, LOSS_FLOAT64},
                                 .weight = {&(double){2}},
                                 .target = {(double[]){0, 10}},
                                 .l2 = 1,
                                 .value = &value};
    REQUIRE_OK(loss_linear(LONGER(job, 0), LONGER(options, 0)));
    ck_assert(value == 4);
    REQUIRE_OK(loss_linear_moments(LONGER(job, 0), &mean, &variance, LONGER(options, 0)));
    ck_assert(mean == 3 && variance == 4);
    REQUIRE_INVALID(loss_linear(LONGER(job, 1), NULL), "does not know");
    REQUIRE_INVALID(loss_linear_moments(&job, &mean, NULL, LONGER(options, 1)), "does not know");
}

TEST(longer_shards)
{
    double value = 0;
    double block[LOSS_SHARD_STATISTICS];
    const loss_shard shard = {sizeof shard, .vocabulary = 2};
    loss_job job =
        job_of(SOFTMAX_CE, 1, 2, (loss_input){(double[]){0, 64}, LOSS_FLOAT64}, &(int64_t){0});
    job.value = &value;
    ck_assert_int_eq(loss_shard_scan(&job, LONGER(shard, 1), block, NULL), LOSS_INVALID_ARGUMENT);
    REQUIRE_OK(loss_shard_scan(&job, LONGER(shard, 0), block, NULL));
    REQUIRE_OK(loss_shard_finish(&job, LONGER(shard, 0), 1, block, NULL));
    ck_assert(value == 64);
}
