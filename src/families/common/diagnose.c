/* Finds the bad value that a kernel has noticed, and words the message. Speed is no concern. */
#include <inttypes.h>

#include "families/common/common.h"
#include "families/common/numbers.h"

typedef struct position {
    size_t first_row, row, class_index;
} position;

static loss_status reject(const plan *p, role r, position at, const char *rule)
{
    const view *v = &p->batch.array[r];
    location where = {(int64_t)(at.first_row + at.row), (int64_t)at.class_index, p->batch.inner};
    if (r == CLASS_WEIGHT || (r == PARAMETER && v->row_stride == 0 && v->outer_stride == 0))
        where.row = -1;
    else if (p->batch.classes == 1 || (r == SAMPLE_WEIGHT && !plan_weighs_elements(p)))
        where.class_index = -1;
    return REJECT(role_name(p, r), where, "is %.*g, but %s", v->type == LOSS_FLOAT64 ? 17 : 9,
                  loss_read_value(view_at(v, at.row, at.class_index), v->type), rule);
}

/* The rule that a value breaks, or NULL. */
static const char *broken_rule(double x, range allowed)
{
    switch (allowed) {
    case RANGE_UNIT:
        return x < 0 || x > 1 ? "must be in [0, 1]" : NULL;
    case RANGE_NONNEGATIVE:
        return x < 0 ? "must not be negative" : NULL;
    case RANGE_POSITIVE:
        return x <= 0 ? "must be positive, also in the prediction's type" : NULL;
    case RANGE_FINITE_NONNEGATIVE:
        return x < 0 || x > DBL_MAX ? "must be finite and not negative" : NULL;
    case RANGE_SIGN:
        return fabs(x) > 0 && fabs(x) != 1 ? "must be 1 for the positive class, and -1 or 0 for "
                                             "the other; scores go first, "
                                             "and several classes need labels or one-hot targets"
                                           : NULL;
    default:
        return NULL;
    }
}

static loss_status check_range(const plan *p, role r, position at)
{
    const char *rule = plan_has(p, r)
                           ? broken_rule(value_as_seen(p, r, at.row, at.class_index), p->range[r])
                           : NULL;
    if (rule && r == PREDICTION)
        rule = has_row_terms(p) ? "a probability must be in [0, 1]; for logits, use the softmax "
                                  "activation (softmax_cross_entropy)"
                                : "a probability must be in [0, 1]; for logits, use the sigmoid "
                                  "activation (binary_cross_entropy_with_logits)";
    return rule ? reject(p, r, at, rule) : LOSS_OK;
}

static loss_status check_weight(const plan *p, role r, position at)
{
    if (p->reduction.finds_divisor && value_as_seen(p, r, at.row, at.class_index) < 0)
        return reject(p, r, at,
                      "a mean cannot divide by negative weights; use a sum, or give a divisor");
    return LOSS_OK;
}

static loss_status check_row(const plan *p, position at)
{
    const bool labelled = plan_has(p, LABEL);
    const int64_t label = labelled ? loss_read_integer(view_at(&p->batch.array[LABEL], at.row, 0),
                                                       p->batch.array[LABEL].type)
                                   : 0;
    const bool ignored = labelled && p->reduction.ignores && label == p->reduction.ignore_label;
    const bool counts = !ignored && value_as_seen(p, SAMPLE_WEIGHT, at.row, 0) != 0;
    if (counts && (label < 0 || (uint64_t)label >= p->batch.vocabulary))
        return REJECT("label", at_row(at.first_row + at.row),
                      "is %" PRId64 ", but must be in [0, %zu)%s", label, p->batch.vocabulary,
                      p->reduction.ignores ? " or the ignored label" : "");

    const bool has_ranges = p->range[PREDICTION] != RANGE_ANY || p->range[TARGET] != RANGE_ANY ||
                            plan_has(p, PARAMETER);
    const size_t classes = has_ranges || plan_weighs_elements(p) ? p->batch.classes : 1;
    for (; at.class_index < classes; at.class_index++) {
        if (!ignored)
            TRY(check_weight(p, SAMPLE_WEIGHT, at));
        if (value_as_seen(p, SAMPLE_WEIGHT, at.row, at.class_index) == 0)
            continue;
        const bool class_counts = value_as_seen(p, CLASS_WEIGHT, 0, at.class_index) != 0;
        if (labelled ? counts : class_counts)
            TRY(check_range(p, PREDICTION, at));
        if (class_counts) {
            TRY(check_range(p, TARGET, at));
            TRY(check_range(p, PARAMETER, at));
        }
    }
    return LOSS_OK;
}

loss_status loss_diagnose(const plan *p, size_t first_row)
{
    if (plan_divides_by_class_weights(p))
        for (size_t k = 0; k < p->batch.vocabulary; k++)
            TRY(check_weight(p, CLASS_WEIGHT, (position){.class_index = k}));
    for (size_t row = 0; row < p->batch.rows; row++)
        TRY(check_row(p, (position){first_row, row, 0}));
    return reject_changed_input();
}
