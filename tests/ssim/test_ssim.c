#include "core/sizes.h"
#include "harness/trial.h"

/* Depth, height and width less 2, and seeds. They reach one position, several boxes along each
 * axis, and five scales of odd and even sides. */
static const size_t shapes[][4] = {{0, 1, 1, 28},  {0, 9, 9, 28},  {0, 14, 19, 28}, {0, 1, 530, 8},
                                   {0, 75, 2, 12}, {1, 1, 1, 16},  {3, 4, 17, 8},   {9, 9, 10, 4},
                                   {14, 1, 2, 8},  {1, 97, 98, 1}, {0, 31, 34, 8},  {0, 38, 47, 4}};

TEST_EACH(agrees_with_mpfr, COUNT(shapes))
{
    const size_t *shape = shapes[_i];
    if (!quick() || shape[1] * shape[2] < 2000)
        run_trials(ssim_trial, shape);
}

/* ---- Wide windows in several boxes, where MPFR is too slow: the usual formula in double ---- */

/* Sums over the window that starts at each position or, `backward`, over the windows that hold each
 * pixel. Pixels that are no position hold 0. */
static void blur(const loss_ssim_job *job, double *z, size_t count, bool backward)
{
    const size_t side = (size_t)job->window, extents[] = {job->width, job->height, job->depth};
    double weight[LOSS_SSIM_MOST_WINDOW], total = 0;
    for (size_t k = 0; k < side; k++)
        total += weight[k] = exp(-pow(((double)k - (double)(side - 1) / 2) / job->sigma, 2) / 2);
    for (size_t a = 0, stride = 1; a < 3 && extents[a]; stride *= extents[a++])
        for (size_t n = 0; n < count; n++) {
            const size_t i = backward ? count - 1 - n : n, at = i / stride % extents[a];
            const size_t taps = backward                  ? smaller(side, at + 1)
                                : at + side <= extents[a] ? side
                                                          : 0;
            double sum = 0;
            for (size_t k = 0; k < taps; k++)
                sum += weight[k] * z[backward ? i - k * stride : i + k * stride];
            z[i] = sum / total;
        }
}

/* The loss of one plane. The gradient is written, times the number of positions. */
static double usual_loss(const loss_ssim_job *job, size_t count, double positions, double *slope)
{
    const double *u = job->prediction.data, *v = job->target.data;
    double *maps = allocate(4 * count, sizeof *maps), sum = 0;
    double *mu = maps, *mv = mu + count, *squares = mv + count, *product = squares + count;
    for (size_t i = 0; i < count; i++) {
        mu[i] = u[i];
        mv[i] = v[i];
        squares[i] = u[i] * u[i] + v[i] * v[i];
        product[i] = u[i] * v[i];
    }
    for (size_t map = 0; map < 4; map++)
        blur(job, maps + map * count, count, false);
    for (size_t i = 0; i < count; i++) { /* each map becomes the similarity's derivative by it */
        if (mu[i] == 0)
            continue;
        const double m = mu[i], n = mv[i], p = m * m + n * n + 1e-4;
        const double q = squares[i] - m * m - n * n + 9e-4;
        const double l = (2 * m * n + 1e-4) / p, c = (2 * (product[i] - m * n) + 9e-4) / q;
        sum += 1 - l * c;
        mu[i] = 2 * c * (n - l * m) / p + 2 * l * (c * m - n) / q;
        squares[i] = -l * c / q;
        product[i] = 2 * l / q;
    }
    blur(job, mu, count, true);
    blur(job, squares, count, true);
    blur(job, product, count, true);
    for (size_t i = 0; i < count; i++)
        slope[i] = -(mu[i] + 2 * u[i] * squares[i] + v[i] * product[i]);
    return sum / positions;
}

/* Window, depth, height and width. Quick mode takes the cheap ones. */
static const size_t wide[][4] = {
    {13, 0, 70, 14},  {11, 0, 12, 513}, {63, 0, 63, 63},  {7, 36, 8, 9},    {63, 0, 64, 513},
    {63, 0, 317, 65}, {11, 0, 400, 12}, {13, 14, 97, 99}, {11, 56, 12, 17}, {3, 3, 97, 98}};

