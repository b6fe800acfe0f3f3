/* Every loss and activation against the reference, with every option. */
#include "harness/suite.h"

TEST_EACH(defaults, LOSS_COUNT)
{
    const feature_set data[] = {0, LABELS, HARD_TARGETS | DIRECTED};
    for (size_t i = 0; i < 2 * COUNT(data); i++) {
        verify(problem_random(&losses[_i], real_type(i), quick() ? 3 : 37, 7, data[i / 2], i), 1);
        if (!skipped(i + _i, 5))
            verify(problem_random(&losses[_i], real_type(i), quick() ? 1 : 3, 70, data[i / 2], i),
                   1);
    }
}

TEST_EACH(extreme_values, LOSS_COUNT)
{
    const feature_set data[] = {0, LABELS, HARD_TARGETS};
    for (size_t i = 0; i < (quick() ? 2 : 30); i++)
        verify(problem_random(&losses[_i], real_type(i), quick() ? 8 : 64, 2 + i % 5,
                              EXTREME | data[i % 3], i),
               1);
}

/* Eight seeds reach most of the values from which an option is drawn. */
TEST_EACH(each_option_alone, LOSS_COUNT)
{
    for (feature_set feature = 1; feature; feature *= 2) {
        for (size_t i = 0; i < 8 && features_of(&losses[_i]) & feature; i++) {
            const size_t index = i + __builtin_ctzll(feature) + _i;
            const feature_set features = feature | (i & 2 ? LABELS : 0);
            if (!skipped(index, 24))
                verify(problem_random(&losses[_i], real_type(i), i & 4 ? 2 : 9,
                                      i & 4 && !quick() ? 67 : 4, features, index),
                       1);
        }
    }
}

TEST_EACH(random_options_and_layouts, LOSS_COUNT)
{
    uint64_t state = _i;
    for (uint64_t seed = 0; seed < (quick() ? 3 : 100); seed++) {
        const feature_set features =
            random_bits(&state) & (seed % 2 ? random_bits(&state) : UINT64_MAX);
        const loss_type type = seed % 8 < 6 ? real_type(seed / 2) : LOSS_BFLOAT16 + seed % 2;
        const bool wide = seed % 5 == 4;
        const size_t rows = 1 + random_below(&state, wide || quick() ? 4 : 24);
        const size_t classes = 1 + random_below(&state, wide ? 140 : 8);
        const problem p = problem_random(&losses[_i], type, rows, classes, features, seed);
        layout layouts[4] = {{0}};
        for (size_t i = 1; i < COUNT(layouts); i++)
            layouts[i] = layout_random(&p, &state);
        verify_in(p, layouts, COUNT(layouts));
    }
}

TEST_EACH(derivatives_accumulate, LOSSES)
{
    uint64_t state = _i;
    for (uint64_t seed = 0; seed < (quick() ? 2 : 20); seed++) {
        const bool wide = seed % 5 == 1;
        const feature_set features = seed < 4 ? 0 : random_bits(&state) & random_bits(&state);
        const loss_type type = seed % 8 < 6 ? real_type(seed) : LOSS_BFLOAT16 + seed % 2;
        const problem p =
            problem_random(&losses[_i], type, wide ? 2 : 18, wide ? 70 : 3, features, seed);
        layout layouts[4] = {
            {0}, {.outputs = BIT(GRADIENT)}, layout_random(&p, &state), layout_random(&p, &state)};
        for (size_t i = 0; i < COUNT(layouts); i++) {
            layouts[i].accumulates = true;
            layouts[i].overwritten = 0;
        }
        verify_in(p, layouts, COUNT(layouts));
    }
}

