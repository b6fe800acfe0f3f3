/* Linear models on the worst data for their sums, their weights and their predictions. */
#include "linear/linear_model.h"

/* After a first term of 2 / epsilon, a plain sum drops every 1. X is by rows, by columns or sparse,
 * and the same sums serve as Hessian products. */
TEST_EACH(sums_over_rows_keep_their_bound, 2 * 3 * 4)
{
    const loss_type type = real_type((size_t)_i);
    const size_t form = (size_t)_i / 2 % 3,
                 *shape = (const size_t[][2]){{1, 1}, {30, 1}, {5, 7}, {30, 40}}[_i / 6];
    const size_t n = quick() ? 300 : 7000, d = shape[0], k = shape[1], size = traits(type)->bytes;
    const double large = 2 / traits(type)->epsilon, minus_one = -1, one = 1;
    char *out = allocate(2 * k * (d + 1), size);
    double *weight = allocate(n, sizeof *weight);
    grid x = grid_new(n, d, type);
    for (size_t i = 0; i < n * d; i++) {
        x.data[i] = 1;
        weight[i / d] = i < d ? large : 1;
    }
    grid_arrange(&x, 1, form == 1 ? TRANSPOSED : CONTIGUOUS, 0);
    loss_linear_job job =
        linear_job_of(LOSS_HALF_SQUARED_ERROR, n, d, k, input_of(&x), allocate(k * d, size));
    job.target = (loss_input){&minus_one, LOSS_FLOAT64, 1};
    job.bias_direction = (loss_input){&one, LOSS_FLOAT64, 1};
    job.weight_gradient.data = out;
    job.weight_product.data = out + k * d * size;
    job.bias_gradient.data = out + 2 * k * d * size;
    job.bias_product.data = out + (2 * k * d + k) * size;
    if (form == 2)
        compress(&x, (compression){CSR, LOSS_INT32}, &job);
    const loss_options options = {sizeof options, .reduction = LOSS_SUM,
                                  .sample_weight = {weight, LOSS_FLOAT64}};
    REQUIRE_OK(loss_linear(&job, &options));
    for (size_t i = 0; i < 2 * k * (d + 1); i++) {
        const double lost = (double)(n - 1) - (load(type, out + i * size) - large);
        REQUIRE(fabs(lost) / 2 <= 64, "sum %zu is off by %g epsilons", i, lost / 2);
    }
}

/* Scaled by a power of 2, the weights of a mean give the same bits. */
TEST_EACH(the_scale_of_weights_changes_no_mean, 3 * 4)
{
    const objective *l = _i % 2 ? SOFTMAX_CE : OBJECTIVE(binary_cross_entropy);
    const int exponent = _i & 2 ? 200 : -200;
    recipe r = {l, LOSS_FLOAT32, 9, 5, _i / 4 == 1 ? 1025 : 3, .seed = 2};
    r.indices = _i / 4 == 2 ? LOSS_INT32 : 0;
    linear_model *m[2];
    for (int scaled = 0; scaled < 2; scaled++) {
        double weight[9];
        for (size_t i = 0; i < COUNT(weight); i++)
            weight[i] = ldexp((double)(i % 4), scaled * exponent);
        m[scaled] = model_new(&r);
        m[scaled]->call->options.sample_weight = (loss_input){weight, LOSS_FLOAT64};
        REQUIRE_OK(model_run(m[scaled]));
    }
    ck_assert_double_eq(*m[1]->job.value, *m[0]->job.value);
    ck_assert_double_eq(*m[1]->job.sum, ldexp(*m[0]->job.sum, exponent));
    ck_assert(grids_have_same_bits(m[0]->part, m[1]->part, PARTS));
}

/* With a temperature, a cap or both, for a narrow and a wide model; and KL with a temperature. */
TEST_EACH(predictions_are_the_probabilities_of_the_loss, 8)
{
    const bool kl = _i % 4 == 0;
    const objective *l = kl ? OBJECTIVE(kl_divergence_with_logits) : SOFTMAX_CE;
    linear_model *m = model_new(&(recipe){l, LOSS_FLOAT64, 3, 6, _i < 4 ? 5 : 1030, .seed = 1});
    m->call->options.temperature = kl || _i & 1 ? 5 : 1;
    m->call->options.softcap = _i & 2 ? 0.25 : 0;
    verify_predictions(m, m->job, &m->call->options);
}
