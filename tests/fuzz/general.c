/* loss_evaluate and loss_activate. */
#include "fuzz.h"

enum { MOST_ELEMENTS = 1 << 16, MOST_SPOILT_ELEMENTS = 600 };

/* Gives one of the problem's arrays a run of one value, or one of its options any value. */
static void edit(choices *c, problem *p)
{
    const array a = choose(c, 2) ? (array)choose(c, INPUTS) : PREDICTION;
    const grid *v = &p->input[a];
    if (!v->count) {
        choose_option(c, &p->options);
        return;
    }
    /* The contract speaks of inputs as the arithmetic holds them. */
    const double x = round_to(a == LABEL ? v->type : arithmetic(p), choose_number(c, v->type));
    const size_t first = choose(c, v->count);
    const size_t last = first + choose_length(c, v->count - 1 - first);
    for (size_t i = first; i <= last; i++)
        v->data[i] = x;
}

/* Two results that are both within the contract differ by at most twice its tolerance, and by one
 * rounding if they are stored in a narrower type. */
static void expect_results_of(const call *scalar, answer *exact)
{
    const type_traits *computed = limits_of(scalar->problem);
    for (array a = INPUTS; a < ARRAYS; a++) {
        const type_traits *stored = traits(scalar->buffer[a].type);
        for (size_t i = 0; i < scalar->buffer[a].count; i++) {
            expected *e = &exact->output[a][i];
            const double result = grid_get(&scalar->buffer[a], i);
            const double rounding = stored->epsilon * fmax(fabs(result), stored->smallest);
            /* Whether a sum of huge parts overflows depends on their order. And where both factors
             * of 0 times infinity could mask, the reference may have no size to go by. */
            const bool comparable = e->tolerance < computed->largest * computed->epsilon &&
                                    (isfinite(e->value) || !isfinite(result));
            *e = comparable ? (expected){result, 0, 2 * e->tolerance + rounding}
                            : (expected){.tolerance = INFINITY};
        }
    }
}

/* Also requires that a call that fails leaves its inputs alone. */
static bool succeeds(call *c)
{
    const loss_status status = call_run(c);
    require_same_outcome(status);
    REQUIRE(status == LOSS_OK || call_kept_inputs(c), "a call that failed changed an input");
    return status == LOSS_OK;
}

/* A problem as it was drawn must also agree with the reference itself. */
static void compare(const problem *p, const layout *l, bool as_drawn)
{
    answer exact = {0};
    for (size_t isa = isa_count(); isa--;) {
        use_isa(isa);
        call *attempt = call_new(p, l);
        if (!succeeds(attempt))
            continue;
        if (!exact.output[GRADIENT]) {
            exact = reference_with_flushing(p);
            if (!as_drawn)
                expect_results_of(attempt, &exact);
        }
        require_no_fault(call_judge(attempt, &exact));
    }
}

static void run_spoilt(const choices *c, const problem *p, const layout *l)
{
    for (size_t isa = isa_count(); isa--;) {
        use_isa(isa);
        choices same = *c;
        call *attempt = call_new(p, l);
        reset_spoilt_memory();
        for (size_t faults = 1 + choose(&same, 4); faults--;)
            if (rarely(&same, 3))
                spoil_options(&same, &attempt->options);
            else
                spoil_job(&same, &attempt->job);
        succeeds(attempt);
    }
}

static layout choose_layout(choices *c, const problem *p)
{
    uint64_t state = p->seed;
    layout l = choose(c, 2) ? layout_random(p, &state) : (layout){0};
    l.outputs = p->loss->function ? (unsigned)choose(c, BIT(ARRAYS - INPUTS)) << INPUTS : 0;
    if (l.overwritten == BIT(DIRECTION) && l.outputs) /* without a Hessian, it is no input */
        l.outputs |= BIT(HESSIAN);
    l.accumulates = rarely(c, 8) && p->loss->function && !l.overwritten;
    return l;
}

void fuzz_general(choices *c)
{
    const bool spoilt = rarely(c, 4);
    const size_t most = spoilt ? MOST_SPOILT_ELEMENTS : rarely(c, 64) ? MOST_ELEMENTS : 1100;
    const objective *l = &losses[choose(c, LOSS_COUNT)];
    const loss_type type = (loss_type)(LOSS_FLOAT32 + choose(c, 6) % 4);
    const size_t classes = 1 + choose_length(c, most - 1);
    const size_t rows = choose_length(c, most / classes);
    const feature_set features = choose_bytes(c, 8);
    problem p = problem_random(l, type, rows, classes, features, choose_bytes(c, 2));
    if (choose(c, 2))
        use_backwards_loop(&p.options);
    layout how = choose_layout(c, &p);
    if (spoilt) /* what was to be overwritten may cease to be an input */
        how.overwritten = 0;
    const size_t subnormal = rarely(c, 4) ? choose(c, BIT(INPUTS)) : 0;
    for (array a = 0; a < INPUTS; a++)
        if (subnormal & BIT(a))
            problem_add_subnormals(&p, a, 3);
    const size_t edits = choose(c, 6);
    how.accumulates &= edits == 0 || spoilt; /* only the reference knows what was added */
    for (size_t i = 0; i < edits; i++)
        edit(c, &p);
    if (spoilt)
        run_spoilt(c, &p, &how);
    else
        compare(&p, &how, edits == 0);
}
