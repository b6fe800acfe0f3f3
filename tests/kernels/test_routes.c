/* Each route runs where it should and nowhere else, and the call is right with it and without. */
#include "harness/suite.h"

static const layout plain = {.outputs = FIRST_ORDER};
static const layout in_place = {.outputs = FIRST_ORDER, .overwritten = BIT(PREDICTION)};

/* Without any steering. */
static bool runs_by_itself(route_id id, const problem *p)
{
    route_probe watching = {0};
    loss_route_probe = &watching;
    run(p, plain);
    loss_route_probe = NULL;
    return watching.taken & ROUTE_BIT(id);
}

TEST_EACH(small_plain_jobs_go_direct, LOSS_COUNT)
{
    for (size_t i = 0; i < 2; i++) {
        problem p = problem_random(&losses[_i], real_type(i), 5, 7, 0, i);
        p.input[LABEL].type = LOSS_INT64;
        ck_assert(verify_route(ROUTE_DIRECT, &p, &plain));
        ck_assert(runs_by_itself(ROUTE_DIRECT, &p));
        ck_assert(!verify_route(ROUTE_DIRECT, &p, &in_place));
    }
}

TEST(an_output_over_the_second_input_does_not_go_direct)
{
    problem loss = problem_random(OBJECTIVE(mse), LOSS_FLOAT32, 5, 7, 0, 1);
    problem activation = problem_random(OBJECTIVE(softmax), LOSS_FLOAT32, 5, 7, DIRECTED, 1);
    ck_assert(verify_route(ROUTE_DIRECT, &loss, &plain));
    ck_assert(verify_route(ROUTE_DIRECT, &activation, &plain));
    layout over = {.outputs = FIRST_ORDER, .overwritten = BIT(TARGET)};
    ck_assert(!verify_route(ROUTE_DIRECT, &loss, &over));
    over.overwritten = BIT(DIRECTION);
    ck_assert(!verify_route(ROUTE_DIRECT, &activation, &over));

    int64_t labels[1] = {0};
    REQUIRE_INVALID(loss_softmax_ce_f32(1, 2, (float[2]){0}, labels, NULL, (float *)labels, NULL),
                    "overlaps label");
}

TEST_EACH(up_to_four_short_rows_need_no_sheet, 2)
{
    for (size_t rows = 1; rows <= 5; rows++)
        for (feature_set more = 0; more <= TEMPERATURE; more += TEMPERATURE) {
            problem p = problem_random(SOFTMAX_CE, real_type(_i), rows, 3, LABELS | more, rows);
            ck_assert(verify_route(ROUTE_FEW_ROWS, &p, &plain) == (rows <= 4));
            ck_assert(verify_route(ROUTE_FEW_ROWS, &p, &in_place) == (rows <= 4));
            ck_assert(runs_by_itself(ROUTE_FEW_ROWS, &p) == (rows <= 4));
        }
}

/* Routes that serve the first of two shapes, given as rows and classes, and not the second. */
static const struct {
    route_id id;
    loss_id loss;
    feature_set features;
    size_t shape[2][2];
} by_shape[] = {
    {ROUTE_BANDS, ID_softmax_cross_entropy, 0, {{40, 12}, {40, 300}}},
    {ROUTE_COMPARED_LABELS, ID_softmax_focal, LABELS, {{70, 2}, {70, 300}}},
};

TEST_EACH(short_rows_have_routes_of_their_own, COUNT(by_shape))
{
    for (size_t i = 0; i < 4; i++) {
        const size_t *shape = by_shape[_i].shape[i / 2];
        problem p = problem_random(&losses[by_shape[_i].loss], real_type(i), shape[0], shape[1],
                                   by_shape[_i].features, i);
        const bool ran = verify_route(by_shape[_i].id, &p, &plain);
        const bool has_route = has_vectors() || by_shape[_i].id == ROUTE_BANDS;
        ck_assert(i < 2 ? ran == has_route : !runs_by_itself(by_shape[_i].id, &p));
    }
}

TEST_EACH(the_brier_scores_gradient_has_its_own_program, 2)
{
    problem p = problem_random(OBJECTIVE(softmax_mse), real_type(_i), 9, 5, ROW_WEIGHTS, _i);
    ck_assert(verify_route(ROUTE_BRIER, &p, &plain));
    ck_assert(!verify_route(ROUTE_BRIER, &p, &(layout){.outputs = BIT(HESSIAN)}));
}

