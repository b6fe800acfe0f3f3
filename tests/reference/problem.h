/* A loss, its options and its data, apart from how they lie in memory; and seeded random ones. */
#ifndef TESTS_PROBLEM_H
#define TESTS_PROBLEM_H

#include <loss.h>
#include <stdbool.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The arrays of a call: inputs, then outputs. For loss_activate, DIRECTION is the upstream gradient
 * and GRADIENT the output. */
typedef enum array {
    PREDICTION,
    TARGET,
    LABEL,
    DIRECTION,
    SAMPLE_WEIGHT,
    CLASS_WEIGHT,
    POS_WEIGHTS,
    LEVELS,
    INPUTS,
    TERMS = INPUTS,
    GRADIENT,
    HESSIAN,
    LOG_SUM_EXP,
    ARG_MAX,
    VALUE,
    SUM,
    TOTAL_WEIGHT,
    ARRAYS
} array;

/* The axes along which an array varies. */
typedef enum extent { SCALAR = 0, PER_ROW = 1, PER_CLASS = 2, PER_ELEMENT = 3 } extent;

/* What a random problem has. Without any, it is the mean loss on soft, dense targets. */
enum feature {
    LABELS = 1 << 0,
    HARD_TARGETS = 1 << 1, /* dense, but all 0 or 1 */
    IGNORED_ROWS = 1 << 2,
    ROW_WEIGHTS = 1 << 3,
    ELEMENT_WEIGHTS = 1 << 4,
    CLASS_WEIGHTS = 1 << 5,
    NEGATIVE_WEIGHTS = 1 << 6,
    BATCH_MEAN = 1 << 7,
    SUMMED = 1 << 8,
    DIVISOR = 1 << 9,
    GRADIENT_SCALE = 1 << 10,
    DIRECTED = 1 << 11,
    SMOOTHING = 1 << 12,
    POS_WEIGHT = 1 << 13,
    POS_WEIGHT_ARRAY = 1 << 14,
    LOG_FLOOR = 1 << 15,
    DENOMINATOR_FLOOR = 1 << 16,
    SOFTCAP = 1 << 17,
    TEMPERATURE = 1 << 18,
    Z_LOSS = 1 << 19,
    LOG_TARGET = 1 << 20,
    DELTA = 1 << 21,
    LEVEL = 1 << 22,
    LEVEL_ARRAY = 1 << 23,
    POWER = 1 << 24,
    GAMMA = 1 << 25,
    ALPHA = 1 << 26,
    MASKS = 1 << 27,       /* some logits are -inf */
    EXTREME = 1 << 28,     /* tiny, saturated and far-off values */
    MIXED_TYPES = 1 << 29, /* each input has a type of its own */
    IN_DOUBLE = 1 << 30,
    LAST_FEATURE = IN_DOUBLE
};

typedef uint64_t feature_set;

/* A function with an activation. Function 0 is the activation by itself. */
typedef struct objective {
    const char *name;
    loss_function function;
    loss_activation activation;
    unsigned features; /* those that apply to it */
} objective;

enum { LOSSES = 25, ACTIVATIONS = 3 };
extern const objective losses[LOSSES + ACTIVATIONS];

const objective *find_loss(loss_function function, loss_activation activation);
bool has_row_terms(const objective *l);
bool takes_probabilities(const objective *l);
bool is_softmax_cross_entropy(const objective *l);
bool has_output(const objective *l, array a);
/* The features that apply to the loss, less those that exclude each other, plus those they need. */
unsigned applicable(const objective *l, unsigned features);

typedef struct values {
    double *data; /* row-major, each a value of the type; NULL if the array is absent */
    extent extent;
    loss_type type;
} values;

typedef struct problem {
    const objective *loss;
    size_t rows, classes;
    loss_options options; /* its arrays are in `input` instead */
    values input[INPUTS];
    unsigned features; /* these two only describe a random problem */
    uint64_t seed;
} problem;

/* Random data repeats after this many rows and classes, which the reference notices, so that it
 * can afford millions of elements. A prime, so that no tile size lines up with it. */
enum { PERIOD = 131 };

/* With predictions of 0, and no other array. */
problem problem_new(const objective *l, loss_type type, size_t rows, size_t classes);
/* Has exactly these features, even if they do not apply. */
problem problem_random(const objective *l, loss_type type, size_t rows, size_t classes,
                       unsigned features, uint64_t seed);
/* Adds an array of zeros, or replaces one. */
double *problem_add(problem *p, array a, extent e, loss_type type);
void problem_free(problem *p);

/* The type in which the library computes. */
loss_type arithmetic(const problem *p);
size_t rows_of(const problem *p, extent e);
size_t classes_of(const problem *p, extent e);
size_t index_of(const problem *p, extent e, size_t row, size_t k);
extent extent_of(const problem *p, array a);

uint64_t random_bits(uint64_t *state);
size_t random_below(uint64_t *state, size_t bound);
double random_between(uint64_t *state, double low, double high);

#endif
