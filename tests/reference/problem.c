#include "reference/problem.h"

#include "reference/storage.h"

#include <math.h>
#include <stdlib.h>

enum {
    ANY = DIRECTED | EXTREME | MIXED_TYPES,
    DENSE = ANY | IN_DOUBLE | HARD_TARGETS | ROW_WEIGHTS | NEGATIVE_WEIGHTS | BATCH_MEAN | SUMMED |
            DIVISOR | GRADIENT_SCALE,
    ROWS = DENSE | LABELS | IGNORED_ROWS | CLASS_WEIGHTS,
    ELEMENTS = ROWS | ELEMENT_WEIGHTS,
    BINARY = ELEMENTS | SMOOTHING | POS_WEIGHT | POS_WEIGHT_ARRAY,
    FLOORS = LOG_FLOOR | DENOMINATOR_FLOOR,
};

const objective losses[] = {
    {"squared", LOSS_SQUARED_ERROR, LOSS_IDENTITY, ELEMENTS},
    {"sigmoid + squared", LOSS_SQUARED_ERROR, LOSS_SIGMOID, ELEMENTS | MASKS},
    {"softmax + squared", LOSS_SQUARED_ERROR, LOSS_SOFTMAX, ELEMENTS | MASKS},
    {"half squared", LOSS_HALF_SQUARED_ERROR, LOSS_IDENTITY, ELEMENTS},
    {"sigmoid + half squared", LOSS_HALF_SQUARED_ERROR, LOSS_SIGMOID, ELEMENTS | MASKS},
    {"softmax + half squared", LOSS_HALF_SQUARED_ERROR, LOSS_SOFTMAX, ELEMENTS | MASKS},
    {"binary", LOSS_BINARY_CROSS_ENTROPY, LOSS_IDENTITY, BINARY | FLOORS},
    {"sigmoid + binary", LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID, BINARY | MASKS},
    {"softmax + binary", LOSS_BINARY_CROSS_ENTROPY, LOSS_SOFTMAX, BINARY | MASKS},
    {"categorical", LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_IDENTITY, ROWS | SMOOTHING | FLOORS},
    {"sigmoid + categorical", LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SIGMOID,
     ROWS | SMOOTHING | MASKS},
    {"softmax + categorical", LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX,
     ROWS | SMOOTHING | MASKS | SOFTCAP | TEMPERATURE | Z_LOSS},
    {"NLL", LOSS_NLL, LOSS_IDENTITY, ROWS | SMOOTHING | MASKS},
    {"KL", LOSS_KL_DIVERGENCE, LOSS_IDENTITY, DENSE | LOG_TARGET | MASKS},
    {"softmax + KL", LOSS_KL_DIVERGENCE, LOSS_SOFTMAX, DENSE | TEMPERATURE | MASKS},
    {"L1", LOSS_L1, LOSS_IDENTITY, ELEMENTS},
    {"Huber", LOSS_HUBER, LOSS_IDENTITY, ELEMENTS | DELTA},
    {"log-cosh", LOSS_LOG_COSH, LOSS_IDENTITY, ELEMENTS},
    {"quantile", LOSS_QUANTILE, LOSS_IDENTITY, ELEMENTS | LEVEL | LEVEL_ARRAY},
    {"Poisson", LOSS_POISSON, LOSS_IDENTITY, ELEMENTS},
    {"gamma", LOSS_GAMMA, LOSS_IDENTITY, ELEMENTS & ~(LABELS | IGNORED_ROWS | HARD_TARGETS)},
    {"Tweedie", LOSS_TWEEDIE, LOSS_IDENTITY, ELEMENTS | POWER},
    {"hinge", LOSS_HINGE, LOSS_IDENTITY, ELEMENTS},
    {"squared hinge", LOSS_SQUARED_HINGE, LOSS_IDENTITY, ELEMENTS},
    {"focal", LOSS_SIGMOID_FOCAL, LOSS_IDENTITY, ELEMENTS | GAMMA | ALPHA | MASKS},
    {"sigmoid", 0, LOSS_SIGMOID, ANY | MASKS},
    {"softmax", 0, LOSS_SOFTMAX, ANY | MASKS},
    {"log-softmax", 0, LOSS_LOG_SOFTMAX, ANY | MASKS},
};

const objective *find_loss(loss_function function, loss_activation activation)
{
    for (size_t i = 0; i < COUNT(losses); i++)
        if (losses[i].function == function && losses[i].activation == activation)
            return &losses[i];
    return NULL;
}

bool has_row_terms(const objective *l)
{
    return l->function == LOSS_CATEGORICAL_CROSS_ENTROPY || l->function == LOSS_NLL ||
           l->function == LOSS_KL_DIVERGENCE;
}

