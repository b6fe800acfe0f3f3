#include "harness/trial.h"

#include <float.h>
#include <stdio.h>

enum { POISON = 0x7B };

bool one_in(trial *t, size_t n) { return random_below(&t->random, n) == 0; }
double uniform(trial *t, double low, double high) { return random_between(&t->random, low, high); }

grid *add_input(trial *t, loss_type type, size_t outer, size_t columns, size_t inner)
{
    static const int orders[][3] = {{2, 1, 0}, {1, 2, 0}, {2, 0, 1}, {0, 1, 2}}; /* fastest first */
    const size_t lengths[] = {outer, columns, inner}, rows = outer * inner;
    grid *g = &t->grids[t->grid_count++];
    *g = (grid){rows,         columns,        rows * columns,
                .type = type, .inner = inner, .strided = one_in(t, 2)};
    const int *order = g->strided ? PICK(t, orders) : orders[0];
    ptrdiff_t reach = 1;
    for (int i = 0; i < 3; i++) {
        const ptrdiff_t n = (ptrdiff_t)lengths[order[i]];
        const ptrdiff_t step = reach + (g->strided && one_in(t, 4));
        const bool reversed = g->strided && one_in(t, 8);
        g->stride[order[i]] = n == 1 ? 0 : reversed ? -step : step;
        reach += step * (n - (n > 0));
    }
    grid_place(g, one_in(t, 4), POISON); /* at times unaligned */
    return g;
}

grid *add_output(trial *t, size_t outer, size_t columns, size_t inner)
{
    static const loss_type types[] = {LOSS_FLOAT32, LOSS_FLOAT64, LOSS_BFLOAT16, LOSS_FLOAT16};
    if (one_in(t, 6))
        return NULL;
    t->is_output[t->grid_count] = true;
    return add_input(t, one_in(t, 5) ? PICK(t, types) : t->type, outer, columns, inner);
}

loss_type label_type(trial *t, size_t bound)
{
    return bound < UINT8_MAX && one_in(t, 3) ? LOSS_UINT8 : one_in(t, 3) ? LOSS_INT32 : LOSS_INT64;
}

void run_trial(trial_body *body, trial *t)
{
    const void *first = allocate(0, 1);
    (void)snprintf(t->name, sizeof t->name, "%s, %zu x %zu x %zu, seed %llu, exponent %g",
                   traits(t->type)->name, t->extent[0], t->extent[1], t->extent[2],
                   (unsigned long long)t->seed, t->exponent);
    t->random = t->seed;
    t->options = (loss_options)LOSS_INIT(loss_options);
    t->options.flags = one_in(t, 10) ? LOSS_DOUBLE_ARITHMETIC : 0;
    t->epsilon = t->type == LOSS_FLOAT64 || t->options.flags ? DBL_EPSILON : FLT_EPSILON;
    body(t);
    release_from(first);
}

void run_trials(trial_body *body, const size_t shape[4])
{
    static const loss_type types[] = {LOSS_FLOAT32, LOSS_FLOAT64, LOSS_FLOAT32, LOSS_BFLOAT16,
                                      LOSS_FLOAT64, LOSS_FLOAT32, LOSS_FLOAT16};
    const size_t a = shape[0], b = shape[1], c = shape[2], seeds = shape[3];
    loss_pool *pool = pool_of(2);
    for (size_t i = 0; i < (quick() ? (seeds + 3) / 4 : seeds); i++)
        run_trial(body, &(trial){types[i % COUNT(types)], {a, b, c}, i + 1000 * (a + b + c), pool});
}

void sweep_trials(trial_body *body, size_t a, size_t b, size_t c, loss_type type)
{
    const type_traits *limits = traits(type);
    const double ends[] = {log(limits->smallest * limits->epsilon), log(limits->smallest),
                           log(limits->largest)};
    uint64_t seed = 0;
    for (size_t i = 0; i < 3 * COUNT(ends); i++)
        for (int step = -128; step < 128; step += quick() ? 16 : 1) {
            const double exponent = ldexp(ends[i / 3], (int)(i % 3) - 1) + step / 32.0;
            run_trial(body, &(trial){type, {a, b, c}, seed++, .exponent = exponent});
        }
}

bool call_twice(trial *t, loss_status (*entry)(const void *job, const loss_options *options),
                const void *job)
{
    if (t->spoil)
        t->spoil(t);
    for (size_t i = 0; i < t->grid_count; i++)
        grid_remember(&t->grids[i]);

    t->status = entry(job, &t->options);
    REQUIRE(t->status == LOSS_OK || t->spoil, "%s [%s]", loss_last_error(), t->name);
    const double value = t->totals[0];
    for (size_t i = 0; i < t->grid_count; i++) {
        const grid *g = &t->grids[i];
        if (!t->is_output[i])
            continue;
        grid_remember_items(g);
        REQUIRE(grid_is_unchanged(g), "array %zu was written between its items [%s]", i, t->name);
        memset(g->memory, POISON, g->bytes);
    }
    loss_options threaded = t->options;
    t->pool ? use_pool(&threaded, t->pool) : (void)use_backwards_loop(&threaded);
    REQUIRE(entry(job, &threaded) == t->status && (value == t->totals[0] || isnan(value)),
            "threads change the status or the value [%s]", t->name);
    for (size_t i = 0; i < t->grid_count; i++)
        REQUIRE((t->status != LOSS_OK && t->is_output[i]) || grid_is_unchanged(&t->grids[i]),
                "array %zu changed in a second call, with threads [%s]", i, t->name);
    return !t->spoil;
}

