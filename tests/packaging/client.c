/* A C99 client that passes each public struct to the library and checks results known on paper.
 * It is also compiled against each release's header, and then uses what that release has. */
#include <loss.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)

static const double log_2 = 0.6931471805599453;

static void expect(int holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "not so: %s (last error: %s)\n", condition, loss_last_error());
        exit(EXIT_FAILURE);
    }
}

static int near(double a, double b) { return a - b < 1e-14 && b - a < 1e-14; }

static void common_case(void)
{
    const double probability[] = {0.25, 0.5, 0.25}, target[] = {0, 1, 0};
    double value, gradient[3];
    EXPECT(loss_cce_f64(1, 3, probability, target, &value, gradient, NULL) == LOSS_OK);
    EXPECT(near(value, log_2) && gradient[0] == 0 && near(gradient[1], -2));

    const int64_t label = 7;
    EXPECT(loss_softmax_ce_f64(1, 3, target, &label, &value, NULL, NULL) == LOSS_INVALID_DATA);
    EXPECT(strstr(loss_last_error(), "label") != NULL);
}

static void general_call(void)
{
    const double prediction[] = {1, 5};
    const int32_t target[] = {0, 0};
    double value, hessian[2];
    loss_pool *pool;
    EXPECT(loss_pool_create(2, &pool) == LOSS_OK);

    loss_options options = LOSS_INIT(loss_options);
    options.reduction = LOSS_SUM;
    options.delta = 2;
    options.parallel_for = loss_pool_parallel_for;
    options.parallel_context = pool;
    loss_job job = LOSS_INIT(loss_job);
    job.function = LOSS_HUBER;
    job.outer = 2;
    job.classes = 1;
    job.prediction = (loss_input){.data = prediction, .type = LOSS_FLOAT64};
    job.target = (loss_input){.data = target, .type = LOSS_INT32};
    job.value = &value;
    job.hessian.data = hessian;
    EXPECT(loss_evaluate(&job, &options) == LOSS_OK);
    EXPECT(value == 8.5 && hessian[0] == 1 && hessian[1] == 0);
    loss_pool_destroy(pool);
}

static void softmax_and_shard(void)
{
    const double logit[] = {3, 3};
    double output[2];
    loss_activation_job softmax = LOSS_INIT(loss_activation_job);
    softmax.activation = LOSS_SOFTMAX;
    softmax.outer = 1;
    softmax.classes = 2;
    softmax.logit = (loss_input){.data = logit, .type = LOSS_FLOAT64};
    softmax.output.data = output;
    EXPECT(loss_activate(&softmax, NULL) == LOSS_OK && near(output[1], 0.5));

    const int64_t label = 1;
    double value, statistics[LOSS_SHARD_STATISTICS];
    loss_shard shard = LOSS_INIT(loss_shard);
    shard.vocabulary = 2;
    loss_job job = LOSS_INIT(loss_job);
    job.function = LOSS_CATEGORICAL_CROSS_ENTROPY;
    job.activation = LOSS_SOFTMAX;
    job.outer = 1;
    job.classes = 2;
    job.prediction = softmax.logit;
    job.label.data = &label;
    job.value = &value;
    EXPECT(loss_shard_scan(&job, &shard, statistics, NULL) == LOSS_OK);
    EXPECT(loss_shard_finish(&job, &shard, 1, statistics, NULL) == LOSS_OK && near(value, log_2));
}

static void linear_model(void)
{
    const double x[] = {1, 2}, weight[] = {3, 4}, target = 8;
    double value, gradient[2];
    loss_linear_job job = LOSS_INIT(loss_linear_job);
    job.function = LOSS_HALF_SQUARED_ERROR;
    job.rows = job.outputs = 1;
    job.features = 2;
    job.x = (loss_input){.data = x, .type = LOSS_FLOAT64};
    job.weight.data = weight;
    job.target.data = &target;
    job.value = &value;
    job.weight_gradient.data = gradient;
    EXPECT(loss_linear(&job, NULL) == LOSS_OK);
    EXPECT(value == 4.5 && gradient[0] == 3 && gradient[1] == 6);
}

#if LOSS_VERSION_MINOR >= 1
static loss_input doubles(const double *data)
{
    return (loss_input){.data = data, .type = LOSS_FLOAT64};
}

static loss_status refused_call(void *value)
{
    const double logit[] = {0, 0};
    const int64_t label = 7;
    return loss_softmax_ce_f64(1, 2, logit, &label, value, NULL, NULL);
}

static void team_and_error(void)
{
    double value;
    loss_pool *team;
    EXPECT(loss_team_create(1, &team) == LOSS_OK);
    EXPECT(loss_team_run(team, 0, 1, refused_call, &value) == LOSS_INVALID_DATA);
    const loss_error *error = loss_last_error_parts();
    EXPECT(strcmp(error->argument, "label") == 0 && error->row == 0 && error->class_index == -1);
    loss_pool_destroy(team);
}

