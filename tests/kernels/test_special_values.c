/* NaN, infinities, saturation, kinks, and data that a weight of 0 hides. */
#include "harness/suite.h"

static size_t width(size_t i) { return i & 2 ? 67 : 4; }

static problem draw(size_t l, size_t i, feature_set features)
{
    const size_t rows = quick() || i & 2 ? 3 : 19;
    return problem_random(&losses[l], real_type(i), rows, width(i), features, i);
}

TEST_EACH(nan_spreads_to_its_own_term, LOSS_COUNT)
{
    for (size_t i = 0; i < 16; i++) {
        if (skipped(i + _i, 13))
            continue;
        problem p = draw(_i, i, i & 8 ? LABELS : 0);
        const array a = i & 4 && p.input[TARGET].data ? TARGET : PREDICTION;
        p.input[a].data[p.classes + i % 3] = NAN;
        verify(p, i % 3 ? 1 : p.rows);
    }
}

TEST_EACH(weights_of_zero_hide_anything, LOSSES)
{
    const double junk[] = {NAN, INFINITY, -INFINITY, -7, 1e30};
    const feature_set hiders[] = {ROW_WEIGHTS, ROW_WEIGHTS | LABELS, IGNORED_ROWS, ELEMENT_WEIGHTS};
    for (size_t i = 0; i < 32; i++) {
        if (skipped(i + _i, 29))
            continue;
        problem p = draw(_i, i,
                         hiders[i / 4 % 4] |
                             (i & 16 ? SMOOTHING | CLASS_WEIGHTS | DIRECTED | TAKES(z_loss) : 0));
        const grid *weight = &p.input[SAMPLE_WEIGHT];
        double *label = p.input[LABEL].data;
        if (weight->data)
            memset(weight->data, 0, weight->columns * sizeof(double));
        else if (label)
            label[0] = (double)p.options.ignore_label;
        else
            problem_add(&p, SAMPLE_WEIGHT, PER_ROW, real_type(i));
        if (weight->data && label)
            label[0] = -5;
        for (size_t k = 0; k < p.classes; k++)
            for (array a = PREDICTION; a <= DIRECTION; a++)
                if (a != LABEL && p.input[a].data)
                    p.input[a].data[k] = round_to(real_type(i), junk[(k + i + a) % COUNT(junk)]);
        verify(p, i % 3 ? 1 : p.rows);
    }
}

/* Each pair of a prediction and a target, alone, so that one infinite term hides no other. */
static void verify_pairs(size_t l, const double *z, size_t zs, const double *t, size_t ts)
{
    for (size_t i = 0; i < 2 * zs * ts; i++) {
        if (skipped(i + l, 7))
            continue;
        problem p = problem_new(&losses[l], real_type(i), 1, 1);
        p.input[PREDICTION].data[0] = round_to(real_type(i), z[i / 2 % zs]);
        if (losses[l].function)
            *problem_add(&p, TARGET, PER_ELEMENT, real_type(i)) = t[i / 2 / zs];
        verify(p, 1);
    }
}

TEST_EACH(limits_and_kinks, LOSS_COUNT)
{
    const double scores[] = {-INFINITY, -1e30, -800, -200, -95, -87, -1,  -0.0, 0,       1e-30,
                             0.25,      1,     2,    87,   95,  200, 800, 1e30, INFINITY};
    const double probabilities[] = {0, 1e-320, 1e-300, 1e-42, 1e-30, 0.25, 1 - 0x1p-24, 1};
    const double targets[] = {0.25, 1, 0};
    const objective *l = &losses[_i];
    const size_t ts = needs_positive_targets(l) ? 2 : 3;
    if (takes_probabilities(l))
        verify_pairs(_i, probabilities, COUNT(probabilities), targets, ts);
    else if (l->activation < LOSS_SOFTMAX && !HAS_TRAIT(l, labels_only))
        verify_pairs(_i, scores, COUNT(scores), targets, ts);
}

TEST_EACH(subnormal_residuals_have_a_sign, 2)
{
    const double scores[] = {0x1p-141, -0x1p-141, 0x1p-1070, -0x1p-1070};
    verify_pairs(_i ? ID_l1 : ID_quantile, scores, COUNT(scores), &(double){0}, 1);
}

/* Rows with the first class labelled, repeated to both widths with masked classes. */
static const double rows[][3] = {
    {0, -INFINITY, -INFINITY},
    {-INFINITY, 0, 1},
    {-INFINITY, -INFINITY, -INFINITY},
    {INFINITY, 0, 1},
    {0, INFINITY, 1},
    {INFINITY, INFINITY, 0},
    {200, 0, 1},
    {0, 200, 1},
    {0, 95, -95},
    {-800, 0, -720},
    {1e30, 1e30, -1e30},
    {3e38, -3e38, 0},
    {1, 1, 1},
    {-1e30, -1e30, -INFINITY},
    {16777216, 16777214, 16777215},
    {0, -0x1p-149, -1},
};

