/* A C99 client that passes each public struct to the library and checks results known on paper.
 * It uses nothing newer than version 1.0, since it is also compiled against that header. */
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

int main(void)
{
    common_case();
    general_call();
    softmax_and_shard();
    linear_model();
    printf("C client: libloss %s on %s\n", loss_version(), loss_isa());
    return EXIT_SUCCESS;
}
