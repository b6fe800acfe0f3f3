#include "reference/problem.h"

#include <math.h>
#include <stdio.h>

const objective *const losses = loss_catalogue;

feature_set features_of(const objective *l)
{
    feature_set features = (l->options & ~TAKES(entropy_weight)) | EXTREME | MIXED_TYPES |
                           (HAS_TRAIT(l, first_order) ? 0 : DIRECTED);
    const bool on_logarithms = HAS_TRAIT(l, on_probabilities) && l->prediction == RANGE_ANY;
    const bool on_logits = HAS_TRAIT(l, cross_entropy) && l->prediction == RANGE_ANY;
    if (l->activation != LOSS_IDENTITY || HAS_TRAIT(l, labels_only) || on_logarithms || on_logits)
        features |= MASKS;
    if (!l->function)
        return features;
    return features | IN_DOUBLE | NEGATIVE_WEIGHTS | BATCH_MEAN |
           (HAS_TRAIT(l, unlabelled) ? 0 : LABELS) | (HAS_TRAIT(l, per_row) ? 0 : ELEMENT_WEIGHTS) |
           (l->target == RANGE_POSITIVE ? 0 : HARD_TARGETS);
}

bool has_row_terms(const objective *l) { return HAS_TRAIT(l, per_row); }
bool takes_probabilities(const objective *l) { return l->prediction == RANGE_UNIT; }
bool needs_positive_targets(const objective *l) { return l->target == RANGE_POSITIVE; }

bool has_output(const objective *l, array a)
{
    if (a == LOG_SUM_EXP || a == ARG_MAX)
        return HAS_TRAIT(l, summarising);
    if (a == ENTROPIES)
        return HAS_TRAIT(l, summarising) || HAS_TRAIT(l, between_logits);
    if (a == TARGET_GRADIENT)
        return HAS_TRAIT(l, between_logits);
    if (a == HESSIAN && HAS_TRAIT(l, first_order))
        return false;
    return (l->function && a >= INPUTS) || a == GRADIENT;
}

static feature_set applicable(const objective *l, feature_set features)
{
    static const struct {
        feature_set given, adds, removes;
    } rules[] = {
        {IGNORED_ROWS, LABELS, 0},          {LABELS, 0, HARD_TARGETS | ELEMENT_WEIGHTS},
        {NEGATIVE_WEIGHTS, ROW_WEIGHTS, 0}, {ELEMENT_WEIGHTS, 0, ROW_WEIGHTS},
        {SUMMED, 0, BATCH_MEAN | DIVISOR},  {POS_WEIGHT_ARRAY, 0, POS_WEIGHT},
        {LEVEL_ARRAY, 0, TAKES(level)},
    };
    features = (features & features_of(l)) | (HAS_TRAIT(l, labels_only) ? LABELS : 0);
    if (features & NEGATIVE_WEIGHTS && !(features & DIVISOR))
        features |= SUMMED;
    for (size_t i = 0; i < COUNT(rules); i++)
        if (features & rules[i].given)
            features = (features | rules[i].adds) & ~rules[i].removes;
    return features;
}

double *option_field(loss_options *o, size_t option)
{
    return (double *)((char *)o + option_catalogue[option].offset);
}

double option_or(const problem *p, size_t option, double otherwise)
{
    const double value = *option_field((loss_options *)&p->options, option);
    return value != 0 || p->options.flags & option_catalogue[option].flag ? value : otherwise;
}

loss_type arithmetic(const problem *p)
{
    const bool in_double = p->input[PREDICTION].type == LOSS_FLOAT64;
    return in_double || p->options.flags & LOSS_DOUBLE_ARITHMETIC ? LOSS_FLOAT64 : LOSS_FLOAT32;
}

const type_traits *limits_of(const problem *p) { return traits(arithmetic(p)); }

static grid shape(const problem *p, extent e, loss_type type)
{
    const size_t rows = e & PER_ROW ? p->rows : 1, columns = e & PER_CLASS ? p->classes : 1;
    return (grid){rows, columns, rows * columns, e, type};
}

grid output_shape(const problem *p, array a)
{
    if (a >= VALUE)
        return shape(p, SCALAR, LOSS_FLOAT64);
    const bool per_row = a == TERMS ? has_row_terms(p->loss) : a >= LOG_SUM_EXP && a <= ENTROPIES;
    return shape(p, per_row ? PER_ROW : PER_ELEMENT,
                 a == ARG_MAX ? LOSS_INT64 : p->input[PREDICTION].type);
}

