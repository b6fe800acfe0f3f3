#include "harness/harness.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_GAP = 64 };

const char *const array_names[ARRAYS] = {
    "prediction",  "target",  "label",           "direction", "sample_weight", "class_weight",
    "pos_weights", "levels",  "terms",           "gradient",  "hessian",       "log_sum_exp",
    "arg_max",     "entropy", "target_gradient", "value",     "sum",           "total_weight"};

layout layout_arranged(size_t inner, arrangement all)
{
    layout l = {.inner = inner};
    for (array a = 0; a < VALUE; a++)
        l.arrangement[a] = all;
    return l;
}

layout layout_random(const problem *p, uint64_t *state)
{
    size_t inner = random_below(state, 2) || !p->rows ? 1 : 1 + random_below(state, 2 * p->rows);
    while (inner > 1 && p->rows % inner)
        inner--;
    layout l = {.inner = inner};
    const bool strided = random_below(state, 2);
    const bool converted = !random_below(state, 3);
    for (array a = 0; a < VALUE; a++) {
        l.arrangement[a] = strided ? (arrangement)random_below(state, ARRANGEMENTS) : CONTIGUOUS;
        l.type[a] = converted ? (loss_type)random_below(state, LOSS_FLOAT16 + 1) : 0;
    }
    l.type[ARG_MAX] = random_below(state, 2) ? LOSS_INT32 : 0;
    l.outputs = p->loss->function ? (unsigned)random_bits(state) & (BIT(ARRAYS) - BIT(INPUTS)) : 0;
    l.gap = random_below(state, 2) ? random_below(state, MOST_GAP) : 0;
    const array overwritten = (array)random_below(state, 12);
    if (overwritten <= DIRECTION && overwritten != LABEL && p->input[overwritten].data &&
        traits(p->input[overwritten].type)->epsilon > 0)
        l.overwritten = BIT(overwritten);
    return l;
}

/* ---- Laying out ------------------------------------------------------------------------------ */

static grid place_input(const call *c, array a)
{
    grid g = c->problem->input[a];
    grid_arrange(&g, c->layout.inner, c->layout.arrangement[a], c->layout.gap);
    /* Weights and parameters are per element only if their strides say so. */
    g.strided |= a >= SAMPLE_WEIGHT && g.extent == PER_ELEMENT;
    return g;
}

/* It has data only if the call adds to it. */
static grid place_output(const call *c, array a)
{
    const layout *l = &c->layout;
    if (a == GRADIENT && l->overwritten) {
        grid g = c->buffer[__builtin_ctz(l->overwritten)];
        g.data = NULL;
        return g;
    }
    grid g = output_shape(c->problem, a);
    g.type = l->type[a] ? l->type[a] : g.type;
    if (l->accumulates && (a == GRADIENT || a == HESSIAN || a == TARGET_GRADIENT))
        g = grid_new(g.rows, g.columns, g.type);
    for (size_t i = 0; g.data && i < g.count; i++)
        g.data[i] = ldexp((double)((i / g.columns + 3 * (i % g.columns)) % 7) - 3, -6);
    grid_arrange(&g, l->inner, l->arrangement[a], a < VALUE ? l->gap : 0);
    return g;
}

call *call_new(const problem *p, const layout *l)
{
    call *c = allocate(1, sizeof *c);
    c->problem = p;
    c->layout = *l;
    c->layout.inner = l->inner ? l->inner : 1;
    for (array a = 0; a < ARRAYS; a++) {
        if (a < INPUTS && p->input[a].data)
            c->buffer[a] = place_input(c, a);
        else if (has_output(p->loss, a) && (!l->outputs || l->outputs & BIT(a)))
            c->buffer[a] = place_output(c, a);
    }
    grid given[ARRAYS]; /* as a caller would write them, with default types left at zero */
    memcpy(given, c->buffer, sizeof given);
    for (array a = PREDICTION + 1; a < ARRAYS; a++)
        if (given[a].type == (a == LABEL || a == ARG_MAX ? LOSS_INT64 : given[PREDICTION].type))
            given[a].type = LOSS_DEFAULT_TYPE;
    c->job = (loss_job){
        .size = sizeof(loss_job),
        .function = p->loss->function,
        .activation = p->loss->activation,
        .outer = p->rows / c->layout.inner,
        .classes = p->classes,
        .inner = l->inner,
        .prediction = input_of(&given[PREDICTION]),
        .target = input_of(&given[TARGET]),
        .label = input_of(&given[LABEL]),
        .direction = input_of(&given[DIRECTION]),
        .value = c->buffer[VALUE].start,
        .sum = c->buffer[SUM].start,
        .total_weight = c->buffer[TOTAL_WEIGHT].start,
        .terms = output_of(&given[TERMS]),
        .gradient = output_of(&given[GRADIENT]),
        .hessian = output_of(&given[HESSIAN]),
        .log_sum_exp = output_of(&given[LOG_SUM_EXP]),
        .arg_max = output_of(&given[ARG_MAX]),
        .accumulate = l->accumulates,
        .entropy = output_of(&given[ENTROPIES]),
        .target_gradient = output_of(&given[TARGET_GRADIENT]),
    };
    if (!c->job.hessian.data && p->loss->function)
        c->job.direction = (loss_input){0};
    c->options = p->options;
    c->options.sample_weight = input_of(&given[SAMPLE_WEIGHT]);
    c->options.class_weight = input_of(&given[CLASS_WEIGHT]);
    c->options.pos_weights = input_of(&given[POS_WEIGHTS]);
    c->options.levels = input_of(&given[LEVELS]);
    return c;
}

