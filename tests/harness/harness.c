#include "harness/harness.h"

#include "reference/storage.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Memory that holds no input is NaN in every floating type, and -1 as a label. */
enum { BLANK = 0xff, MOST_GAP = 64 };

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

static unsigned char *address(const call *c, array a, size_t row, size_t k)
{
    return grid_at(&c->buffer[a], row / c->layout.inner, k, row % c->layout.inner);
}

static bool is_accumulated(const call *c, array a)
{
    return c->layout.accumulates && (a == GRADIENT || a == HESSIAN || a == TARGET_GRADIENT);
}

/* What an accumulated output holds before the call. */
static double prior(size_t row, size_t k) { return ldexp((double)((row + 3 * k) % 7) - 3, -6); }

static void place(call *c, array a, loss_type type)
{
    const problem *p = c->problem;
    const extent e = extent_of(p, a);
    const arrangement how = c->layout.arrangement[a];
    const size_t inner = e & PER_ROW ? c->layout.inner : 1;
    grid *b = &c->buffer[a];
    *b = (grid){{rows_of(p, e) / inner, classes_of(p, e), inner}, .view = {.type = type}};
    const size_t *shape = b->extent;
    /* Weights and parameters are per element only if their strides say so. */
    b->view.strided = how != CONTIGUOUS || (a >= SAMPLE_WEIGHT && a < INPUTS && e == PER_ELEMENT);

    size_t stride = how == SCATTERED ? 3 : 1;
    for (int i = 0; i < 3; i++) {
        const int axis = how == TRANSPOSED ? i : 2 - i;
        if (!(e & (axis == 1 ? PER_CLASS : PER_ROW)) || !shape[0])
            continue;
        if (how == PADDED && axis == 0)
            stride += 5;
        b->view.stride[axis] = how == REVERSED ? -(ptrdiff_t)stride : (ptrdiff_t)stride;
        stride = stride * shape[axis] + (how == SCATTERED);
    }
    grid_allocate(b, c->layout.gap, BLANK);

    const double *data = a < INPUTS ? p->input[a].data : NULL;
    for (size_t row = 0; (data || is_accumulated(c, a)) && row < rows_of(p, e); row++)
        for (size_t k = 0; k < shape[1]; k++)
            store(type, address(c, a, row, k), data ? data[row * shape[1] + k] : prior(row, k));
    grid_remember(b);
}

static loss_type default_type(const call *c, array a)
{
    return a == LABEL || a == ARG_MAX ? LOSS_INT64 : c->problem->input[PREDICTION].type;
}

static void place_output(call *c, array a)
{
    if (a >= VALUE) {
        c->totals[a - VALUE] = NAN;
        c->buffer[a].view = (loss_output){.data = &c->totals[a - VALUE], .type = LOSS_FLOAT64};
    } else if (a == GRADIENT && c->layout.overwritten) {
        c->buffer[a].view = c->buffer[__builtin_ctz(c->layout.overwritten)].view;
    } else {
        place(c, a, c->layout.type[a] ? c->layout.type[a] : default_type(c, a));
    }
}

