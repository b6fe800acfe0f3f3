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
    char *x = allocate(n * d, size), *w = allocate(k * d, size),
         *out = allocate(2 * k * (d + 1), size);
    double *weight = allocate(n, sizeof *weight);
    int32_t *column = allocate(n * d, sizeof *column), *start = allocate(n + 1, sizeof *start);
    for (size_t i = 0; i < n * d; i++) {
        store(type, x + i * size, 1);
        column[i] = (int32_t)(i % d);
        start[i / d + 1] = (int32_t)i + 1;
        weight[i / d] = i < d ? large : 1;
    }
    loss_linear_job job = {sizeof job,
                           LOSS_HALF_SQUARED_ERROR,
                           .rows = n,
                           .features = d,
                           .outputs = k,
                           .x = {x, type, form == 1, {form == 1, form == 1 ? (ptrdiff_t)n : 0}},
                           .weight = {w},
                           .target = {&minus_one, LOSS_FLOAT64, 1},
                           .bias_direction = {&one, LOSS_FLOAT64, 1},
                           .weight_gradient = {out},
                           .weight_product = {out + k * d * size},
                           .bias_gradient = {out + 2 * k * d * size},
                           .bias_product = {out + (2 * k * d + k) * size}};
    if (form == 2) {
        job.nonzeros = n * d;
        job.row_start = (loss_input){start, LOSS_INT32};
        job.column = (loss_input){column, LOSS_INT32};
    }
    const loss_options options = {sizeof options, .reduction = LOSS_SUM,
                                  .sample_weight = {weight, LOSS_FLOAT64}};
    REQUIRE_OK(loss_linear(&job, &options));
    for (size_t i = 0; i < 2 * k * (d + 1); i++) {
        const double lost = (double)(n - 1) - (load(type, out + i * size) - large);
        REQUIRE(fabs(lost) / 2 <= 64, "sum %zu is off by %g epsilons", i, lost / 2);
    }
    free(x), free(w), free(out), free(weight), free(column), free(start);
}

/* Scaled by a power of 2, the weights of a mean give the same bits. */
TEST_EACH(the_scale_of_weights_changes_no_mean, 3 * 4)
{
    const objective *l = _i % 2 ? find_loss(LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX)
                                : find_loss(LOSS_BINARY_CROSS_ENTROPY, LOSS_IDENTITY);
    const int exponent = _i & 2 ? 200 : -200;
    const recipe r = {l,        LOSS_FLOAT32,           9,
                      5,        _i / 4 == 1 ? 1025 : 3, .indices = _i / 4 == 2 ? LOSS_INT32 : 0,
                      .seed = 2};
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
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        REQUIRE(!m[0]->part[p].grid.memory ||
                    !memcmp(m[0]->part[p].grid.memory, m[1]->part[p].grid.memory,
                            m[0]->part[p].grid.bytes),
                "part %d", p);
    model_free(m[0]);
    model_free(m[1]);
}

/* With a temperature, a cap or both, for a narrow and a wide model; and KL with a temperature. */
TEST_EACH(predictions_are_the_probabilities_of_the_loss, 8)
{
    const bool kl = _i % 4 == 0;
    const size_t n = 3, k = _i < 4 ? 5 : 1030;
    const objective *l =
        find_loss(kl ? LOSS_KL_DIVERGENCE : LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX);
    linear_model *m = model_new(&(recipe){l, LOSS_FLOAT64, n, 6, k, .seed = 1});
    const double temperature = kl || _i & 1 ? 5 : 1, cap = _i & 2 ? 0.25 : 0;
    double *h = m->job.prediction.data = allocate(n * k, sizeof *h);
    m->call->options.temperature = temperature;
    m->call->options.softcap = cap;
    REQUIRE_OK(model_run(m));
    for (size_t i = 0; i < n; i++) {
        long double e[1030], sum = 0;
        for (size_t j = 0; j < k; j++) {
            const long double z = m->problem.input[PREDICTION].data[i * k + j];
            sum += e[j] = expl((cap > 0 ? cap * tanhl(z / cap) : z) / temperature);
        }
        for (size_t j = 0; j < k; j++)
            REQUIRE(fabsl(h[i * k + j] * sum / e[j] - 1) < 1e-14, "[%zu, %zu] is %g", i, j,
                    h[i * k + j]);
    }
    free(h);
    model_free(m);
}