static void judge(trial *t, const char *name, size_t item, double result, loss_type type,
                  real exact, long double allowance)
{
    const double value = to_double(exact);
    const double flushed = 0x1p16 * (t->epsilon == FLT_EPSILON ? FLT_MIN : DBL_MIN);
    const expected e = {value, isfinite(value) ? to_double(sub(exact, number(value))) : 0,
                        (double)(allowance * t->epsilon) + (allowance > 0 ? flushed : 0)};
    const double most = fmin(traits(type)->largest, t->epsilon == FLT_EPSILON ? FLT_MAX : DBL_MAX);
    const bool fits = fabs(value) < most / 2;
    const bool wrong =
        t->exponent == 0 ? error_share(result, e, type) > 1 : fits && !isfinite(result);
    REQUIRE(!wrong, "%s %zu is %.17g, but should be %.17g within %.3g [%s]", name, item, result,
            value, e.tolerance, t->name);
}

void judge_total(trial *t, const char *name, double result, real exact, long double allowance)
{
    judge(t, name, 0, result, LOSS_FLOAT64, exact, allowance);
}

void judge_item(trial *t, const grid *g, size_t item, real exact, long double allowance)
{
    if (g)
        judge(t, g == t->terms ? "term" : "gradient item", item, grid_get(g, item), g->type, exact,
              allowance);
}

real weight_of(const trial *t, size_t term)
{
    const grid *w = t->weights;
    return number(w ? grid_get(w, w->columns > 1 ? term : term / t->terms_per_row) : 1);
}

void add_terms(trial *t, size_t outer, size_t columns, size_t inner)
{
    loss_options *o = &t->options;
    t->terms = add_output(t, outer, columns, inner);
    t->terms_per_row = columns;
    t->total_weight = t->sum = number(0);
    const bool scales = t->exponent == 0; /* no factor brings back a term that has overflowed */
    o->reduction = scales ? (int32_t)random_below(&t->random, LOSS_NO_REDUCTION + 1) : LOSS_SUM;
    const bool mean = o->reduction <= LOSS_BATCH_MEAN;
    o->divisor = mean && one_in(t, 4) ? uniform(t, 1, 9) : 0;
    o->gradient_scale = scales && one_in(t, 4) ? uniform(t, -9, 9) : 0;
    if (scales && one_in(t, 2)) {
        const bool finds_divisor = mean && o->divisor == 0;
        grid *w = add_input(t, LOSS_FLOAT32, outer, one_in(t, 2) ? columns : 1, inner);
        for (size_t i = 0; i < w->count; i++)
            grid_set(w, i, one_in(t, 5) ? 0 : uniform(t, finds_divisor ? 0.1 : -2, 2));
        w->strided = true; /* which marks weights per element */
        o->sample_weight = input_of(t->weights = w);
    }
    for (size_t i = 0; i < outer * columns * inner; i++)
        t->total_weight = add(t->total_weight, weight_of(t, i));
    if (o->reduction == LOSS_BATCH_MEAN)
        t->total_weight = quotient(t->total_weight, number((double)columns));
    t->divisor = !mean ? number(1) : o->divisor != 0 ? number(o->divisor) : t->total_weight;
    t->scale = is_zero(t->divisor)
                   ? number(0)
                   : quotient(number(o->gradient_scale != 0 ? o->gradient_scale : 1), t->divisor);
}

void judge_term(trial *t, size_t term, real exact, long double allowance)
{
    const real weight = weight_of(t, term);
    const real weighted = times(weight, exact);
    allowance = is_zero(weight) ? 0 : allowance * magnitude(weight);
    judge_item(t, t->terms, term, weighted, allowance);
    t->sum = add(t->sum, weighted);
    t->allowance += allowance + 16 * magnitude(weighted);
}

void judge_totals(trial *t)
{
    const bool empty = is_zero(t->divisor);
    judge_total(t, "the value", t->totals[0], empty ? number(0) : quotient(t->sum, t->divisor),
                empty ? 0 : t->allowance / magnitude(t->divisor));
    judge_total(t, "the sum", t->totals[1], t->sum, t->allowance);
    judge_total(t, "the total weight", t->totals[2], t->total_weight, 16 * t->total_weight.size);
}