TEST_EACH(infinite_and_distant_logits, LOSS_COUNT)
{
    const objective *l = &losses[_i];
    const feature_set features[] = {LABELS, HARD_TARGETS, LABELS | SMOOTHING | TAKES(z_loss),
                                    LABELS | SOFTCAP | TEMPERATURE};
    for (size_t i = 0; i < 16 * COUNT(rows) && l->activation >= LOSS_SOFTMAX; i++) {
        if (skipped(i + _i, 23) || (i & 8 && l != SOFTMAX_CE))
            continue;
        problem p = problem_random(l, real_type(i), 1, width(i), features[i / 4 % 4], i);
        for (size_t k = 0; k < p.classes; k++) {
            p.input[PREDICTION].data[k] =
                k < 3 ? round_to(real_type(i), rows[i / 16][k]) : -INFINITY;
            if (p.input[TARGET].data)
                p.input[TARGET].data[k] =
                    HAS_TRAIT(l, between_logits) && k >= 3 ? -INFINITY : k == 0;
        }
        if (p.input[LABEL].data)
            p.input[LABEL].data[0] = 0;
        verify(p, 1);
    }
}

TEST_EACH(nothing_to_average, LOSSES)
{
    for (size_t i = 0; i < (quick() ? 1 : 4); i++) {
        problem p = draw(_i, i, 0);
        problem_add(&p, SAMPLE_WEIGHT, PER_ROW, real_type(i));
        verify(p, 1);
        p = draw(_i, i, IGNORED_ROWS);
        for (size_t row = 0; row < p.rows && p.input[LABEL].data; row++)
            p.input[LABEL].data[row] = (double)p.options.ignore_label;
        verify(p, 1);
    }
    double totals[3] = {1, 1, 1};
    loss_job empty = job_of(&losses[_i], 0, 3, (loss_input){NULL, LOSS_FLOAT32}, NULL);
    empty.value = &totals[0];
    empty.sum = &totals[1];
    empty.total_weight = &totals[2];
    REQUIRE_OK(loss_evaluate(&empty, NULL));
    ck_assert(totals[0] == 0 && totals[1] == 0 && totals[2] == 0);
}

/* Loss scalers watch for infinities, so only the loss's own derivative saturates. */
TEST(a_gradient_scale_overflows)
{
    const float probability = 0;
    const float target = 1;
    float gradient = 0;
    loss_options options = {sizeof options, .reduction = LOSS_SUM,
                            .sample_weight = {&(float){1000}}};
    REQUIRE_OK(loss_bce_f32(1, &probability, &target, NULL, &gradient, &options));
    ck_assert(gradient == -traits(LOSS_FLOAT32)->largest);
    options.gradient_scale = 65536;
    REQUIRE_OK(loss_bce_f32(1, &probability, &target, NULL, &gradient, &options));
    ck_assert(gradient == -INFINITY);
}

/* A loss scaler's scale may itself have overflowed. Rows of weight 0 stay out of it. */
TEST_EACH(a_gradient_scale_that_is_not_finite_spreads, LOSSES)
{
    for (size_t i = 0; i < 16; i++) {
        if (skipped(i + _i, 7))
            continue;
        problem p = draw(_i, i, ROW_WEIGHTS | (i & 4 ? LABELS : 0));
        p.input[SAMPLE_WEIGHT].data[0] = 0;
        p.input[SAMPLE_WEIGHT].data[1] = 1;
        answer exact = reference(&p);
        p.options.gradient_scale = i & 8 ? NAN : INFINITY;
        call *c = run(&p, (layout){.outputs = FIRST_ORDER});
        ck_assert_double_le(error_share(*c->job.value, *exact.output[VALUE], LOSS_FLOAT64), 1);
        for (size_t k = 0; k < p.classes; k++) {
            const bool has_slope = exact.output[GRADIENT][p.classes + k].value != 0;
            REQUIRE(grid_get(&c->buffer[GRADIENT], k) == 0,
                    "%s, case %zu: a row of weight 0 has a gradient", p.loss->name, i);
            REQUIRE(!has_slope || !isfinite(grid_get(&c->buffer[GRADIENT], p.classes + k)),
                    "%s, case %zu: a gradient is finite", p.loss->name, i);
        }
        problem_release(&p);
    }
}

/* Unlike a weight of 0, a scale of 0 need not hide a derivative that is not finite. */
TEST_EACH(a_gradient_scale_of_zero_only_multiplies, 4)
{
    problem p = draw(ID_mse, _i, 0);
    p.input[PREDICTION].data[1] = INFINITY;
    p.options.flags |= LOSS_HAS_GRADIENT_SCALE;
    verify(p, 1);
}

/* These losses add a logarithm to a part that may be 0, and weigh the two separately. */
TEST_EACH(an_infinite_weight_gives_an_infinite_term, 4)
{
    const loss_id in_two_parts[] = {ID_binary_cross_entropy_with_logits, ID_binary_cross_entropy,
                                    ID_log_cosh, ID_sigmoid_categorical_cross_entropy};
    for (size_t i = 0; i < 2 * COUNT(in_two_parts); i++) {
        problem p =
            draw(in_two_parts[i / 2], _i, SUMMED | ROW_WEIGHTS | (i % 2 ? TAKES(pos_weight) : 0));
        p.input[SAMPLE_WEIGHT].data[0] = INFINITY;
        for (size_t k = 0; k < p.classes; k++) {
            p.input[PREDICTION].data[k] = 0.5;
            p.input[TARGET].data[k] = k % 2 ? 1 : 0.875;
        }
        verify(p, 1);
    }
}