TEST_EACH(tweedies_usual_power_takes_one_exponential, 4)
{
    problem p = problem_random(OBJECTIVE(tweedie), real_type(_i), 9, 5, 0, _i);
    p.options.power = _i / 2 ? 1.5 : 1.3;
    ck_assert(verify_route(ROUTE_USUAL_POWER, &p, &(layout){0}) == _i / 2);
}

TEST_EACH(large_outputs_are_streamed, 2)
{
    problem p = problem_random(OBJECTIVE(poisson), real_type(_i), 300, 7, ROW_WEIGHTS, _i);
    ck_assert(verify_route(ROUTE_STREAMING, &p, &plain) == has_vectors());
    ck_assert(!runs_by_itself(ROUTE_STREAMING, &p));
}

TEST_EACH(long_rows_that_lie_transposed_are_taken_in_rectangles, 2)
{
    problem p = problem_random(OBJECTIVE(mse), real_type(_i), 20, 70, 0, _i);
    ck_assert(verify_route(ROUTE_CROSSING, &p,
                           &(layout){.outputs = FIRST_ORDER, .arrangement[TARGET] = TRANSPOSED}));
    ck_assert(!verify_route(ROUTE_CROSSING, &p, &plain));
}

/* Softmax cross-entropy skips the maximum on moderate rows, unless the exponential is inlined. */
#ifdef LOSS_INLINE_EXP
static const bool has_unshifted_scan = false;
#else
static const bool has_unshifted_scan = true;
#endif

/* These lie on either side of each of its conditions. */
static const struct {
    bool is_moderate;
    double labelled, other, rest, weight;
} edges[] = {
    {true, 0, 1, -1, 1},          {true, 19, -19, -30, 1},   {false, 21, 0, 0, 1},
    {true, -19, -19, -19, 1},     {false, -19, -90, -25, 1}, {false, -19, -INFINITY, -25, 1},
    {true, 0, 27, 0, 1},          {false, 0, 29, 0, 1},      {false, 0, 100, 0, 1},
    {false, 0, INFINITY, 0, 1},   {false, 0, NAN, 0, 1},     {false, 0, NAN, 0, 0},
    {false, -19, -20, -21, 1e30}, {false, 0, 27, 0, 1e-30},
};

static problem with_edge(size_t edge, size_t rows, size_t classes, uint64_t seed)
{
    problem p = problem_random(SOFTMAX_CE, LOSS_FLOAT32, rows, classes,
                               LABELS | ROW_WEIGHTS | SUMMED, seed);
    const size_t row = rows / 3;
    double *z = p.input[PREDICTION].data + row * classes;
    for (size_t k = 0; k < classes; k++)
        z[k] = k == 3 ? edges[edge].labelled : k == 7 ? edges[edge].other : edges[edge].rest;
    p.input[LABEL].data[row] = 3;
    p.input[SAMPLE_WEIGHT].data[row] = (float)edges[edge].weight;
    return p;
}

TEST_EACH(a_row_at_the_edge_of_the_unshifted_scan, COUNT(edges))
{
    static const size_t widths[] = {21, 100, 600};
    const unsigned outputs = BIT(VALUE) | BIT(TERMS) | BIT(GRADIENT);
    const layout layouts[] = {{.outputs = outputs},
                              {.outputs = outputs, .overwritten = BIT(PREDICTION)}};
    const bool should_run = has_unshifted_scan && edges[_i].is_moderate;
    for (size_t w = 0; w < COUNT(widths); w++) {
        problem alone = with_edge(_i, 1, widths[w], w);
        problem among_others = with_edge(_i, 6, widths[w], w);
        for (const layout *l = layouts; l < layouts + COUNT(layouts); l++) {
            ck_assert(verify_route(ROUTE_UNSHIFTED, &alone, l) == should_run);
            ck_assert(verify_route(ROUTE_UNSHIFTED, &among_others, l) || !should_run);
        }
    }
}

TEST(short_moderate_rows_are_unshifted)
{
    problem p = with_edge(0, 1, 8, 0);
    ck_assert(runs_by_itself(ROUTE_UNSHIFTED, &p) == has_unshifted_scan);
}

