/* A loss, its options and its data, apart from how they lie in memory; and seeded random ones. */
#ifndef TESTS_PROBLEM_H
#define TESTS_PROBLEM_H

#include "catalogue/catalogue.h"
#include "reference/grid.h"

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
    ENTROPIES,
    TARGET_GRADIENT,
    VALUE,
    SUM,
    TOTAL_WEIGHT,
    ARRAYS
} array;

/* What a random problem has. Without any, it is the mean loss on soft, dense targets. Each option
 * of the catalogue is a feature, as TAKES(name), and the features of the data count down from the
 * last bit. */
typedef uint64_t feature_set;

#define DATA_FEATURE(n) (UINT64_C(1) << (63 - (n)))
#define LABELS DATA_FEATURE(0)
#define HARD_TARGETS DATA_FEATURE(1) /* dense, but all 0 or 1 */
#define ELEMENT_WEIGHTS DATA_FEATURE(2)
#define NEGATIVE_WEIGHTS DATA_FEATURE(3)
#define BATCH_MEAN DATA_FEATURE(4)
#define DIRECTED DATA_FEATURE(5)
#define MASKS DATA_FEATURE(6)       /* some logits are -inf */
#define EXTREME DATA_FEATURE(7)     /* tiny, saturated and far-off values */
#define MIXED_TYPES DATA_FEATURE(8) /* each input has a type of its own */
#define IN_DOUBLE DATA_FEATURE(9)
_Static_assert(IN_DOUBLE >> OPTION_COUNT, "the options have reached the features of the data");

#define SUMMED TAKES(reduction)
#define IGNORED_ROWS TAKES(ignore_label)
#define ROW_WEIGHTS TAKES(sample_weight)
#define CLASS_WEIGHTS TAKES(class_weight)
#define DIVISOR TAKES(divisor)
#define GRADIENT_SCALE TAKES(gradient_scale)
#define SMOOTHING TAKES(label_smoothing)
#define POS_WEIGHT TAKES(pos_weight)
#define POS_WEIGHT_ARRAY TAKES(pos_weights)
#define LEVEL_ARRAY TAKES(levels)
#define SOFTCAP TAKES(softcap)
#define TEMPERATURE TAKES(temperature)
#define LOG_TARGET TAKES(log_target)

/* A row of the catalogue. Function 0 is the activation by itself. */
typedef loss_entry objective;

/* The activations come last. */
enum {
    LOSSES = 0
#define LOSS(family, name, function, ...) +(LOSS_##function != 0) /* NOLINT */
#include "catalogue/losses.def"
    ,
    ACTIVATIONS = LOSS_COUNT - LOSSES
};
extern const objective *const losses;

#define OBJECTIVE(name) (&losses[ID_##name])
#define HAS_TRAIT(l, name) (((l)->traits & IS(name)) != 0)

/* Those that apply to it. */
feature_set features_of(const objective *l);
bool has_row_terms(const objective *l);
bool takes_probabilities(const objective *l);
/* Of the default options. */
bool needs_positive_targets(const objective *l);
bool has_output(const objective *l, array a);

typedef struct problem {
    const objective *loss;
    size_t rows, classes;
    loss_options options; /* its arrays are in `input` instead */
    grid input[INPUTS];
    feature_set features; /* these two only describe a random problem */
    uint64_t seed;
    const void *first_allocation;
} problem;

/* Random data repeats after this many rows and classes, which the reference notices, so that it
 * can afford millions of elements. A prime, so that no tile size lines up with it. */
enum { PERIOD = 131 };

/* With predictions of 0, and no other array. */
problem problem_new(const objective *l, loss_type type, size_t rows, size_t classes);
/* Has those of the features that apply to the loss, less those that exclude each other, plus those
 * that they need. */
problem problem_random(const objective *l, loss_type type, size_t rows, size_t classes,
                       feature_set features, uint64_t seed);
/* Has exactly these features, even if they do not apply. */
problem problem_exactly(const objective *l, loss_type type, size_t rows, size_t classes,
                        feature_set features, uint64_t seed);
/* Makes about one in `n` of an input's values subnormal, where that is valid. */
void problem_add_subnormals(problem *p, array a, size_t n);
/* Adds an array of zeros, or replaces one. */
double *problem_add(problem *p, array a, extent e, loss_type type);
/* Releases it, and all that was allocated after it, such as its answer and its calls. */
void problem_release(const problem *p);

/* Enough to draw it again, in a buffer that lasts until the thread's next call. */
const char *problem_name(const problem *p);

/* The field of an option that is a number, and its value if it is set or else `otherwise`. */
double *option_field(loss_options *o, size_t option);
double option_or(const problem *p, size_t option, double otherwise);

/* The type in which the library computes, and its limits. */
loss_type arithmetic(const problem *p);
const type_traits *limits_of(const problem *p);
/* An output in its default type, without data. */
grid output_shape(const problem *p, array a);

uint64_t random_bits(uint64_t *state);
size_t random_below(uint64_t *state, size_t bound);
double random_between(uint64_t *state, double low, double high);

#endif
