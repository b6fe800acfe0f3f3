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
