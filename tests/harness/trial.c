#include "harness/trial.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/harness.h"
#include "reference/storage.h"

enum { POISON = 0x7B };

#define REPORT(t, ...) ((t)->fault[0] ? 0 : snprintf((t)->fault, sizeof(t)->fault / 2, __VA_ARGS__))

bool one_in(trial *t, size_t n) { return random_below(&t->random, n) == 0; }
double uniform(trial *t, double low, double high) { return random_between(&t->random, low, high); }

grid *add_input(trial *t, loss_type type, size_t a, size_t b, size_t c)
{
    static const int orders[][3] = {{2, 1, 0}, {1, 2, 0}, {2, 0, 1}, {0, 1, 2}}; /* fastest first */
    grid *g = &t->grids[t->grid_count++];
    *g = (grid){{a, b, c}, .view = {.type = type, .strided = one_in(t, 2)}};
    const int *order = g->view.strided ? PICK(t, orders) : orders[0];
    ptrdiff_t reach = 1;
    for (int i = 0; i < 3; i++) {
        const ptrdiff_t n = (ptrdiff_t)g->extent[order[i]];
        const ptrdiff_t step = reach + (g->view.strided && one_in(t, 4));
        const bool reversed = g->view.strided && one_in(t, 8);
        g->view.stride[order[i]] = n == 1 ? 0 : reversed ? -step : step;
        reach += step * (n - (n > 0));
    }
    grid_allocate(g, one_in(t, 4), POISON); /* at times unaligned */
    return g;
}

grid *add_output(trial *t, size_t a, size_t b, size_t c)
{
    static const loss_type types[] = {LOSS_FLOAT32, LOSS_FLOAT64, LOSS_BFLOAT16, LOSS_FLOAT16};
    if (one_in(t, 6))
        return NULL;
    grid *g = add_input(t, one_in(t, 5) ? PICK(t, types) : t->type, a, b, c);
    g->is_output = true;
    return g;
}

loss_type label_type(trial *t, size_t bound)
{
    return bound < UINT8_MAX && one_in(t, 3) ? LOSS_UINT8 : one_in(t, 3) ? LOSS_INT32 : LOSS_INT64;
}

void run_trial(trial_body *body, trial *t)
{
    t->random = t->seed;
    t->grid_count = 0;
    t->fault[0] = '\0';
    t->options = (loss_options)LOSS_INIT(loss_options);
    t->options.flags = one_in(t, 10) ? LOSS_DOUBLE_ARITHMETIC : 0;
    t->epsilon = t->type == LOSS_FLOAT64 || t->options.flags ? DBL_EPSILON : FLT_EPSILON;
    body(t);
    for (size_t i = 0; i < t->grid_count; i++)
        grid_free(&t->grids[i]);
    const size_t used = strlen(t->fault);
    if (used)
        (void)snprintf(t->fault + used, sizeof t->fault - used, " [%s, %zu x %zu x %zu, seed %llu]",
                       traits(t->type)->name, t->extent[0], t->extent[1], t->extent[2],
                       (unsigned long long)t->seed);
}

bool call_twice(trial *t, loss_status (*entry)(const void *job, const loss_options *options),
                const void *job)
{
    if (t->spoil)
        t->spoil(t);
    const size_t count = t->grid_count;
    for (size_t i = 0; i < count; i++)
        grid_remember(&t->grids[i]);

    t->status = entry(job, &t->options);
    const double value = t->totals[0];
    for (size_t i = 0; i < count; i++) {
        const grid *g = &t->grids[i];
        if (!g->is_output)
            continue;
        grid_remember_items(g);
        if (!grid_is_unchanged(g))
            (void)REPORT(t, "array %zu was written between its items", i);
        memset(g->memory, POISON, g->bytes);
    }
    loss_options threaded = t->options;
    threaded.parallel_for = t->parallel_for;
    threaded.parallel_context = t->parallel_context;
    if (entry(job, &threaded) != t->status || (value != t->totals[0] && !isnan(value)))
        (void)REPORT(t, "threads change the status or the value");
    for (size_t i = 0; i < count; i++) {
        const grid *g = &t->grids[i];
        if ((t->status == LOSS_OK || !g->is_output) && !grid_is_unchanged(g))
            (void)REPORT(t, "array %zu changed in a second call, with threads", i);
    }
    if (t->status != LOSS_OK && !t->spoil)
        (void)REPORT(t, "%s", loss_last_error());
    return !t->spoil && !t->fault[0];
}