call *call_new(const problem *p, const layout *l)
{
    call *c = allocate(1, sizeof *c);
    c->problem = p;
    c->layout = *l;
    c->layout.inner = l->inner ? l->inner : 1;
    for (array a = 0; a < ARRAYS; a++) {
        if (a < INPUTS && p->input[a].data)
            place(c, a, p->input[a].type);
        else if (has_output(p->loss, a) && (!l->outputs || l->outputs & BIT(a)))
            place_output(c, a);
    }
    grid given[ARRAYS]; /* as a caller would write them, with default types left at zero */
    memcpy(given, c->buffer, sizeof given);
    for (array a = PREDICTION + 1; a < ARRAYS; a++)
        if (given[a].view.type == (int32_t)default_type(c, a))
            given[a].view.type = LOSS_DEFAULT_TYPE;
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
        .value = c->buffer[VALUE].view.data,
        .sum = c->buffer[SUM].view.data,
        .total_weight = c->buffer[TOTAL_WEIGHT].view.data,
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

void call_free(call *c)
{
    for (array a = 0; a < ARRAYS; a++)
        grid_free(&c->buffer[a]);
    free(c);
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

double call_result(const call *c, array a, size_t row, size_t k)
{
    return load(c->buffer[a].view.type, address(c, a, row, k));
}

bool call_kept_inputs(const call *c)
{
    bool kept = true;
    for (array a = 0; a < INPUTS; a++)
        kept &= grid_is_unchanged(&c->buffer[a]);
    if (c->layout.accumulates)
        kept &= grid_is_unchanged(&c->buffer[GRADIENT]) && grid_is_unchanged(&c->buffer[HESSIAN]);
    return kept;
}

bool calls_have_same_bits(const call *a, const call *b)
{
    const problem *p = a->problem;
    for (array i = INPUTS; i < ARRAYS; i++) {
        const size_t bytes = traits(a->buffer[i].view.type)->bytes;
        const size_t rows = a->buffer[i].view.data ? rows_of(p, extent_of(p, i)) : 0;
        const size_t width = classes_of(p, extent_of(p, i));
        for (size_t row = 0; row < rows; row++)
            for (size_t k = 0; k < width; k++)
                if (memcmp(address(a, i, row, k), address(b, i, row, k), bytes) != 0)
                    return false;
    }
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
    const problem *p = c->problem;
    const layout *l = &c->layout;
    char arrangements[VALUE + 1] = {0};
    for (array a = 0; a < VALUE; a++)
        arrangements[a] = "CPTSR-"[c->buffer[a].view.data ? l->arrangement[a] : ARRANGEMENTS];
    (void)snprintf(text, sizeof text,
                   "%s: %s [%s, %s, %zu x %zu, features %#llx, seed %llu; inner %zu, arrays %s, "
                   "outputs %#x, overwritten %#x, gap %zu%s]",
                   p->loss->name, fault, loss_isa(), traits(p->input[PREDICTION].type)->name,
                   p->rows, p->classes, (unsigned long long)p->features,
                   (unsigned long long)p->seed, l->inner, arrangements, l->outputs, l->overwritten,
                   l->gap, l->accumulates ? ", accumulating" : "");
    return text;
}

static const char *describe_error(const call *c, array a, size_t row, size_t k, expected exact)
{
    const problem *p = c->problem;
    const values *t = &p->input[p->input[LABEL].data ? LABEL : TARGET];
    const double result = call_result(c, a, row, k);
    char text[512];
    (void)snprintf(text, sizeof text,
                   "%s[%zu, %zu] is %.17g, not %.17g (%.3g times the error allowed) at z = %.17g, "
                   "t = %.17g",
                   array_names[a], row, k, result, exact.value,
                   error_share(result, exact, c->buffer[a].view.type),
                   p->rows ? p->input[PREDICTION].data[row * p->classes + k] : NAN,
                   p->rows && t->data ? t->data[index_of(p, t->extent, row, k)] : NAN);
    return describe(c, text);
}

static expected added(const problem *p, expected x, double before)
{
    x.value += before;
    x.tolerance += isfinite(x.value) ? traits(arithmetic(p))->epsilon * fabs(x.value) : 0;
    return x;
}

static const char *judge_output(call *c, array a, const expected *exact)
{
    const problem *p = c->problem;
    const size_t rows = rows_of(p, extent_of(p, a));
    const size_t width = classes_of(p, extent_of(p, a));
    const loss_type type = c->buffer[a].view.type;
    for (size_t row = 0; row < rows; row++)
        for (size_t k = 0; k < width; k++, exact++) {
            const expected wanted = is_accumulated(c, a) ? added(p, *exact, prior(row, k)) : *exact;
            const double share = error_share(call_result(c, a, row, k), wanted, type);
            if (share > c->worst[a])
                c->worst[a] = share;
            if (share > 1)
                return describe_error(c, a, row, k, wanted);
        }
    const bool in_place = a == GRADIENT && c->layout.overwritten;
    grid_remember_items(&c->buffer[in_place ? (array)__builtin_ctz(c->layout.overwritten) : a]);
    return NULL;
}

const char *call_judge(call *c, const answer *exact)
{
    for (array a = INPUTS; a < ARRAYS; a++) {
        const char *fault = c->buffer[a].view.data ? judge_output(c, a, exact->output[a]) : NULL;
        if (fault)
            return fault;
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
    call_free(c);
    return fault;
}