bool takes_probabilities(const objective *l) { return l->features & LOG_FLOOR; }
bool is_softmax_cross_entropy(const objective *l) { return l->features & Z_LOSS; }

bool has_output(const objective *l, array a)
{
    if (a == LOG_SUM_EXP || a == ARG_MAX)
        return is_softmax_cross_entropy(l);
    return (l->function && a >= INPUTS) || a == GRADIENT;
}

unsigned applicable(const objective *l, unsigned features)
{
    static const struct {
        unsigned given, adds, removes;
    } rules[] = {
        {IGNORED_ROWS, LABELS, 0},
        {LABELS, 0, HARD_TARGETS | ELEMENT_WEIGHTS},
        {NEGATIVE_WEIGHTS, ROW_WEIGHTS, 0},
        {ELEMENT_WEIGHTS, 0, ROW_WEIGHTS},
        {SUMMED, 0, BATCH_MEAN | DIVISOR},
        {POS_WEIGHT_ARRAY, 0, POS_WEIGHT},
        {LEVEL_ARRAY, 0, LEVEL},
    };
    features &= l->features;
    if (features & NEGATIVE_WEIGHTS && !(features & DIVISOR))
        features |= SUMMED;
    for (size_t i = 0; i < COUNT(rules); i++)
        if (features & rules[i].given)
            features = (features | rules[i].adds) & ~rules[i].removes;
    return features;
}

loss_type arithmetic(const problem *p)
{
    const bool wide = p->input[PREDICTION].type == LOSS_FLOAT64;
    return wide || p->options.flags & LOSS_DOUBLE_ARITHMETIC ? LOSS_FLOAT64 : LOSS_FLOAT32;
}

size_t rows_of(const problem *p, extent e) { return e & PER_ROW ? p->rows : 1; }
size_t classes_of(const problem *p, extent e) { return e & PER_CLASS ? p->classes : 1; }

size_t index_of(const problem *p, extent e, size_t row, size_t k)
{
    return (e & PER_ROW ? row : 0) * classes_of(p, e) + (e & PER_CLASS ? k : 0);
}

extent extent_of(const problem *p, array a)
{
    if (a < INPUTS)
        return p->input[a].extent;
    if (a == TERMS)
        return has_row_terms(p->loss) ? PER_ROW : PER_ELEMENT;
    if (a == LOG_SUM_EXP || a == ARG_MAX)
        return PER_ROW;
    return a < VALUE ? PER_ELEMENT : SCALAR;
}

double *problem_add(problem *p, array a, extent e, loss_type type)
{
    free(p->input[a].data);
    p->input[a] = (values){allocate(rows_of(p, e) * classes_of(p, e), sizeof(double)), e, type};
    return p->input[a].data;
}

problem problem_new(const objective *l, loss_type type, size_t rows, size_t classes)
{
    problem p = {.loss = l, .rows = rows, .classes = classes, .options = LOSS_INIT(loss_options)};
    problem_add(&p, PREDICTION, PER_ELEMENT, type);
    return p;
}