TEST_EACH(wide_windows_agree_with_the_usual_formula, COUNT(wide))
{
    const size_t *shape = wide[_i], reach = shape[0] - 1;
    const size_t count = larger(shape[1], 1) * shape[2] * shape[3];
    if (quick() && count * shape[0] > 300000)
        return;
    const double positions =
        (double)((shape[1] ? shape[1] - reach : 1) * (shape[2] - reach) * (shape[3] - reach));
    double *u = allocate(4 * count, sizeof *u), *v = u + count, *ours = v + count, loss;
    double *slope = ours + count;
    uint64_t random = count;
    for (size_t i = 0; i < 2 * count; i++)
        u[i] = random_between(&random, 0.1, 1);
    loss_ssim_job job = {sizeof job,
                         (int32_t)shape[0],
                         .samples = 1,
                         .channels = 1,
                         .depth = shape[1],
                         .height = shape[2],
                         .width = shape[3],
                         .prediction = {u, LOSS_FLOAT64},
                         .target = {v},
                         .data_range = 1,
                         .sigma = (double)shape[0] / 3,
                         .value = &loss,
                         .gradient = {ours}};
    const double usual = usual_loss(&job, count, positions, slope);
    REQUIRE_OK(loss_ssim(&job, NULL));
    REQUIRE(fabs(loss - usual) < 1e-12, "the loss is %.17g, not %.17g", loss, usual);
    for (size_t i = 0; i < count; i++)
        REQUIRE(fabs(ours[i] * positions - slope[i]) < 1e-12, "pixel %zu differs", i);
    job.gradient.data = NULL;
    REQUIRE_OK(loss_ssim(&job, NULL));
    REQUIRE(fabs(loss - usual) < 1e-12, "the loss alone is %.17g, not %.17g", loss, usual);
}

/* ---- Calls written by hand ---- */

enum { SIDE = 12, PIXELS = SIDE * SIDE };
static float x[PIXELS], y[PIXELS], gradient[PIXELS];
static double value;
static const loss_ssim_job good = {sizeof good,     .samples = 1,
                                   .channels = 1,   .height = SIDE,
                                   .width = SIDE,   .prediction = {x, LOSS_FLOAT32},
                                   .target = {y},   .data_range = 1,
                                   .value = &value, .gradient = {gradient}};

static double ssim(const loss_ssim_job *job)
{
    REQUIRE_OK(loss_ssim(job, NULL));
    return value;
}

TEST(flat_images_differ_by_their_luminance)
{
    for (size_t i = 0; i < PIXELS; i++) {
        x[i] = 0.75F;
        y[i] = 0.75F + 0x1p-20F;
    }
    REQUIRE_VALUE(ssim(&good), 8, 0x1p-40 / (0.75 * 0.75 + (double)y[0] * y[0] + 1e-4));
}

TEST(equal_images_give_exactly_0_and_a_nan_spreads)
{
    for (size_t i = 0; i < PIXELS; i++)
        x[i] = y[i] = (float)(i * 37 % 101) / 101;
    ck_assert(ssim(&good) == 0);
    for (size_t i = 0; i < PIXELS; i++)
        ck_assert(gradient[i] == 0);
    y[0] = NAN;
    REQUIRE_OK(loss_ssim(&good, NULL));
    for (size_t i = 0; i < PIXELS; i++) /* only the first window has it */
        ck_assert(isnan(value) && !isnan(gradient[i]) == (i % SIDE == 11 || i / SIDE == 11));
}

/* Ten samples leave a short last group, and ten channels make two groups of five. */
TEST_EACH(planes_that_run_abreast_do_not_mix, 2)
{
    enum { PLANES = 10, SPOILED = 3 };
    static float xs[PLANES][PIXELS], ys[PLANES][PIXELS], together[PLANES][PIXELS];
    for (size_t k = 0; k < PLANES; k++)
        for (size_t i = 0; i < PIXELS; i++) {
            xs[k][i] = k == SPOILED ? NAN : (float)((i * 37 + k) % 101) / 101;
            ys[k][i] = (float)(i * (k + 2) % 89) / 89;
        }
    loss_ssim_job job = good;
    *(_i ? &job.channels : &job.samples) = PLANES;
    job.prediction.data = xs;
    job.target.data = ys;
    job.gradient.data = together;
    steer_route(ROUTE_ABREAST, true);
    REQUIRE_OK(loss_ssim(&job, NULL));
    ck_assert(route_ran(ROUTE_ABREAST));
    for (size_t k = 0; k < PLANES; k++) {
        memcpy(x, xs[k], sizeof x);
        memcpy(y, ys[k], sizeof y);
        REQUIRE_OK(loss_ssim(&good, &(loss_options){sizeof(loss_options), .divisor = PLANES}));
        for (size_t i = 0; k != SPOILED && i < PIXELS; i++)
            REQUIRE(together[k][i] == gradient[i], "pixel %zu of plane %zu", i, k);
    }
}