/* Enough for two tiles of the widest vectors, and a tail. */
enum { MANY = 2 * 1024 + 37 };

static const layout summed_layouts[] = {
    {.outputs = FIRST_ORDER},
    {.outputs = BIT(VALUE)},
    {.outputs = FIRST_ORDER | BIT(HESSIAN), .overwritten = BIT(PREDICTION)}};

/* A sum on targets of 0 and 1, where no floor is in reach. */
static problem with_outcomes(bool on_logits, loss_type type, uint64_t seed)
{
    problem p = problem_random(on_logits ? OBJECTIVE(binary_cross_entropy_with_logits)
                                         : OBJECTIVE(binary_cross_entropy),
                               type, MANY, 1, HARD_TARGETS | SUMMED, seed);
    for (size_t i = 0; i < MANY; i++) {
        uint64_t state = seed * PERIOD + i % PERIOD;
        p.input[PREDICTION].data[i] =
            (float)(on_logits ? random_between(&state, -8, 8) : random_between(&state, 0.05, 0.95));
    }
    return p;
}

static void weigh_in_turn(problem *p, const double *weights, size_t count)
{
    double *w = problem_add(p, SAMPLE_WEIGHT, PER_ROW, p->input[PREDICTION].type);
    for (size_t i = 0; i < p->rows; i++)
        w[i] = (float)weights[i % PERIOD % count];
}

static const struct {
    bool compounds;
    double pos_weight, weights[3];
} factors[] = {
    {true, 3, {1, 1, 1}},        {true, 0.5, {1, 1, 1}},       {true, 1e-20, {1, 1, 1}},
    {true, 1e30, {1, 1, 1}},     {true, 1, {0, 1, 1}},         {true, 1, {0.25, 0, -7}},
    {true, 1, {1e-20, 1e30, 0}}, {false, 1, {1, 2, 3}},        {false, 1, {0, 0, 0}},
    {false, 1, {1, NAN, 1}},     {false, 1, {1, INFINITY, 1}},
};

TEST_EACH(logarithms_with_few_factors_are_compounded, COUNT(factors))
{
    /* On logits, an infinite weight meets the 0 of a term's linear part. */
    const size_t cases = isinf(factors[_i].weights[1]) ? 2 : 4;
    for (size_t i = 0; i < cases; i++) {
        problem p = with_outcomes(i / 2, real_type(i), i);
        p.options.pos_weight = factors[_i].pos_weight;
        if (factors[_i].pos_weight == 1)
            weigh_in_turn(&p, factors[_i].weights, 3);
        for (size_t l = 0; l < COUNT(summed_layouts); l++)
            ck_assert(verify_route(ROUTE_COMPOUNDED, &p, &summed_layouts[l]) ==
                      factors[_i].compounds);
        problem_release(&p);
    }
}

/* A second value that comes late, a third one, and NaN under the mask. */
TEST_EACH(factors_may_change_within_a_chunk, 4)
{
    problem p = with_outcomes(_i / 2, real_type(_i), _i);
    weigh_in_turn(&p, LIST(double, 0, 1));
    p.input[SAMPLE_WEIGHT].data[700] = 5;
    p.input[SAMPLE_WEIGHT].data[1500] = 9;
    p.input[PREDICTION].data[(size_t)9 * PERIOD] = NAN;
    ck_assert(verify_route(ROUTE_COMPOUNDED, &p, &plain));
}

/* The probability of the true outcome: from products that overflow to excesses that 1 swallows. */
static const double confidence[] = {1e-37, 1e-9, 1e-3, 0.1, 0.5, 1 - 1e-3, 1 - 0x1p-24};

