/* A mean does not depend on its weights' scale, and bytes as targets, weights and labels. */
#include "harness/suite.h"

static const int exponents[] = {-1060, -700, -300, -166, -140, -126, -60, 60, 120, 133, 300, 1015};

/* Returns false if the type cannot hold the results exactly. */
static bool scale_input(problem *p, array a, loss_type type, int exponent)
{
    grid *v = &p->input[a];
    bool is_exact = true;
    v->type = type;
    for (size_t i = 0; i < v->count; i++) {
        const double given = v->data[i];
        v->data[i] = round_to(type, ldexp(given, exponent));
        is_exact &= ldexp(v->data[i], -exponent) == given;
    }
    return is_exact;
}

/* A result that its type holds only as a subnormal number may be 0. */
static void scale_output(answer *exact, array a, loss_type type, int exponent)
{
    for (size_t i = 0; i < exact->count[a]; i++) {
        expected *x = &exact->output[a][i];
        *x = (expected){ldexp(x->value, exponent), ldexp(x->rest, exponent),
                        ldexp(x->tolerance, exponent) + traits(type)->smallest};
    }
}

/* The weights get few bits, so that they stay exact among the subnormal numbers. The first is not
 * 0. */
static void coarsen(problem *p, array a)
{
    const grid *v = &p->input[a];
    for (size_t i = 0; i < v->count; i++)
        v->data[i] = ceil(8 * v->data[i] + (i == 0)) / 8;
}

static void verify_scaled(problem p, array weights, loss_type stored, int exponent)
{
    coarsen(&p, weights);
    answer exact = reference(&p);
    const loss_type type = p.input[PREDICTION].type;
    scale_output(&exact, TERMS, type, exponent);
    scale_output(&exact, SUM, LOSS_FLOAT64, exponent);
    /* Class weights stay out of the total of the rows' weights. */
    const bool counted =
        weights == SAMPLE_WEIGHT || has_row_terms(p.loss) || !(p.features & BATCH_MEAN);
    scale_output(&exact, TOTAL_WEIGHT, LOSS_FLOAT64, counted ? exponent : 0);
    p.options.divisor = ldexp(p.options.divisor, exponent);
    if (weights == CLASS_WEIGHT) /* which do not weigh it */
        p.options.z_loss = ldexp(p.options.z_loss, exponent);

    const bool in_bounds = (!(p.features & DIVISOR) || isnormal(p.options.divisor)) &&
                           p.options.z_loss <= option_catalogue[OPTION_z_loss].high &&
                           (!(p.features & TAKES(z_loss)) || isnormal(p.options.z_loss));
    const bool is_exact = scale_input(&p, weights, stored, exponent);
    const layout layouts[] = {{0}, {.outputs = FIRST_ORDER}, {p.rows}};
    verify_against(p, exact, layouts, is_exact && in_bounds ? COUNT(layouts) : 0);
}

TEST_EACH(a_mean_ignores_the_scale_of_its_weights, LOSSES)
{
    const objective *l = &losses[_i];
    const feature_set variants[] = {
        0,         LABELS,  ELEMENT_WEIGHTS,       IGNORED_ROWS | ROW_WEIGHTS | CLASS_WEIGHTS,
        SMOOTHING, DIVISOR, LABELS | TAKES(z_loss)};
    for (size_t i = 0; i < 8 * COUNT(exponents) * COUNT(variants); i++) {
        const array weights = i & 4 ? CLASS_WEIGHT : SAMPLE_WEIGHT;
        const feature_set features =
            variants[i / 8 % COUNT(variants)] | (i & 4 ? CLASS_WEIGHTS : ROW_WEIGHTS);
        if (skipped(i + _i, 61) || (i & 4 && !(features_of(l) & CLASS_WEIGHTS)))
            continue;
        verify_scaled(problem_random(l, real_type(i), i % 3 ? 3 : 1, i % 3 ? 3 : 35, features, i),
                      weights, real_type(i / 2), exponents[i / 8 / COUNT(variants)]);
    }
}

TEST(weighted_squares_by_hand)
{
    const double scales[] = {1, 1e-38, 1e-50, 1e38, 1e40, 1e-300, 1e300};
    for (const double *s = scales; s < scales + COUNT(scales); s++) {
        const double weight[] = {*s, 2 * *s, 3 * *s};
        const loss_options options = {sizeof options, .sample_weight = {weight, LOSS_FLOAT64}};
        double value = 0;
        float gradient[3];
        REQUIRE_OK(loss_mse_f32(3, (float[]){1, 2, 3}, (float[3]){0}, &value, gradient, &options));
        ck_assert_double_eq_tol(value, 6, 2e-6);
        for (int i = 1; i <= 3; i++)
            ck_assert_double_eq_tol(gradient[i - 1], i * i / 3.0, 1e-6);
    }
}

/* Pillow's masks hold 255. */
TEST(any_byte_but_zero_is_true)
{
    const uint8_t mask[] = {0, 255, 255, 0};
    const loss_input z = {(double[]){0.1, 0.9, 0.8, 0.2}, LOSS_FLOAT64};
    loss_job job = job_of(OBJECTIVE(mse), 2, 2, z, mask);
    job.target.type = LOSS_BOOL;
    ck_assert_double_eq_tol(value_of(job, NULL), 0.025, 1e-15);

    job.target = (loss_input){0};
    job.label = (loss_input){mask + 2, LOSS_BOOL};
    ck_assert_double_eq_tol(value_of(job, NULL), 0.025, 1e-15);
    job.value = &(double){0};
    job.label.type = LOSS_UINT8;
    ck_assert_int_eq(loss_evaluate(&job, NULL), LOSS_INVALID_DATA);
}

TEST_EACH(bytes_as_labels_targets_and_weights, LOSSES)
{
    const objective *l = &losses[_i];
    const feature_set data[] = {LABELS, HARD_TARGETS, LABELS | CLASS_WEIGHTS | ROW_WEIGHTS,
                                HARD_TARGETS | ELEMENT_WEIGHTS};
    for (size_t i = 0; i < 4 * COUNT(data); i++) {
        const loss_type byte = i & 2 ? LOSS_BOOL : LOSS_UINT8;
        if (skipped(i + _i, 7) || !(features_of(l) & LABELS))
            continue;
        problem p = problem_random(l, real_type(i), 70, 2, data[i / 4], i);
        for (array a = TARGET; a < INPUTS; a++)
            if (p.input[a].data)
                scale_input(&p, a, byte, 0);
        verify(p, i % 3 ? 1 : p.rows);
    }
}