double *problem_add(problem *p, array a, extent e, loss_type type)
{
    p->input[a] = shape(p, e, type);
    return p->input[a].data = allocate(p->input[a].count, sizeof(double));
}

problem problem_new(const objective *l, loss_type type, size_t rows, size_t classes)
{
    problem p = {.loss = l, .rows = rows, .classes = classes, .options = LOSS_INIT(loss_options)};
    p.first_allocation = problem_add(&p, PREDICTION, PER_ELEMENT, type);
    return p;
}

void problem_release(const problem *p) { release_from(p->first_allocation); }

const char *problem_name(const problem *p)
{
    static _Thread_local char text[200];
    (void)snprintf(text, sizeof text, "%s, %s, %zu x %zu, features %#llx, seed %llu", p->loss->name,
                   traits(p->input[PREDICTION].type)->name, p->rows, p->classes,
                   (unsigned long long)p->features, (unsigned long long)p->seed);
    return text;
}

/* ---- Random problems ------------------------------------------------------------------------- */

/* SplitMix64. */
uint64_t random_bits(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

size_t random_below(uint64_t *state, size_t bound) { return random_bits(state) % bound; }

double random_between(uint64_t *state, double low, double high)
{
    return low + (high - low) * 0x1p-53 * (double)(random_bits(state) >> 11);
}

#define PICK(state, ...) \
    ((const double[]){__VA_ARGS__}[random_below(state, COUNT(((const double[]){__VA_ARGS__})))])

static bool one_in(uint64_t *state, size_t n) { return random_below(state, n) == 0; }

static void draw_options(problem *p, uint64_t *s)
{
    loss_options *o = &p->options;
    const bool zero_targets = p->features & (LABELS | HARD_TARGETS);
    /* Any other number is drawn from the first row, which suits a positive coefficient. */
    const double choices[1 + OPTION_COUNT][4] = {
        {1e-4, 0.01, 0.5, 2},
        [1 + OPTION_divisor] = {0.3, 1, 7, 1000},
        [1 + OPTION_gradient_scale] = {0.1, -3, 1024, 0},
        [1 + OPTION_label_smoothing] = {0.001, 0.1, 0.25, 1},
        [1 + OPTION_pos_weight] = {0, 0.3, 3, 100},
        [1 + OPTION_log_floor] = {-100, -100, -10, -1.5},
        [1 + OPTION_denominator_floor] = {1e-12, 1e-12, 1e-3, 0.1},
        [1 + OPTION_softcap] = {0.7, 5, 30, 50},
        [1 + OPTION_temperature] = {0.3, 0.5, 2, 7},
        [1 + OPTION_delta] = {0.1, 1.35, 4, INFINITY},
        [1 + OPTION_level] = {0, 0.1, 0.999, 1},
        [1 + OPTION_gamma] = {0, 0.5, 1, 3.3},
        [1 + OPTION_alpha] = {0, 0.25, 0.999, 1},
        [1 + OPTION_beta] = {0.001, 0.3, 0.5, 0.999},
        [1 + OPTION_margin] = {0, 0.3, -1, 5},
        [1 + OPTION_power] = {PICK(s, -1, 0), PICK(s, 0.5, 1), PICK(s, 1.1, 1.9),
                              zero_targets ? 1 : PICK(s, 2, 3)},
    };
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        if (!(p->features >> i & 1) || option_catalogue[i].kind != OPTION_NUMBER)
            continue;
        const double value = choices[choices[1 + i][1] != 0 ? 1 + i : 0][random_below(s, 4)];
        *option_field(o, i) = value;
        if (value == 0 || one_in(s, 2))
            o->flags |= option_catalogue[i].flag;
    }
    if (p->features & IGNORED_ROWS) {
        o->flags |= LOSS_HAS_IGNORE_LABEL;
        o->ignore_label = (int64_t)PICK(s, -100, 0, 255);
    }
    if (p->features & LOG_TARGET)
        o->flags |= LOSS_LOG_TARGET;
    if (p->features & IN_DOUBLE)
        o->flags |= LOSS_DOUBLE_ARITHMETIC;
    if (p->features & BATCH_MEAN)
        o->reduction = LOSS_BATCH_MEAN;
    if (p->features & SUMMED)
        o->reduction = one_in(s, 2) ? LOSS_SUM : LOSS_NO_REDUCTION;
}

