#include "accuracy.h"

#include <math.h>
#include <stdio.h>

static void note(const call *c, array a, const expected *exact, worst *w)
{
    const problem *p = c->problem;
    const grid *g = &c->buffer[a];
    const type_traits *t = limits_of(p);
    w->measured |= g->count > 0;
    for (size_t i = 0; i < g->count; i++) {
        const double result = grid_get(g, i);
        const double error = BOUND * error_share(result, exact[i], g->type);
        /* A result that may be flushed to 0 passes or fails, but says nothing of rounding. */
        const bool tiny = fabs(exact[i].value) < t->smallest / t->epsilon;
        if (error <= w->error || (tiny && error <= BOUND))
            continue;
        w->error = error;
        (void)snprintf(w->where, sizeof w->where, "%s, %s, item %zu: %.17g for %.17g", loss_isa(),
                       problem_name(p), i, result, exact[i].value);
    }
}

static void measure(const problem *p, const answer *exact, const layout *l, record *r)
{
    call *c = call_new(p, l);
    if (call_run(c) != LOSS_OK)
        note_refusal(r);
    for (size_t i = 0; i < FIGURES; i++)
        note(c, measured_outputs[i], exact->output[measured_outputs[i]], &r->of[i]);
    release_from(c);
}

/* Half of the problems have no option, and the others about a quarter of those that apply. */
static problem draw(const objective *l, loss_type type, uint64_t seed)
{
    uint64_t state = ~seed;
    feature_set features = random_bits(&state) & (LABELS | HARD_TARGETS | EXTREME);
    if (seed % 2) {
        const feature_set half = random_bits(&state);
        features |= half & random_bits(&state) & ~(MIXED_TYPES | IN_DOUBLE);
    }
    const size_t classes = 1 + random_below(&state, random_below(&state, 4) ? 8 : PERIOD);
    const size_t rows = 1 + random_below(&state, 1 + PERIOD / classes);
    return problem_random(l, type, rows, classes, features, seed);
}

void sample(const objective *l, loss_type type, size_t elements, record *r)
{
    /* Every output at once, and the two that have loops of their own. */
    static const layout layouts[] = {{0}, {.outputs = FIRST_ORDER}};
    for (uint64_t seed = 0, done = 0; done < elements; seed++) {
        problem p = draw(l, type, seed);
        answer exact = reference_with_flushing(&p);
        for (size_t isa = 0; isa < isa_count(); isa++) {
            use_isa(isa);
            for (size_t i = 0; i < COUNT(layouts); i++)
                measure(&p, &exact, &layouts[i], r);
        }
        done += p.rows * p.classes;
        problem_release(&p);
    }
}
