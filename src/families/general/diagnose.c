/* Finds the bad value that a kernel has noticed, and words the message. Speed is no concern. */
#include "engine/values.h"
#include "families/general/survey.h"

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
    const char *rule =
        plan_has(p, r) ? broken_rule(loss_value_as_seen(p, r, at.row, at.class_index), p->range[r])
                       : NULL;
    if (rule && r == PREDICTION)
        rule = has_row_terms(p) ? "a probability must be in [0, 1]; for logits, use the softmax "
                                  "activation (softmax_cross_entropy)"
                                : "a probability must be in [0, 1]; for logits, use the sigmoid "
                                  "activation (binary_cross_entropy_with_logits)";
    return rule ? loss_reject_value(p, r, at, rule) : LOSS_OK;
}

static loss_status check_row(const plan *p, position at)
{
    const bool labelled = plan_has(p, LABEL);
    const bool ignored = is_ignored_row(p, at.row);
    const bool counts = !ignored && loss_value_as_seen(p, SAMPLE_WEIGHT, at.row, 0) != 0;
    if (counts)
        TRY(loss_check_label(p, at));

    const bool has_ranges = p->range[PREDICTION] != RANGE_ANY || p->range[TARGET] != RANGE_ANY ||
                            plan_has(p, PARAMETER);
    const size_t classes = has_ranges || plan_weighs_elements(p) ? p->batch.classes : 1;
    for (; at.class_index < classes; at.class_index++) {
        if (!ignored)
            TRY(loss_check_weight(p, SAMPLE_WEIGHT, at));
        if (loss_value_as_seen(p, SAMPLE_WEIGHT, at.row, at.class_index) == 0)
            continue;
        const bool class_counts = loss_value_as_seen(p, CLASS_WEIGHT, 0, at.class_index) != 0;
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
            TRY(loss_check_weight(p, CLASS_WEIGHT, (position){.class_index = k}));
    for (size_t row = 0; row < p->batch.rows; row++)
        TRY(check_row(p, (position){row, 0, first_row}));
    return loss_reject_changed_input();
}