static void judge(trial *t, bool is_gradient, const char *name, size_t item, double result,
                  loss_type type, real exact, long double allowance)
{
    const double value = to_double(exact);
    const double flushed = 0x1p16 * (t->epsilon == FLT_EPSILON ? FLT_MIN : DBL_MIN);
    const expected e = {value, isfinite(value) ? to_double(sub(exact, number(value))) : 0,
                        (double)(allowance * t->epsilon) + (allowance > 0 ? flushed : 0)};
    const double most = fmin(traits(type)->largest, t->epsilon == FLT_EPSILON ? FLT_MAX : DBL_MAX);
    const bool fits = fabs(value) < most / 2;
    const double share = t->exponent == 0            ? error_share(result, e, type)
                         : isfinite(result) || !fits ? 0
                                                     : INFINITY;
    if (share > 1)
        (void)REPORT(t, "%s %zu is %.17g, but should be %.17g within %.3g", name, item, result,
                     value, e.tolerance);
    if (traits(type)->epsilon <= t->epsilon && share != 1)
        t->worst[is_gradient] = fmax(t->worst[is_gradient], share);
}

void judge_total(trial *t, const char *name, double result, real exact, long double allowance)
{
    judge(t, false, name, 0, result, LOSS_FLOAT64, exact, allowance);
}

void judge_item(trial *t, bool is_gradient, const grid *g, size_t item, real exact,
                long double allowance)
{
    if (g)
        judge(t, is_gradient, is_gradient ? "gradient item" : "term", item, grid_get(g, item),
              g->view.type, exact, allowance);
}

real weight_of(const reducer *r, size_t term)
{
    if (!r->weights)
        return number(1);
    const size_t row = term / (r->classes * r->inner) * r->inner + term % r->inner;
    return number(grid_get(r->weights, r->weights->extent[1] > 1 ? term : row));
}

reducer add_reduction(trial *t, size_t outer, size_t classes, size_t inner)
{
    loss_options *o = &t->options;
    reducer r = {NULL, classes, inner, number(0), .sum = number(0)};
    const bool scales = t->exponent == 0; /* no factor brings back a term that has overflowed */
    o->reduction = scales ? (int32_t)random_below(&t->random, LOSS_NO_REDUCTION + 1) : LOSS_SUM;
    const bool mean = o->reduction <= LOSS_BATCH_MEAN;
    o->divisor = mean && one_in(t, 4) ? uniform(t, 1, 9) : 0;
    o->gradient_scale = scales && one_in(t, 4) ? uniform(t, -9, 9) : 0;
    if (scales && one_in(t, 2)) {
        const bool finds_divisor = mean && o->divisor == 0;
        grid *w = add_input(t, LOSS_FLOAT32, outer, one_in(t, 2) ? classes : 1, inner);
        for (size_t i = 0; i < w->count; i++)
            grid_set(w, i, one_in(t, 5) ? 0 : uniform(t, finds_divisor ? 0.1 : -2, 2));
        w->view.strided = true; /* which marks weights per element */
        o->sample_weight = input_of(r.weights = w);
    }
    for (size_t i = 0; i < outer * classes * inner; i++)
        r.total_weight = add(r.total_weight, weight_of(&r, i));
    if (o->reduction == LOSS_BATCH_MEAN)
        r.total_weight = quotient(r.total_weight, number((double)classes));
    r.divisor = !mean ? number(1) : o->divisor != 0 ? number(o->divisor) : r.total_weight;
    r.scale = is_zero(r.divisor)
                  ? number(0)
                  : quotient(number(o->gradient_scale != 0 ? o->gradient_scale : 1), r.divisor);
    return r;
}

void judge_term(trial *t, reducer *r, const grid *terms, size_t term, real exact,
                long double allowance)
{
    const real weight = weight_of(r, term);
    const real weighted = times(weight, exact);
    allowance = is_zero(weight) ? 0 : allowance * magnitude(weight);
    judge_item(t, false, terms, term, weighted, allowance);
    r->sum = add(r->sum, weighted);
    r->allowance += allowance + 16 * magnitude(weighted);
}

void judge_totals(trial *t, const reducer *r)
{
    const bool empty = is_zero(r->divisor);
    judge_total(t, "the value", t->totals[0], empty ? number(0) : quotient(r->sum, r->divisor),
                empty ? 0 : r->allowance / magnitude(r->divisor));
    judge_total(t, "the sum", t->totals[1], r->sum, r->allowance);
    judge_total(t, "the total weight", t->totals[2], r->total_weight, 16 * r->total_weight.size);
}