/* One input at a time, and then all at once. */
TEST_EACH(subnormals_in_every_input, LOSS_COUNT)
{
    const feature_set arrays = DIRECTED | CLASS_WEIGHTS | POS_WEIGHT_ARRAY | LEVEL_ARRAY;
    uint64_t state = _i;
    for (size_t i = 0; i < (quick() ? 2 : 24) * (INPUTS + 1); i++) {
        const array a = i % (INPUTS + 1);
        const size_t round = i / (INPUTS + 1);
        const feature_set others = round < 4 ? 0 : random_bits(&state) & random_bits(&state);
        const feature_set weights = round & 2 ? ELEMENT_WEIGHTS | ROW_WEIGHTS : ROW_WEIGHTS;
        const loss_type type = round % 8 < 6 ? real_type(round) : LOSS_BFLOAT16 + round % 2;
        const bool wide = round % 5 == 3;
        problem p = problem_random(&losses[_i], type, wide || quick() ? 2 : 11, wide ? 67 : 3,
                                   others | (a > LABEL ? arrays | weights : 0), i);
        for (array input = 0; input < INPUTS; input++)
            if (a == input || a == INPUTS)
                problem_add_subnormals(&p, input, round % 3 == 2 && a < SAMPLE_WEIGHT ? 1 : 3);
        verify_against(p, reference_with_flushing(&p),
                       LIST(layout, {0}, {.outputs = FIRST_ORDER}, {p.rows}));
    }
}

/* The typed calls, for both types, beside the general call. */
static loss_status call_typed(const loss_job *j, const loss_options *o)
{
    const bool f64 = j->prediction.type == LOSS_FLOAT64;
    const void *z = j->prediction.data;
    const void *t = j->target.data ? j->target.data : j->label.data;
    void *g = j->gradient.data;
    if (j->function == LOSS_SQUARED_ERROR)
        return f64 ? loss_mse_f64(j->outer, z, t, j->value, g, o)
                   : loss_mse_f32(j->outer, z, t, j->value, g, o);
    if (j->function == LOSS_BINARY_CROSS_ENTROPY && j->activation == LOSS_IDENTITY)
        return f64 ? loss_bce_f64(j->outer, z, t, j->value, g, o)
                   : loss_bce_f32(j->outer, z, t, j->value, g, o);
    if (j->function == LOSS_BINARY_CROSS_ENTROPY)
        return f64 ? loss_bce_logits_f64(j->outer, z, t, j->value, g, o)
                   : loss_bce_logits_f32(j->outer, z, t, j->value, g, o);
    if (j->activation == LOSS_IDENTITY)
        return f64 ? loss_cce_f64(j->outer, j->classes, z, t, j->value, g, o)
                   : loss_cce_f32(j->outer, j->classes, z, t, j->value, g, o);
    return f64 ? loss_softmax_ce_f64(j->outer, j->classes, z, t, j->value, g, o)
               : loss_softmax_ce_f32(j->outer, j->classes, z, t, j->value, g, o);
}

static const loss_id typed[] = {ID_mse, ID_binary_cross_entropy,
                                ID_binary_cross_entropy_with_logits, ID_categorical_cross_entropy,
                                ID_softmax_cross_entropy};

TEST_EACH(typed_calls, 2 * COUNT(typed))
{
    const objective *l = &losses[typed[_i / 2]];
    const layout layouts[] = {
        {.outputs = FIRST_ORDER},     {.outputs = FIRST_ORDER, .overwritten = BIT(PREDICTION)},
        {.outputs = BIT(VALUE)},      {.outputs = BIT(GRADIENT)},
        {.outputs = BIT(PREDICTION)}, /* none */
    };
    for (int options = 0; options < 2; options++) {
        const feature_set features = (l == SOFTMAX_CE ? LABELS : 0) |
                                     (options ? ROW_WEIGHTS | SMOOTHING | GRADIENT_SCALE : 0);
        problem p = problem_random(l, real_type(_i), 19, has_row_terms(l) ? 3 : 1, features, _i);
        p.input[LABEL].type = LOSS_INT64;
        answer exact = reference(&p);
        for (size_t i = 0; i < COUNT(layouts); i++) {
            call *c = call_new(&p, &layouts[i]);
            REQUIRE_OK(call_typed(&c->job, options ? &c->options : NULL));
            require_no_fault(call_judge(c, &exact));
        }
    }
}