loss_status call_run(call *c)
{
    const loss_job *j = &c->job;
    if (c->problem->loss->function)
        return loss_evaluate(j, &c->options);
    const loss_activation_job job = {sizeof job, j->activation, j->outer,     j->classes,
                                     j->inner,   j->prediction, j->direction, j->gradient};
    return loss_activate(&job, &c->options);
}

/* ---- Judging --------------------------------------------------------------------------------- */

bool call_kept_inputs(const call *c)
{
    for (const grid *g = c->buffer; g < c->buffer + ARRAYS; g++)
        if (g->data && !grid_is_unchanged(g))
            return false;
    return true;
}

double error_share(double result, expected exact, loss_type type)
{
    if (isnan(exact.value))
        return isnan(result) ? 0 : INFINITY;
    if (isinf(exact.value))
        return result == exact.value ? 0 : INFINITY;
    if (isinf(exact.tolerance))
        return 0;
    const double error = fabs(result - exact.value - exact.rest);
    if (error <= exact.tolerance)
        return error == 0 ? 0 : error / exact.tolerance;
    /* A narrower type may hold the rounding of any result within the tolerance. */
    const bool rounded = type != LOSS_FLOAT64 &&
                         round_to(type, exact.value - exact.tolerance) <= result &&
                         result <= round_to(type, exact.value + exact.tolerance);
    const bool flushed = type != LOSS_FLOAT64 && result == 0 && fabs(exact.value) < FLT_MIN;
    if (rounded || flushed)
        return 1;
    return isnan(error) ? INFINITY : error / exact.tolerance;
}

/* Says what went wrong, and enough of the call to repeat it. */
static const char *describe(const call *c, const char *fault)
{
    static _Thread_local char text[1024];
    const layout *l = &c->layout;
    char arrangements[VALUE + 1] = {0};
    for (array a = 0; a < VALUE; a++)
        arrangements[a] = "CPTSR-"[c->buffer[a].start ? l->arrangement[a] : ARRANGEMENTS];
    (void)snprintf(text, sizeof text,
                   "%s [%s; %s, inner %zu, arrays %s, outputs %#x, overwritten %#x, gap %zu%s]",
                   fault, problem_name(c->problem), loss_isa(), l->inner, arrangements, l->outputs,
                   l->overwritten, l->gap, l->accumulates ? ", accumulating" : "");
    return text;
}

static const char *describe_error(const call *c, array a, size_t item, expected exact)
{
    const problem *p = c->problem;
    const grid *g = &c->buffer[a], *t = &p->input[p->input[LABEL].data ? LABEL : TARGET];
    const size_t row = item / g->columns, k = item % g->columns;
    char text[512];
    (void)snprintf(text, sizeof text,
                   "%s[%zu, %zu] is %.17g, not %.17g (%.3g times the error allowed) at z = %.17g, "
                   "t = %.17g",
                   array_names[a], row, k, grid_get(g, item), exact.value,
                   error_share(grid_get(g, item), exact, g->type),
                   p->rows ? p->input[PREDICTION].data[row * p->classes + k] : NAN,
                   t->count ? t->data[item_of(t, row, k)] : NAN);
    return describe(c, text);
}

static expected added(const problem *p, expected x, double before)
{
    x.value += before;
    x.tolerance += isfinite(x.value) ? limits_of(p)->epsilon * fabs(x.value) : 0;
    return x;
}

const char *call_judge(const call *c, const answer *exact)
{
    for (array a = INPUTS; a < ARRAYS; a++) {
        const grid *g = &c->buffer[a];
        for (size_t i = 0; i < g->count; i++) {
            const expected x = exact->output[a][i];
            const expected wanted = g->data ? added(c->problem, x, g->data[i]) : x;
            if (error_share(grid_get(g, i), wanted, g->type) > 1)
                return describe_error(c, a, i, wanted);
        }
        grid_remember_items(g);
    }
    for (array a = 0; a < ARRAYS; a++)
        if (!grid_is_unchanged(&c->buffer[a])) {
            char text[64];
            (void)snprintf(text, sizeof text, "a stray write in or near %s", array_names[a]);
            return describe(c, text);
        }
    return NULL;
}

const char *find_fault(const problem *p, const answer *exact, const layout *l)
{
    call *c = call_new(p, l);
    const char *fault = call_run(c) ? describe(c, loss_last_error()) : call_judge(c, exact);
    release_from(c);
    return fault;
}