void problem_free(problem *p)
{
    for (array a = 0; a < INPUTS; a++)
        free(p->input[a].data);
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
    const struct {
        unsigned feature, flag;
        double *field, choices[4];
    } table[] = {
        {DIVISOR, 0, &o->divisor, {0.3, 1, 7, 1000}},
        {GRADIENT_SCALE, LOSS_HAS_GRADIENT_SCALE, &o->gradient_scale, {0.1, -3, 1024, 0}},
        {SMOOTHING, 0, &o->label_smoothing, {0.001, 0.1, 0.25, 1}},
        {POS_WEIGHT, LOSS_HAS_POS_WEIGHT, &o->pos_weight, {0, 0.3, 3, 100}},
        {LOG_FLOOR, 0, &o->log_floor, {-100, -100, -10, -1.5}},
        {DENOMINATOR_FLOOR, 0, &o->denominator_floor, {1e-12, 1e-12, 1e-3, 0.1}},
        {SOFTCAP, 0, &o->softcap, {0.7, 5, 30, 50}},
        {TEMPERATURE, 0, &o->temperature, {0.3, 0.5, 2, 7}},
        {Z_LOSS, 0, &o->z_loss, {1e-4, 0.01, 0.5, 2}},
        {DELTA, 0, &o->delta, {0.1, 1.35, 4, INFINITY}},
        {LEVEL, LOSS_HAS_LEVEL, &o->level, {0, 0.1, 0.999, 1}},
        {GAMMA, LOSS_HAS_GAMMA, &o->gamma, {0, 0.5, 1, 3.3}},
        {ALPHA, LOSS_HAS_ALPHA, &o->alpha, {0, 0.25, 0.999, 1}},
        {POWER,
         LOSS_HAS_POWER,
         &o->power,
         {PICK(s, -1, 0), PICK(s, 0.5, 1), PICK(s, 1.1, 1.9), zero_targets ? 1 : PICK(s, 2, 3)}},
    };
    for (size_t i = 0; i < COUNT(table); i++) {
        if (!(p->features & table[i].feature))
            continue;
        *table[i].field = table[i].choices[random_below(s, 4)];
        if (*table[i].field == 0 || one_in(s, 2))
            o->flags |= table[i].flag;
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
    const bool logarithm = has_row_terms(p->loss) && p->loss->activation == LOSS_IDENTITY;
    if (takes_probabilities(p->loss))
        return draw_probability(p, s);
    return logarithm ? -fabs(draw_score(p, s)) : draw_score(p, s);
}

static double draw_target(const problem *p, uint64_t *s)
{
    const loss_function f = p->loss->function;
    const bool hard = p->features & HARD_TARGETS;
    const double power = f == LOSS_GAMMA ? 2 : p->options.power;
    if (f == LOSS_KL_DIVERGENCE && p->loss->activation == LOSS_SOFTMAX)
        return draw_score(p, s);
    if (hard || has_row_terms(p->loss) || p->loss->activation != LOSS_IDENTITY ||
        f == LOSS_BINARY_CROSS_ENTROPY || f == LOSS_SIGMOID_FOCAL) {
        const double t = hard || one_in(s, 4) ? PICK(s, 0, 1) : draw_probability(p, s);
        return p->features & LOG_TARGET ? log(t) : t;
    }
    if (f == LOSS_POISSON || f == LOSS_GAMMA || f == LOSS_TWEEDIE)
        return fabs(draw_score(p, s)) + (power >= 2 ? 0.01 : 0);
    return draw_score(p, s);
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
    const size_t width = classes_of(p, e);
    double *x = problem_add(p, a, e, type);
    for (size_t row = 0; row < rows_of(p, e); row++)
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

/* Masks a quarter of the classes, but never the first two, a label, or one with a target. */
static void draw_masks(problem *p, uint64_t *s)
{
    const bool logarithm = p->features & LOG_TARGET || (p->loss->function == LOSS_KL_DIVERGENCE &&
                                                        p->loss->activation == LOSS_SOFTMAX);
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

problem problem_random(const objective *l, loss_type type, size_t rows, size_t classes,
                       unsigned features, uint64_t seed)
{
    problem p = problem_new(l, type, rows, classes);
    p.features = features;
    p.seed = seed;
    uint64_t *s = &seed;
    const bool whole_targets = features & HARD_TARGETS && l->function != LOSS_KL_DIVERGENCE;
    const loss_type last_weight = features & NEGATIVE_WEIGHTS ? LOSS_INT64 : LOSS_UINT8;
    const extent parameters = one_in(s, 3) ? PER_ELEMENT : PER_CLASS;

    draw_options(&p, s);
    fill(&p, PREDICTION, PER_ELEMENT, type, draw_prediction, s);
    if (features & LABELS)
        fill(&p, LABEL, PER_ROW, one_in(s, 2) ? LOSS_INT32 : LOSS_INT64, draw_label, s);
    else if (l->function)
        fill(&p, TARGET, PER_ELEMENT, draw_type(&p, whole_targets ? LOSS_UINT8 : LOSS_FLOAT16, s),
             draw_target, s);
    if (features & DIRECTED)
        fill(&p, DIRECTION, PER_ELEMENT, draw_type(&p, LOSS_FLOAT16, s), draw_score, s);
    if (features & (ROW_WEIGHTS | ELEMENT_WEIGHTS))
        fill(&p, SAMPLE_WEIGHT, features & ROW_WEIGHTS ? PER_ROW : PER_ELEMENT,
             draw_type(&p, last_weight, s), draw_weight, s);
    if (features & CLASS_WEIGHTS)
        fill(&p, CLASS_WEIGHT, PER_CLASS, draw_type(&p, last_weight, s), draw_weight, s);
    if (features & POS_WEIGHT_ARRAY)
        fill(&p, POS_WEIGHTS, parameters, draw_type(&p, LOSS_UINT8, s), draw_pos_weight, s);
    if (features & LEVEL_ARRAY)
        fill(&p, LEVELS, parameters, draw_type(&p, LOSS_FLOAT16, s), draw_probability, s);
    if (features & MASKS)
        draw_masks(&p, s);
    return p;
}