static double draw_probability(const problem *p, uint64_t *s)
{
    if (!(p->features & EXTREME))
        return random_between(s, 0.01, 0.99);
    const double small = exp2(random_between(s, -24, -1));
    return PICK(s, 0, 1, small, 1 - small, pow(small, 5), 1 - small * small);
}

static double draw_score(const problem *p, uint64_t *s)
{
    const double x = random_between(s, -4, 4);
    return p->features & EXTREME ? x * PICK(s, 0, 1e-9, 1e-4, 0.02, 0.25, 1, 4, 10) : x;
}

static double draw_prediction(const problem *p, uint64_t *s)
{
    const bool logarithm = HAS_TRAIT(p->loss, on_probabilities);
    if (takes_probabilities(p->loss))
        return draw_probability(p, s);
    return logarithm ? -fabs(draw_score(p, s)) : draw_score(p, s);
}

static double draw_target(const problem *p, uint64_t *s)
{
    const objective *l = p->loss;
    const bool hard = p->features & HARD_TARGETS;
    if (HAS_TRAIT(l, between_logits))
        return draw_score(p, s);
    if (hard || has_row_terms(l) || l->activation != LOSS_IDENTITY || l->target == RANGE_UNIT) {
        const double t = hard || one_in(s, 4) ? PICK(s, 0, 1) : draw_probability(p, s);
        return p->features & LOG_TARGET ? log(t) : t;
    }
    if (l->target == RANGE_ANY)
        return draw_score(p, s);
    return fabs(draw_score(p, s)) + (needs_positive_targets(l) || p->options.power >= 2 ? 0.01 : 0);
}

static double draw_label(const problem *p, uint64_t *s)
{
    if (p->features & IGNORED_ROWS && one_in(s, 3))
        return (double)p->options.ignore_label;
    return (double)(one_in(s, 8) ? p->classes - 1 : random_below(s, p->classes));
}

static double draw_weight(const problem *p, uint64_t *s)
{
    return one_in(s, 5) ? 0 : random_between(s, p->features & NEGATIVE_WEIGHTS ? -3 : 0.1, 3);
}

static double draw_pos_weight(const problem *p, uint64_t *s) { return fabs(draw_weight(p, s)); }

static void fill(problem *p, array a, extent e, loss_type type,
                 double (*draw)(const problem *, uint64_t *), uint64_t *s)
{
    const loss_type computed = a == LABEL ? type : arithmetic(p);
    double *x = problem_add(p, a, e, type);
    const size_t width = p->input[a].columns;
    for (size_t row = 0; row < p->input[a].rows; row++)
        for (size_t k = 0; k < width; k++, x++)
            if (row >= PERIOD)
                *x = *(x - PERIOD * width);
            else
                *x = k >= PERIOD ? x[-PERIOD] : round_to(type, round_to(computed, draw(p, s)));
}

/* Any floating type or, if `last` says so, an integer one. */
static loss_type draw_type(const problem *p, loss_type last, uint64_t *s)
{
    return p->features & MIXED_TYPES ? (loss_type)(1 + random_below(s, last))
                                     : p->input[PREDICTION].type;
}

/* With mixed types, the narrowest that holds every label. */
static loss_type draw_label_type(const problem *p, uint64_t *s)
{
    const int64_t ignored = p->options.ignore_label;
    if (p->features & MIXED_TYPES && p->classes <= 256 && ignored >= 0 && one_in(s, 2))
        return p->classes <= 2 && ignored <= 1 ? LOSS_BOOL : LOSS_UINT8;
    return one_in(s, 2) ? LOSS_INT32 : LOSS_INT64;
}

/* Masks a quarter of the classes, but never the first two, a label, or one with a target. */
static void draw_masks(problem *p, uint64_t *s)
{
    const bool logarithm = p->features & LOG_TARGET || HAS_TRAIT(p->loss, between_logits);
    const double *label = p->input[LABEL].data;
    double *target = p->input[TARGET].data;
    const uint64_t seed = random_bits(s);
    for (size_t row = 0; row < p->rows; row++)
        for (size_t k = 2; k < p->classes; k++) {
            uint64_t here = seed + row % PERIOD * PERIOD + k % PERIOD;
            if (!one_in(&here, 4) || (label && label[row] == (double)k))
                continue;
            p->input[PREDICTION].data[row * p->classes + k] = -INFINITY;
            if (target)
                target[row * p->classes + k] = logarithm ? -INFINITY : 0;
        }
}

