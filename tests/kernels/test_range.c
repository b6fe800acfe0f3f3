/* Every loss, swept in small steps through the underflow and the overflow of its exponentials. The
 * windows in which a formula goes wrong there are too narrow for random problems to find.
 *
 * MPFR is too slow for every step, so the library runs the whole sweep first. The reference then
 * judges the steps around each one at which a result becomes 0, subnormal, infinite or NaN, or
 * stops being so. */
#include "harness/suite.h"

enum { STEPS_PER_UNIT = 8, WINDOW = 2 * STEPS_PER_UNIT, VARIANTS = 6 };

/* A row is base + slope x at the step x. Classes after the third repeat it. */
typedef struct path {
    double base[3], slope[3];
} path;

static const path logits[] = {{{0, 0, 0}, {0, 0, 1}},
                              {{0, 1, 0}, {0, 0, 1}},
                              {{0, 1, 3}, {1, 1, 1}},
                              {{0, 1, 0}, {0, 1, -1}},
                              {{0, 1, 0}, {0, 0, 0}}};

typedef struct sweep {
    const objective *loss;
    loss_type type;
    feature_set features;
    uint64_t seed;
    const path *student, *teacher;
} sweep;

static double along(const path *line, size_t k, double x)
{
    return line->base[k < 2 ? k : 2] + line->slope[k < 2 ? k : 2] * x;
}

static double prediction_at(const sweep *s, size_t k, double x)
{
    if (s->loss->activation == LOSS_SOFTMAX || s->loss->activation == LOSS_LOG_SOFTMAX ||
        HAS_TRAIT(s->loss, labels_only))
        return along(s->student, k, x);
    if (takes_probabilities(s->loss))
        return exp(-fabs(x));
    return HAS_TRAIT(s->loss, on_probabilities) ? -fabs(x) : x;
}

/* A mean's target may be so small or large that it brings an exponential back into range. */
static double target_at(const sweep *s, size_t k, double x)
{
    const double largest = traits(s->type)->largest;
    if (HAS_TRAIT(s->loss, between_logits))
        return along(s->teacher, k, x);
    if (s->features & LOG_TARGET)
        return k ? -fabs(x) / (double)k : -1;
    if (HAS_TRAIT(s->loss, log_link))
        return k == 0 ? pow(largest, -0.8) : k == 1 ? 0.3 : pow(largest, 0.25);
    return k == 0 ? 1 : k == 1 && s->seed % 2 ? 0.3 : 0;
}

/* The options and the other arrays are random. */
static problem steps_of(const sweep *s, ptrdiff_t first, size_t count, size_t classes)
{
    problem p = problem_random(s->loss, s->type, count, classes, s->features, s->seed);
    for (size_t i = 0; i < count * classes; i++) {
        const double x = (double)(first + (ptrdiff_t)(i / classes)) / STEPS_PER_UNIT;
        p.input[PREDICTION].data[i] = round_to(s->type, prediction_at(s, i % classes, x));
        if (p.input[TARGET].data)
            p.input[TARGET].data[i] = round_to(s->type, target_at(s, i % classes, x));
        if (p.input[LABEL].data)
            p.input[LABEL].data[i / classes] = (double)(s->seed % 3);
    }
    return p;
}

static bool changes_kind(const call *c, size_t row)
{
    for (const grid *g = c->buffer + TERMS; g < c->buffer + VALUE; g++)
        for (size_t k = 0; k < g->columns; k++) {
            const double now = grid_get(g, item_of(g, row, k));
            const double before = grid_get(g, item_of(g, row - 1, k));
            if (isnan(now) != isnan(before) || isinf(now) != isinf(before) ||
                (now == 0) != (before == 0))
                return true;
        }
    return false;
}

/* Where an exponential overflows no bound is promised, but a result that fits is still finite. */
static void require_finite(const call *c, const answer *exact)
{
    const problem *p = c->problem;
    for (array a = TERMS; a < VALUE; a++) {
        const size_t width = c->buffer[a].columns;
        for (size_t i = 0; i < c->buffer[a].count; i++) {
            const double result = grid_get(&c->buffer[a], i);
            const double right = exact->output[a][i].value;
            REQUIRE(isfinite(result) || !(fabs(right) < 0.99 * limits_of(p)->largest),
                    "%s[%zu] is %g, not %g, at z = %.9g [%s]", array_names[a], i % width, result,
                    right, p->input[PREDICTION].data[width > 1 ? i : i * p->classes + 2],
                    problem_name(p));
        }
    }
}

static void judge_window(const sweep *s, ptrdiff_t first, size_t classes)
{
    static const layout layouts[] = {{0}, {.outputs = FIRST_ORDER}};
    problem p = steps_of(s, first, WINDOW, classes);
    answer exact = reference_with_flushing(&p);
    /* A softmax's Hessian sums over the classes, and each part may be flushed by itself. */
    for (size_t i = 0; s->loss->activation == LOSS_SOFTMAX && i < exact.count[HESSIAN]; i++)
        exact.output[HESSIAN][i].tolerance +=
            LAST_FACTOR * (double)classes * traits(s->type)->smallest;
    for (size_t i = 0; i < (s->loss->function ? COUNT(layouts) : 1); i++) {
        call *c = run(&p, layouts[i]);
        require_finite(c, &exact);
        require_no_fault(call_judge(c, &exact));
    }
    problem_release(&p);
}

static void run_sweep(const sweep *s)
{
    /* Far enough for the square root of an exponential to overflow. */
    const ptrdiff_t end = (ptrdiff_t)(2.5 * log(traits(s->type)->largest) * STEPS_PER_UNIT);
    problem p = steps_of(s, -end, 2 * (size_t)end, 3);
    call *c = run(&p, (layout){0});
    for (size_t row = 1; row < p.rows; row++)
        if (changes_kind(c, row) || row == 1) {
            /* Rows of many classes take other loops. */
            const size_t classes = s->loss->activation >= LOSS_SOFTMAX && row % 4 == 0 ? 40 : 3;
            judge_window(s, (ptrdiff_t)row - end - WINDOW / 2, classes);
            row += WINDOW / 2 - 1;
        }
    problem_release(&p);
}

TEST_EACH(results_that_fit_are_finite, 2 * LOSS_COUNT)
{
    /* These only scale a result after it is made, or concern the data's form. */
    const feature_set unswept = ROW_WEIGHTS | ELEMENT_WEIGHTS | NEGATIVE_WEIGHTS | CLASS_WEIGHTS |
                                GRADIENT_SCALE | DIRECTED | IGNORED_ROWS | POS_WEIGHT_ARRAY |
                                LEVEL_ARRAY | MASKS | EXTREME | MIXED_TYPES | IN_DOUBLE;
    sweep s = {&losses[_i / 2], real_type(_i)};
    const size_t paths = s.loss->activation >= LOSS_SOFTMAX ? COUNT(logits) - 1 : 1;
    const size_t teachers = HAS_TRAIT(s.loss, between_logits) ? COUNT(logits) : 1;
    uint64_t state = _i;
    for (size_t i = 0; i < VARIANTS * paths; i++) {
        const feature_set drawn = i < teachers ? 0 : random_bits(&state) & ~unswept;
        s.features = (drawn | SUMMED) & features_of(s.loss);
        s.seed = i;
        s.student = &logits[i / teachers % paths];
        s.teacher = &logits[i % teachers];
        if (!skipped(i + 7, 8))
            run_sweep(&s);
    }
}