/* The worst case for a shared centre: it alone lies off a flat image, and the constants are tiny.
 */
TEST_EACH(windows_that_share_a_centre_keep_their_digits, 2)
{
    enum { HEIGHT = 14, CENTRE = 6 };
    static float xs[HEIGHT][SIDE], ys[HEIGHT][SIDE];
    for (size_t i = 0; i < (size_t)HEIGHT * SIDE; i++) {
        xs[i / SIDE][i % SIDE] = i / SIDE == CENTRE ? 0.123F : 0.9F;
        ys[i / SIDE][i % SIDE] = i / SIDE == CENTRE ? 0.456F : 0.8F;
    }
    loss_ssim_job job = good;
    job.height = HEIGHT;
    job.sigma = _i ? 0.5 : 1.5;
    job.k2 = 1e-4;
    job.prediction.data = xs;
    job.target.data = ys;
    job.gradient.data = NULL;
    steer_route(ROUTE_USUAL_WINDOW, false);
    const double alone = ssim(&job);
    ck_assert(!route_ran(ROUTE_USUAL_WINDOW));
    steer_route(ROUTE_USUAL_WINDOW, true);
    REQUIRE_VALUE(ssim(&job), 8, alone);
    ck_assert(route_ran(ROUTE_USUAL_WINDOW) == has_vectors());
}

TEST(pixels_too_large_for_their_squares_give_nan_and_never_a_small_loss)
{
    for (int exponent = 15; exponent <= 38; exponent++) {
        for (size_t i = 0; i < PIXELS; i++) {
            y[i] = (float)(i * 37 % 101) / 101;
            x[i] = (float)(pow(10, exponent) * (1 + y[i]) / 2);
        }
        REQUIRE_OK(loss_ssim(&good, NULL));
        REQUIRE(fabs(value - 1) < 1e-5 || (exponent > 15 && isnan(value)), "1e%d gives %g",
                exponent, value);
        ck_assert(!isnan(value) == !isnan(gradient[PIXELS / 2 + SIDE / 2]));
    }
}

TEST(a_long_row_of_equal_terms_keeps_its_digits)
{
    loss_ssim_job job = good;
    job.width = 512;
    job.prediction = (loss_input){x, LOSS_FLOAT32, .strided = 1}; /* every pixel is the first */
    job.target = (loss_input){y, LOSS_FLOAT32, .strided = 1};
    job.gradient.data = NULL;
    y[0] = 0;
    for (int i = 1; i <= 20; i++) {
        x[0] = (float)i / 1000;
        const double square = (double)x[0] * x[0];
        REQUIRE_VALUE(ssim(&job), 8, square / (square + 1e-4));
    }
}

/* The worst case of moments about the centre, which is the only pixel that differs. */
TEST(a_wide_window_keeps_its_bound)
{
    enum { WIDE = 63, AREA = WIDE * WIDE };
    float *dot = allocate(AREA, sizeof *dot);
    loss_ssim_job job = good;
    job.height = job.width = job.window = WIDE;
    job.sigma = 20;
    job.prediction.data = dot;
    job.target = (loss_input){&(float){0}, LOSS_FLOAT32, .strided = 1};
    job.gradient.data = NULL;
    double total = 0;
    for (int k = -WIDE / 2; k <= WIDE / 2; k++)
        total += exp(-pow(k / job.sigma, 2) / 2);
    for (int i = 1; i <= 20; i++) {
        const double z = dot[AREA / 2] = (float)i / 100, mean = z / total / total;
        const double a = mean * mean / (mean * mean + 1e-4);
        const double b = mean * (z - mean) / (mean * (z - mean) + 9e-4);
        REQUIRE_VALUE(ssim(&job), 20 * job.sigma + z / 0.01, a + (1 - a) * b);
    }
}

#if SIZE_MAX == UINT32_MAX
TEST(scales_whose_bytes_wrap_around_are_refused)
{
    loss_ssim_job job = good;
    job.multiscale = 1;
    job.height = job.width = 40300; /* the scales take a little more than 2^33 bytes */
    job.prediction = job.target = (loss_input){&(double){0}, LOSS_FLOAT64, .strided = 1};
    job.gradient.data = NULL;
    require_error(loss_ssim(&job, NULL), LOSS_OUT_OF_MEMORY, "could not allocate");
}
#endif

TEST(an_empty_batch_gives_0)
{
    loss_ssim_job job = good;
    job.samples = 0;
    job.prediction.data = job.target.data = job.gradient.data = NULL;
    value = 1;
    ck_assert(ssim(&job) == 0);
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