/* The logarithm of a subnormal number is finite, though kernels flush their results. */
TEST(logarithms_of_subnormal_inputs)
{
    const loss_input log_half = {(float[]){-0.69314718F, -0.69314718F}, LOSS_FLOAT32};
    const loss_job job = job_of(OBJECTIVE(kl_divergence), 1, 2, log_half, (float[]){1, 8.194e-40F});
    double value = value_of(job, NULL);
    ck_assert_double_eq_tol(value, log(2), 1e-7);
    const loss_options floored = {sizeof floored, .log_floor = -100};
    REQUIRE_OK(loss_bce_f32(1, &(float){1e-40F}, &(float){1}, &value, NULL, &floored));
    ck_assert_double_eq_tol(value, 92.10341, 1e-4);
}

/* Nearly equal distributions leave only rounding errors. */
TEST_EACH(divergences_are_never_negative, LOSSES)
{
    const objective *l = &losses[_i];
    for (size_t i = 0; i < (quick() ? 4 : 16) && HAS_TRAIT(l, between_logits); i++) {
        problem p = problem_random(l, real_type(i), quick() ? 9 : 120, i & 2 ? 67 : 2,
                                   i & 4 ? TEMPERATURE : 0, i);
        double *z = p.input[PREDICTION].data;
        double *t = p.input[TARGET].data;
        for (size_t k = 0; k < p.rows * p.classes; k++) {
            t[k] = k < p.classes ? 0 : t[k];
            z[k] = round_to(real_type(i),
                            k ? t[k] + ldexp(z[k], -12 - (int)(k / p.classes % 30)) : 3e-5);
        }
        call *c = run(&p, (layout){i & 8 ? p.rows : 1});
        for (size_t row = 0; row < p.rows; row++)
            ck_assert_double_ge(grid_get(&c->buffer[TERMS], row), 0);
        verify(p, 1);
    }
}

/* The Hessian of a capped logit needs the gradient, whether or not the caller wants that. */
TEST_EACH(a_hessian_by_itself, LOSSES)
{
    for (size_t i = 0; i < (quick() ? 2 : 8); i++)
        verify_in(
            problem_random(&losses[_i], real_type(i / 4), 3, width(i),
                           SOFTCAP | (i & 1 ? LABELS : 0), i),
            LIST(layout, {.outputs = BIT(HESSIAN)}, {3, .outputs = BIT(HESSIAN) | BIT(TERMS)}));
}

/* Softmax magnifies the capped logits' errors. In this problem, c times tanh is not exact enough.
 */
TEST(capped_logits_are_rounded_about_once)
{
    verify(problem_random(SOFTMAX_CE, LOSS_FLOAT32, 17, 8,
                          SOFTCAP | TEMPERATURE | TAKES(z_loss) | EXTREME, 6351),
           1);
}

/* pos_weight / h overflows here, but its mean does not. */
TEST(only_the_weighted_gradient_saturates)
{
    float gradient = 0;
    const loss_options options = {sizeof options, .divisor = 256, .pos_weight = 128};
    REQUIRE_OK(loss_bce_f32(1, &(float){0}, &(float){1}, NULL, &gradient, &options));
    ck_assert(gradient == -0x1p125F);
}

/* A sum of logarithms may be taken as the logarithm of a product, which must neither underflow
 * nor round a confident prediction away. */
TEST_EACH(long_runs_of_one_value, 2)
{
    const struct {
        loss_activation activation;
        double z, t;
    } runs[] = {
        {LOSS_IDENTITY, 1e-30, 1},       {LOSS_IDENTITY, 1e-30, 0},
        {LOSS_IDENTITY, 0, 1},           {LOSS_IDENTITY, 0.51, 1},
        {LOSS_IDENTITY, 1 - 0x1p-24, 1}, {LOSS_IDENTITY, 1e-3, 0},
        {LOSS_IDENTITY, 0.02, 0},        {LOSS_SIGMOID, 0, 1},
        {LOSS_SIGMOID, 0.1, 1},          {LOSS_SIGMOID, 3, 1},
        {LOSS_SIGMOID, 17, 1},           {LOSS_SIGMOID, -60, 0},
    };
    for (size_t i = 0; i < COUNT(runs); i++) {
        if (skipped(i + _i, 6))
            continue;
        problem p = problem_new(loss_find(LOSS_BINARY_CROSS_ENTROPY, runs[i].activation),
                                real_type(_i), quick() ? 1100 : 20000, 1);
        double *target = problem_add(&p, TARGET, PER_ELEMENT, real_type(_i));
        for (size_t row = 0; row < p.rows; row++) {
            p.input[PREDICTION].data[row] = round_to(real_type(_i), runs[i].z);
            target[row] = runs[i].t;
        }
        verify(p, 1);
    }
}