static void ctc(void)
{
    const double logit[] = {3, 3};
    const int64_t label = 1;
    double value, gradient[2];
    loss_ctc_job job = LOSS_INIT(loss_ctc_job);
    job.activation = LOSS_SOFTMAX;
    job.frames = job.sequences = job.labels = 1;
    job.classes = 2;
    job.prediction = doubles(logit);
    job.label.data = &label;
    job.value = &value;
    job.gradient.data = gradient;
    EXPECT(loss_ctc(&job, NULL) == LOSS_OK && near(value, log_2) && near(gradient[1], -0.5));
}

static void dice(void)
{
    const double probability[] = {0.5, 0.5}, target[] = {1, 0};
    double value, gradient[2], statistics[LOSS_DICE_STATISTICS];
    loss_dice_job job = LOSS_INIT(loss_dice_job);
    job.activation = LOSS_IDENTITY;
    job.outer = job.classes = 1;
    job.inner = 2;
    job.prediction = doubles(probability);
    job.target = doubles(target);
    job.value = &value;
    EXPECT(loss_dice(&job, NULL) == LOSS_OK && near(value, 0.5));

    job.gradient.data = gradient;
    EXPECT(loss_dice_scan(&job, statistics, NULL) == LOSS_OK);
    EXPECT(loss_dice_finish(&job, statistics, NULL) == LOSS_OK);
    EXPECT(near(gradient[0], -0.75) && near(gradient[1], 0.25));
}

static void several_predictions(void)
{
    const double zeros[] = {0, 0}, ones[] = {1, 1}, first[] = {3, 4}, second[] = {1, 0};
    double value, gradient[2];

    loss_gaussian_job gaussian = LOSS_INIT(loss_gaussian_job);
    gaussian.outer = 1;
    gaussian.classes = 2;
    gaussian.mean = doubles(first);
    gaussian.target = doubles(zeros);
    gaussian.variance = doubles(ones);
    gaussian.value = &value;
    gaussian.variance_gradient.data = gradient;
    EXPECT(loss_gaussian_nll(&gaussian, NULL) == LOSS_OK);
    EXPECT(near(value, 6.25) && near(gradient[0], -2));

    loss_cosine_job cosine = LOSS_INIT(loss_cosine_job);
    cosine.outer = 1;
    cosine.classes = 2;
    cosine.first = doubles(first);
    cosine.second = doubles(second);
    cosine.value = &value;
    cosine.second_gradient.data = gradient;
    EXPECT(loss_cosine_embedding(&cosine, NULL) == LOSS_OK);
    EXPECT(near(value, 0.4) && near(gradient[1], -0.8));

    loss_triplet_job triplet = LOSS_INIT(loss_triplet_job);
    triplet.outer = 1;
    triplet.classes = 2;
    triplet.anchor = doubles(zeros);
    triplet.positive = doubles(first);
    triplet.negative = doubles(second);
    triplet.margin = 0.5;
    triplet.value = &value;
    triplet.negative_gradient.data = gradient;
    EXPECT(loss_triplet_margin(&triplet, NULL) == LOSS_OK);
    EXPECT(near(value, 4.5) && near(gradient[0], -1));
}
#endif

#if LOSS_VERSION_MINOR >= 2
static void moments(void)
{
    const double x[] = {1, 5};
    double mean, variance;
    loss_linear_job job = LOSS_INIT(loss_linear_job);
    job.rows = 2;
    job.features = 1;
    job.x = doubles(x);
    EXPECT(loss_linear_moments(&job, &mean, &variance, NULL) == LOSS_OK);
    EXPECT(near(mean, 3) && near(variance, 4));
}

/* Between flat images of 0 and 1, SSIM is C / (1 + C), with C = (k1 data_range)^2. */
static void ssim(void)
{
    const double black[9] = {0}, white[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    double value;
    loss_ssim_job job = LOSS_INIT(loss_ssim_job);
    job.samples = job.channels = 1;
    job.height = job.width = 3;
    job.window = 3;
    job.prediction = doubles(black);
    job.target = doubles(white);
    job.data_range = 1;
    job.k1 = 0.5;
    job.value = &value;
    EXPECT(loss_ssim(&job, NULL) == LOSS_OK && near(value, 0.8));
}
#endif

int main(void)
{
    common_case();
    general_call();
    softmax_and_shard();
    linear_model();
#if LOSS_VERSION_MINOR >= 1
    team_and_error();
    ctc();
    dice();
    several_predictions();
#endif
#if LOSS_VERSION_MINOR >= 2
    moments();
    ssim();
#endif
    printf("C client: libloss %s on %s\n", loss_version(), loss_isa());
    return EXIT_SUCCESS;
}
