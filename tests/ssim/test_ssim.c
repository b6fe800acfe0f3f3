#include "harness/trial.h"

/* Depth, height and width less 2, and seeds. They reach one position, several boxes along each
 * axis, and five scales of odd and even sides. */
static const size_t shapes[][4] = {{0, 1, 1, 28},  {0, 9, 9, 28},  {0, 14, 19, 28}, {0, 1, 530, 8},
                                   {0, 75, 2, 12}, {1, 1, 1, 16},  {3, 4, 17, 8},   {9, 9, 10, 4},
                                   {14, 1, 2, 8},  {1, 97, 98, 1}, {0, 31, 34, 8},  {0, 38, 47, 4}};

TEST_EACH(agrees_with_mpfr, COUNT(shapes)) { run_trials(ssim_trial, shapes[_i]); }

enum { SIDE = 12, PIXELS = SIDE * SIDE };
static float x[PIXELS], y[PIXELS], gradient[PIXELS];
static double value;
static const loss_ssim_job good = {sizeof good,     .samples = 1,
                                   .channels = 1,   .height = SIDE,
                                   .width = SIDE,   .prediction = {x, LOSS_FLOAT32},
                                   .target = {y},   .data_range = 1,
                                   .value = &value, .gradient = {gradient}};

TEST(flat_images_differ_by_their_luminance)
{
    for (size_t i = 0; i < PIXELS; i++) {
        x[i] = 0.75F;
        y[i] = 0.75F + 0x1p-20F;
    }
    REQUIRE_OK(loss_ssim(&good, NULL));
    REQUIRE_VALUE(value, 8, 0x1p-40 / (0.75 * 0.75 + (double)y[0] * y[0] + 1e-4));
}

TEST(equal_images_give_exactly_0_and_a_nan_spreads)
{
    for (size_t i = 0; i < PIXELS; i++)
        x[i] = y[i] = (float)(i * 37 % 101) / 101;
    REQUIRE_OK(loss_ssim(&good, NULL));
    ck_assert(value == 0);
    for (size_t i = 0; i < PIXELS; i++)
        ck_assert(gradient[i] == 0);
    y[0] = NAN;
    REQUIRE_OK(loss_ssim(&good, NULL));
    for (size_t i = 0; i < PIXELS; i++) /* only the first window has it */
        ck_assert(isnan(value) && !isnan(gradient[i]) == (i % SIDE == 11 || i / SIDE == 11));
}

TEST(an_empty_batch_gives_0)
{
    loss_ssim_job job = good;
    job.samples = 0;
    job.prediction.data = job.target.data = job.gradient.data = NULL;
    value = 1;
    REQUIRE_OK(loss_ssim(&job, NULL));
    ck_assert(value == 0);
}

TEST(bad_jobs_are_refused)
{
    loss_ssim_job job;
    REQUIRE_REFUSED(loss_ssim, job.data_range = 0, "data_range is 0");
    REQUIRE_REFUSED(loss_ssim, job.data_range = -1, "data_range is -1");
    REQUIRE_REFUSED(loss_ssim, job.window = 13, "height is 12, which is smaller than the window");
    REQUIRE_REFUSED(loss_ssim, job.window = 4, "must be odd");
    REQUIRE_REFUSED(loss_ssim, job.window = -3, "must be odd");
    REQUIRE_REFUSED(loss_ssim, job.depth = 1, "depth is 1");
    REQUIRE_REFUSED(loss_ssim, job.multiscale = 1, "at least 161");
    REQUIRE_REFUSED(loss_ssim, job.channels = 0, "channels is 0");
    REQUIRE_REFUSED(loss_ssim, job.width = SIZE_MAX, "too large");
    REQUIRE_REFUSED(loss_ssim, job.k2 = 1e-9, "k2 is 1e-09");
    REQUIRE_REFUSED(loss_ssim, job.target.data = NULL, "target is NULL");
    REQUIRE_REFUSED(loss_ssim, job.gradient.data = x, "overlaps prediction");
}