problem problem_exactly(const objective *l, loss_type type, size_t rows, size_t classes,
                        feature_set features, uint64_t seed)
{
    problem p = problem_new(l, type, rows, classes);
    p.features = features;
    p.seed = seed;
    uint64_t *s = &seed;
    const bool whole_targets = features & HARD_TARGETS && !HAS_TRAIT(l, unlabelled);
    const loss_type last_weight = features & NEGATIVE_WEIGHTS ? LOSS_INT64 : LOSS_BOOL;
    const extent parameters = one_in(s, 3) ? PER_ELEMENT : PER_CLASS;

    draw_options(&p, s);
    fill(&p, PREDICTION, PER_ELEMENT, type, draw_prediction, s);
    if (features & LABELS || HAS_TRAIT(l, labels_only))
        fill(&p, LABEL, PER_ROW, draw_label_type(&p, s), draw_label, s);
    else if (l->function && !HAS_TRAIT(l, targetless))
        fill(&p, TARGET, PER_ELEMENT, draw_type(&p, whole_targets ? LOSS_BOOL : LOSS_FLOAT16, s),
             draw_target, s);
    if (features & DIRECTED)
        fill(&p, DIRECTION, PER_ELEMENT, draw_type(&p, LOSS_FLOAT16, s), draw_score, s);
    if (features & (ROW_WEIGHTS | ELEMENT_WEIGHTS))
        fill(&p, SAMPLE_WEIGHT, features & ROW_WEIGHTS ? PER_ROW : PER_ELEMENT,
             draw_type(&p, last_weight, s), draw_weight, s);
    if (features & CLASS_WEIGHTS)
        fill(&p, CLASS_WEIGHT, PER_CLASS, draw_type(&p, last_weight, s), draw_weight, s);
    if (features & POS_WEIGHT_ARRAY)
        fill(&p, POS_WEIGHTS, parameters, draw_type(&p, LOSS_BOOL, s), draw_pos_weight, s);
    if (features & LEVEL_ARRAY)
        fill(&p, LEVELS, parameters, draw_type(&p, LOSS_FLOAT16, s), draw_probability, s);
    if (features & MASKS)
        draw_masks(&p, s);
    return p;
}

problem problem_random(const objective *l, loss_type type, size_t rows, size_t classes,
                       feature_set features, uint64_t seed)
{
    return problem_exactly(l, type, rows, classes, applicable(l, features), seed);
}

/* A row's weight is sum(w t) / sum(t), which has no limit as all of t vanishes. */
static bool decides_row_weight(const problem *p, size_t i)
{
    const double *row = p->input[TARGET].data + i - i % p->classes;
    size_t top = 0;
    for (size_t k = 1; k < p->classes; k++)
        top = row[k] > row[top] ? k : top;
    return top == i % p->classes || row[top] < 1e-9;
}

void problem_add_subnormals(problem *p, array a, size_t n)
{
    const grid *v = &p->input[a];
    const type_traits *stored = traits(v->type);
    /* A double is rounded as it is read into float arithmetic, and may be flushed. */
    if (stored->epsilon == 0 || stored->epsilon < limits_of(p)->epsilon)
        return;
    const size_t width = v->columns;
    const double least = stored->smallest * stored->epsilon;
    for (size_t i = 0; i < v->count; i++) {
        uint64_t here = (p->seed * ARRAYS + a) * PERIOD * PERIOD + i / width % PERIOD * PERIOD +
                        i % width % PERIOD;
        const double units = floor(pow(stored->epsilon, -random_between(&here, 0, 1)));
        const bool masked = a <= TARGET && p->input[PREDICTION].data[i] == -INFINITY;
        const bool weighs = a == TARGET && has_row_terms(p->loss) && p->input[CLASS_WEIGHT].data;
        if (one_in(&here, n) && !masked && !(weighs && decides_row_weight(p, i)))
            v->data[i] = copysign(least * (one_in(&here, 4) ? 1 : units), v->data[i]);
    }
}