TEST_EACH(compounded_logarithms_hold_at_any_confidence, COUNT(confidence))
{
    static const double smoothing[] = {0, 0, 1e-6, 0.1, 1};
    for (size_t i = 0; i < 2 * COUNT(smoothing); i++) {
        problem p = with_outcomes(false, real_type(i), i);
        for (size_t j = 0; j < MANY; j++) {
            const bool one = p.input[TARGET].data[j] || confidence[_i] < 1e-6;
            p.input[TARGET].data[j] = one;
            p.input[PREDICTION].data[j] = (float)(one ? confidence[_i] : 1 - confidence[_i]);
        }
        const bool smooths = smoothing[i / 2] > 0;
        if (smooths)
            p.options.label_smoothing = smoothing[i / 2];
        if (i / 2 == 0)
            p.options.pos_weight = 3;
        if (i / 2 % 2)
            weigh_in_turn(&p, LIST(double, 1, 0, 1));
        for (size_t l = 0; l < COUNT(summed_layouts); l++)
            ck_assert(verify_route(ROUTE_SMOOTHED_OUTCOME, &p, &summed_layouts[l]) ==
                      (smooths && _i > 0 && !(summed_layouts[l].outputs & BIT(HESSIAN))));
        problem_release(&p);
    }
}

/* The last three have a weight that is too large, a soft target, and one that is subnormal. */
TEST_EACH(a_pos_weight_is_applied_to_the_sum_over_the_ones, 6)
{
    static const double weights[] = {3, 1e-5, 1e5, 1e30, 3, 3},
                        firsts[] = {0, 1, 0, 1, 0.5, 0x1p-140};
    for (size_t i = 0; i < 4; i++) {
        problem p = with_outcomes(i / 2, real_type(i), i);
        p.options.pos_weight = weights[_i];
        for (size_t j = 0; j < MANY; j += 5)
            p.input[TARGET].data[j] = firsts[_i];
        if (_i == 1 && i / 2)
            weigh_in_turn(&p, LIST(double, 2, 0, 0.5));
        const bool ran = verify_route(ROUTE_WEIGHED_OUTCOME, &p, &summed_layouts[0]);
        ck_assert(_i == 5 || ran == (_i < 3 && has_vectors()));
        problem_release(&p);
    }
}

TEST(a_bad_target_is_refused_after_tiles_of_0s_and_1s)
{
    problem p = with_outcomes(true, LOSS_FLOAT32, 0);
    p.options.pos_weight = 3;
    p.input[TARGET].data[MANY - 1] = 255;
    call *c = call_new(&p, &plain);
    REQUIRE_BAD_DATA(call_run(c), "is 255");
}

TEST_EACH(soft_targets_take_one_logarithm_away_from_0_and_1, 2)
{
    problem p = with_outcomes(false, real_type(_i), _i);
    ck_assert(!verify_route(ROUTE_SOFT_TARGETS, &p, &plain));
    p.input[TARGET].data[3] = 0.25;
    ck_assert(verify_route(ROUTE_SOFT_TARGETS, &p, &plain));
    p.input[PREDICTION].data[4] = 0;
    ck_assert(!verify_route(ROUTE_SOFT_TARGETS, &p, &plain));
}

TEST_EACH(squared_errors_of_halves_convert_in_registers, 4)
{
    const loss_type type = _i % 2 ? LOSS_FLOAT16 : LOSS_BFLOAT16;
    const objective *l = _i / 2 ? OBJECTIVE(mse) : OBJECTIVE(half_squared_error);
    for (size_t rows = 16; rows < MANY; rows *= 11) {
        problem p = problem_random(l, type, rows, 4, rows == 16 ? SUMMED : 0, rows);
        p.options.gradient_scale = -3;
        problem_add_subnormals(&p, PREDICTION, 9);
        ck_assert(verify_route(ROUTE_HALVES, &p, &plain) == has_vectors());
        ck_assert(verify_route(ROUTE_HALVES, &p, &summed_layouts[1]) == has_vectors());
        ck_assert(!verify_route(ROUTE_HALVES, &p, &in_place));

        steer_route(ROUTE_HALVES, false);
        const grid *by_tiles = &run(&p, plain)->buffer[GRADIENT];
        route_ran(ROUTE_HALVES);
        const grid *in_registers = &run(&p, plain)->buffer[GRADIENT];
        ck_assert(grids_have_same_bits(by_tiles, in_registers, 1));

        const double extremes[] = {traits(type)->largest / 4, INFINITY, NAN};
        for (size_t i = 0; i < COUNT(extremes); i++) {
            p.input[PREDICTION].data[5] = extremes[i];
            ck_assert(verify_route(ROUTE_HALVES, &p, &plain) ==
                      (has_vectors() && i == 0 && type == LOSS_FLOAT16));
        }
        problem_release(&p);
    }
}
