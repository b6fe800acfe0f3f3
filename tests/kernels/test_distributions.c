/* What random problems do not reach in the entropy, the divergences and the losses of a label. */
#include "harness/suite.h"

static const loss_id divergences[] = {ID_kl_divergence_with_logits,
                                      ID_reverse_kl_divergence_with_logits,
                                      ID_js_divergence_with_logits};

/* The teacher's logits are the student's, an offset and noise. Rounded, they keep within `eta`. */
TEST_EACH(close_distributions_keep_their_digits, COUNT(divergences))
{
    uint64_t state = _i;
    for (size_t i = 0; i < (quick() ? 4 : 32); i++) {
        const loss_type type = real_type(i);
        const double eta = ldexp(1, -2 - (int)random_below(&state, 12));
        const double offset = i & 2 ? 37.3 : 0;
        problem p = problem_random(&losses[divergences[_i]], type, 5, i & 4 ? 300 : 3, 0, i);
        for (size_t k = 0; k < p.rows * p.classes; k++)
            p.input[TARGET].data[k] = round_to(type, p.input[PREDICTION].data[k] + offset +
                                                         random_between(&state, -0.4, 0.4) * eta);
        answer exact = reference(&p);
        const double unit = 16 * traits(type)->epsilon;
        for (size_t row = 0; row < p.rows; row++)
            exact.output[TERMS][row].tolerance = unit * (eta * eta + unit);
        verify_against(p, exact, &(layout){0}, 1);
    }
}

/* Both sides are exponentiated in one pass, and KL's gradient by p may replace q's exponentials. */
TEST_EACH(divergences_of_long_rows, 12)
{
    const layout layouts[] = {
        {0},
        {.outputs = BIT(VALUE) | BIT(GRADIENT)},
        {.outputs = BIT(VALUE) | BIT(TARGET_GRADIENT) | BIT(ENTROPIES)},
        {.outputs = BIT(TARGET_GRADIENT) | BIT(HESSIAN)},
        {.outputs = BIT(GRADIENT), .overwritten = BIT(PREDICTION)},
    };
    const feature_set features = _i < 6 ? TEMPERATURE : MASKS | EXTREME | ROW_WEIGHTS;
    const objective *l = &losses[divergences[_i % 3]];
    verify_in(problem_random(l, real_type(_i), 3, _i < 6 ? 2064 : 2071, features, _i), layouts,
              COUNT(layouts));
}

/* Adds the entropy's answer to the cross-entropy's, and allows for that addition. */
static void add_answer(const problem *p, array a, const answer *part, answer *to)
{
    for (size_t i = 0; i < to->count[a]; i++) {
        expected *sum = &to->output[a][i];
        const expected *x = &part->output[a][i];
        sum->tolerance +=
            x->tolerance + 2 * limits_of(p)->epsilon * (fabs(sum->value) + fabs(x->value));
        sum->value += x->value;
    }
}

TEST_EACH(a_weighted_entropy_adds_to_the_cross_entropy, 12)
{
    const loss_type type = real_type(_i);
    const size_t rows = 9;
    const size_t classes = _i & 2 ? 140 : 5;
    const feature_set targets[] = {IGNORED_ROWS, LABELS | SMOOTHING, 0};
    problem p = problem_random(SOFTMAX_CE, type, rows, classes,
                               targets[_i / 4] | NEGATIVE_WEIGHTS | TEMPERATURE | MASKS, _i);
    problem part = problem_random(OBJECTIVE(entropy), type, rows, classes,
                                  ROW_WEIGHTS | NEGATIVE_WEIGHTS | SUMMED, _i + 100);
    part.options.temperature = p.options.temperature;
    memcpy(part.input[PREDICTION].data, p.input[PREDICTION].data, rows * classes * sizeof(double));
    double weights[9];
    for (size_t row = 0; row < rows; row++) {
        weights[row] = part.input[SAMPLE_WEIGHT].data[row];
        if (p.features & IGNORED_ROWS && p.input[LABEL].data[row] == (double)p.options.ignore_label)
            part.input[SAMPLE_WEIGHT].data[row] = 0;
    }
    answer exact = reference(&p);
    answer entropy = reference(&part);
    add_answer(&p, TERMS, &entropy, &exact);
    add_answer(&p, GRADIENT, &entropy, &exact);
    call *c = call_new(&p, &(layout){.outputs = BIT(TERMS) | BIT(GRADIENT) | BIT(ENTROPIES),
                                     .overwritten = _i % 3 ? 0 : BIT(PREDICTION)});
    c->options.entropy_weight = (loss_input){.data = weights, .type = LOSS_FLOAT64};
    require_right(c, &exact);
}

/* With a value and a gradient alone, a few short rows do without a sheet. */
TEST_EACH(a_few_rows_with_labels, 2)
{
    for (size_t classes = 1; classes <= 66; classes += quick() ? 13 : 1)
        verify(problem_random(SOFTMAX_CE, real_type(_i), 1 + classes % 5, classes,
                              LABELS | MASKS | (classes % 2 ? EXTREME : TEMPERATURE), classes),
               1);
}

/* Too few rows lie side by side to fill a panel. */
TEST_EACH(a_tiny_inner_axis, 4)
{
    const size_t inner = 2 + (size_t)_i;
    verify(problem_random(SOFTMAX_CE, real_type(_i), 3 * inner, quick() ? 150 : 5000, LABELS, _i),
           inner);
}
