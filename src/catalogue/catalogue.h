/* losses.def and options.def as tables. It is a header alone, so that the Python extension, the
 * tests and the benchmark read it without the library's exporting it. */
#ifndef LOSS_CATALOGUE_H
#define LOSS_CATALOGUE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "loss.h"

/* ---- Options ---- */

enum {
#define OPTION(name, ...) OPTION_##name,
#include "catalogue/options.def"
    OPTION_COUNT
};

#define TAKES(name) (UINT64_C(1) << OPTION_##name)

typedef enum option_kind {
    OPTION_NUMBER,
    OPTION_INT32,
    OPTION_INT64,
    OPTION_ARRAY,
    OPTION_FLAG
} option_kind;

typedef struct option_entry {
    const char *name, *keyword;
    option_kind kind;
    unsigned flag;
    size_t offset; /* in loss_options */
    double low, high;
    const char *bounds; /* in words */
    double default_value;
} option_entry;

#define BOUNDS_NONE -INFINITY, INFINITY, NULL /* NaN too */
#define BOUNDS_UNIT 0, 1, "in [0, 1]"
#define BOUNDS_POSITIVE DBL_MIN, DBL_MAX, "positive and finite"
#define BOUNDS_NEGATIVE -INFINITY, -DBL_MIN, "negative"
#define BOUNDS_FINITE -DBL_MAX, DBL_MAX, "finite"
#define BOUNDS_UP_TO_INFINITY DBL_TRUE_MIN, INFINITY, "positive"
/* These enter float arithmetic as they are, and as their inverses. */
#define BOUNDS_MODERATE 1e-30, 1e30, "positive, from 1e-30 to 1e30"
#define BOUNDS_NONNEGATIVE 0, 1e30, "from 0 to 1e30"
#define BOUNDS_SIGNED -1e30, 1e30, "from -1e30 to 1e30"
#define BOUNDS_STABILISER 1e-6, 1e6, "from 1e-6 to 1e6" /* so that floats hold its fourth power */
#define BOUNDS_SHARE 1e-30, 1 - DBL_EPSILON / 2, "between 0 and 1, and neither"

#define FIELD_OF_INT32(name) offsetof(loss_options, name)
#define FIELD_OF_INT64 FIELD_OF_INT32
#define FIELD_OF_ARRAY FIELD_OF_INT32
#define FIELD_OF_FLAG(name) 0

static const option_entry option_catalogue[OPTION_COUNT] = {
#define NUMBER(name, default_value, bounds, flag) \
    {#name, #name, OPTION_NUMBER, flag, offsetof(loss_options, name), bounds, default_value},
#define SETTING(name, kind, flag, keyword) \
    {#name, #keyword, OPTION_##kind, flag, FIELD_OF_##kind(name), 0, 0, NULL, 0},
#include "catalogue/options.def"
};

/* ---- Losses ---- */

/* The values that an input may hold, besides NaN. */
typedef enum range {
    RANGE_ANY,
    RANGE_UNIT,
    RANGE_NONNEGATIVE,
    RANGE_POSITIVE,
    RANGE_FINITE_NONNEGATIVE,
    RANGE_SIGN /* -1, 0 or 1 */
} range;

#define LOSS_TRAITS(X)                                                                     \
    X(per_row)          /* it has a term per row, and not per element */                   \
    X(unlabelled)       /* its target cannot be class labels */                            \
    X(labels_only)      /* its target must be class labels */                              \
    X(targetless)       /* it has neither a target nor labels */                           \
    X(first_order)      /* it has no Hessian */                                            \
    X(unnamed)          /* in Python, it is its function's name with activation= */        \
    X(summarising)      /* it can also give each row's log_sum_exp, arg_max and entropy */ \
    X(cross_entropy)    /* its target holds probabilities */                               \
    X(on_probabilities) /* its prediction holds probabilities or their logs, not scores */ \
    X(between_logits)   /* its target holds logits too, and has a gradient */              \
    X(residual)         /* it depends on z - t alone */                                    \
    X(robust)           /* and grows linearly with that */                                 \
    X(log_link)         /* it predicts the mean e^z */                                     \
    X(margin)           /* it reads only the target's sign */                              \
    X(kinked)           /* its gradient jumps, and its Hessian is 0 */

enum {
#define ENUMERATE(name) TRAIT_##name,
    LOSS_TRAITS(ENUMERATE)
#undef ENUMERATE
};

#define IS(name) (1U << TRAIT_##name)

typedef enum loss_id {
#define LOSS(family, name, ...) ID_##name,
#include "catalogue/losses.def"
    LOSS_COUNT
} loss_id;

enum { LOSS_NO_FUNCTION }; /* of an activation by itself */
typedef enum family_id { POINTWISE_FAMILY, ROWS_FAMILY } family_id;

/* A loss with a job struct of its own has only a name, options and traits. */
typedef struct loss_entry {
    const char *name;
    loss_id id;
    family_id family;
    int function, activation;
    range prediction, target;
    uint64_t options; /* TAKES bits */
    unsigned traits;  /* IS bits */
} loss_entry;

#define REDUCED (TAKES(reduction) | TAKES(divisor) | TAKES(gradient_scale) | TAKES(sample_weight))
#define USUAL (REDUCED | TAKES(class_weight) | TAKES(ignore_label))
#define SMOOTHED (USUAL | TAKES(label_smoothing))
#define BERNOULLI (SMOOTHED | TAKES(pos_weight) | TAKES(pos_weights))
#define FLOORS (TAKES(log_floor) | TAKES(denominator_floor))

static const loss_entry loss_catalogue[LOSS_COUNT] = {
#define LOSS(family, name, function, activation, prediction, target, options, traits)           \
    {#name,          ID_##name, family, LOSS_##function, LOSS_##activation, RANGE_##prediction, \
     RANGE_##target, options,   traits},
#include "catalogue/losses.def"
};

#undef USUAL
#undef SMOOTHED
#undef BERNOULLI
#undef FLOORS

/* NULL if the library has no such pair. */
static inline const loss_entry *loss_find(int function, int activation)
{
    if ((unsigned)function > UINT8_MAX || (unsigned)activation > LOSS_LOG_SOFTMAX)
        return NULL;
    switch (4 * function + activation) {
#define LOSS(family, name, function, activation, ...) \
    case 4 * LOSS_##function + LOSS_##activation:     \
        return &loss_catalogue[ID_##name];
#include "catalogue/losses.def"
    default:
        return NULL;
    }
}

#endif
