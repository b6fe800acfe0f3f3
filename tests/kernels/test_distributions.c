/* What random problems do not reach in the entropy, the divergences and the losses of a label. */
#include "harness/suite.h"

#define LN2 0.69314718055994531

/* Summed, in float, with results from mpmath. A label is 0, and has the class weight `weight`. */
/* clang-format off */
static const struct {
    loss_id id;
    size_t classes;
    double z[4], t[4], value, gradient[4], weight, gamma;
} cases[] = {
    {ID_multi_margin, 3, {-2, -2.5, -2.25}, {0}, 1.25 / 3, {-2 / 3.0, 1 / 3.0, 1 / 3.0}},
    {ID_softmax_focal, 3, {20, 0, 0}, {0}, 2.6467354519108955e-13,
     {-3.9701031669556866e-13, 1.9850515834778433e-13, 1.9850515834778433e-13}, .gamma = 0.5},
    {ID_softmax_focal, 3, {1, 0, 0}, {0}, 0.29724562252010413,
     {-0.57098245056175505, 0.28549122528087752, 0.28549122528087752}, .weight = 3},
    {ID_js_divergence_with_logits, 4, {0, 0, -INFINITY, -INFINITY}, {-INFINITY, 0, 0, -INFINITY},
     LN2 / 2, {LN2 / 8, -LN2 / 8, 0, 0}},
    {ID_js_divergence_with_logits, 2, {0x1p-12, 1}, {0, 1}, 1.4649556854654535e-9, {NAN}},
    {ID_js_divergence_with_logits, 3, {0, 0, -87}, {0, 1, -87}, 0.028535256200396764,
     {0.05882686496676014, -0.05882686496676014, 9.6817926817027193e-40}},
    {ID_entropy, 3, {0, 1, -INFINITY}, {0}, 0.58220310888821795,
     {0.19661193324148185, -0.19661193324148185, 0}},
    {ID_entropy, 2, {1000, 1020}, {0}, 4.3284225984118452e-8,
     {4.1223072278836987e-8, -4.1223072278836987e-8}},
};
/* clang-format on */

/* The bounds end at the smallest normal number. Below it x86-64 gives 0, and other CPUs do not. */
static void require_near(double found, double wanted, double epsilons)
{
    const bool both_underflow = wanted != 0 && fmax(fabs(wanted), fabs(found)) < FLT_MIN;
    REQUIRE(both_underflow || fabs(found - wanted) <= epsilons * FLT_EPSILON * fabs(wanted),
            "%.9g is not %.9g", found, wanted);
}

TEST_EACH(faults_of_other_libraries, COUNT(cases))
{
    const objective *l = &losses[cases[_i].id];
    const size_t classes = cases[_i].classes;
    problem p = problem_new(l, LOSS_FLOAT32, 1, classes);
    p.options.reduction = LOSS_SUM;
    p.options.gamma = cases[_i].gamma;
    memcpy(p.input[PREDICTION].data, cases[_i].z, classes * sizeof(double));
    if (HAS_TRAIT(l, between_logits))
        memcpy(problem_add(&p, TARGET, PER_ELEMENT, LOSS_FLOAT32), cases[_i].t,
               classes * sizeof(double));
    if (HAS_TRAIT(l, labels_only))
        problem_add(&p, LABEL, PER_ROW, LOSS_INT64);
    if (cases[_i].weight != 0)
        *problem_add(&p, CLASS_WEIGHT, PER_CLASS, LOSS_FLOAT32) = cases[_i].weight;
    call *c = call_new(&p, &(layout){0});
    REQUIRE_OK(call_run(c));
    require_near(*c->job.value, cases[_i].value, 16);
    for (size_t k = 0; k < classes && !isnan(cases[_i].gradient[0]); k++)
        require_near(call_result(c, GRADIENT, 0, k), cases[_i].gradient[k], 16);
    call_free(c);
    verify(p, 1);
}

/* The teacher's logits are the student's, an offset and noise. Rounded, they keep within `eta`. */
TEST_EACH(close_distributions_keep_their_digits, 3)
{
    const loss_id ids[] = {ID_kl_divergence_with_logits, ID_reverse_kl_divergence_with_logits,
                           ID_js_divergence_with_logits};
    uint64_t state = _i;
    for (size_t i = 0; i < (quick() ? 4 : 32); i++) {
        const loss_type type = real_type(i);
        const double eta = ldexp(1, -2 - (int)random_below(&state, 12));
        const double offset = i & 2 ? 37.3 : 0;
        problem p = problem_random(&losses[ids[_i]], type, 5, i & 4 ? 300 : 3, 0, i);
        for (size_t k = 0; k < p.rows * p.classes; k++)
            p.input[TARGET].data[k] = round_to(type, p.input[PREDICTION].data[k] + offset +
                                                         random_between(&state, -0.4, 0.4) * eta);
        answer exact = reference(&p);
        const double unit = 16 * traits(type)->epsilon;
        for (size_t row = 0; row < p.rows; row++)
            exact.output[TERMS][row].tolerance = unit * (eta * eta + unit);
        require_no_fault(find_fault(&p, &exact, &(layout){0}));
        answer_free(&exact);
        problem_free(&p);
    }
}

/* Adds the entropy's answer to the cross-entropy's, and allows for that addition. */
static void add_answer(const problem *p, array a, const answer *part, answer *to)
{
    const extent e = extent_of(p, a);
    for (size_t i = 0; i < rows_of(p, e) * classes_of(p, e); i++) {
        expected *sum = &to->output[a][i];
        const expected *x = &part->output[a][i];
        sum->tolerance +=
            x->tolerance + 2 * traits(arithmetic(p))->epsilon * (fabs(sum->value) + fabs(x->value));
        sum->value += x->value;
    }
}

TEST_EACH(a_weighted_entropy_adds_to_the_cross_entropy, 12)
{
    const loss_type type = real_type(_i);
    const size_t rows = 9;
    const size_t classes = _i & 2 ? 140 : 5;
    const feature_set targets[] = {IGNORED_ROWS, LABELS | SMOOTHING, 0};
    const objective *l = &losses[ID_softmax_cross_entropy];
    problem p =
        problem_random(l, type, rows, classes,
                       applicable(l, targets[_i / 4] | NEGATIVE_WEIGHTS | TEMPERATURE | MASKS), _i);
    problem part = problem_random(&losses[ID_entropy], type, rows, classes,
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
    REQUIRE_OK(call_run(c));
    require_no_fault(call_judge(c, &exact));
    call_free(c);
    answer_free(&exact);
    answer_free(&entropy);
    problem_free(&p);
    problem_free(&part);
}

/* With a value and a gradient alone, a few short rows do without a sheet. */
TEST_EACH(a_few_rows_with_labels, 2)
{
    const objective *l = &losses[ID_softmax_cross_entropy];
    for (size_t classes = 1; classes <= 66; classes += quick() ? 13 : 1)
        verify(problem_random(l, real_type(_i), 1 + classes % 5, classes,
                              LABELS | MASKS | (classes % 2 ? EXTREME : TEMPERATURE), classes),
               1);
}

/* Too few rows lie side by side to fill a panel. */
TEST_EACH(a_tiny_inner_axis, 4)
{
    const size_t inner = 2 + (size_t)_i;
    verify(problem_random(&losses[ID_softmax_cross_entropy], real_type(_i), 3 * inner,
                          quick() ? 150 : 5000, LABELS, _i),
           inner);
}
