/* Finds the bad value that a kernel has noticed, and words the message. Speed is no concern. */
#include <inttypes.h>
#include <stdio.h>

#include "pipeline.h"

/* As the kernels saw it. */
static double value_at(const plan *p, role r, size_t row, size_t class_index)
{
    const double x = loss_read_value(view_at(&p->array[r], row, class_index), p->array[r].type);
    return p->kernels->type == LOSS_FLOAT32 ? (float)x : x;
}

static double weight_at(const plan *p, role r, size_t row, size_t class_index)
{
    return plan_has(p, r) ? value_at(p, r, row, class_index) : 1;
}

typedef struct position {
    size_t first_row, row, class_index;
} position;

static loss_status reject(const plan *p, role r, position at, const char *rule)
{
    const view *v = &p->array[r];
    const size_t row = at.first_row + at.row;
    char index[72];
    if (r == CLASS_WEIGHT || (r == PARAMETER && v->row_stride == 0 && v->slab_stride == 0))
        (void)snprintf(index, sizeof index, "%zu", at.class_index);
    else if (p->classes == 1 || (r == SAMPLE_WEIGHT && !plan_weighs_elements(p)))
        (void)snprintf(index, sizeof index, "%zu", row);
    else if (p->inner == 1)
        (void)snprintf(index, sizeof index, "%zu, %zu", row, at.class_index);
    else
        (void)snprintf(index, sizeof index, "%zu, %zu, %zu", row / p->inner, at.class_index,
                       row % p->inner);
    return FAIL(LOSS_INVALID_DATA, "%s[%s] is %.*g, but %s", loss_role_name(p, r), index,
                v->type == LOSS_FLOAT64 ? 17 : 9,
                loss_read_value(view_at(v, at.row, at.class_index), v->type), rule);
}

static loss_status check_range(const plan *p, role r, position at)
{
    static const char *const rules[] = {[UNIT] = "must be in [0, 1]",
                                        [NONNEGATIVE] = "must not be negative",
                                        [POSITIVE] = "must be positive",
                                        [FINITE_NONNEGATIVE] = "must be finite and not negative"};
    const range allowed = p->range[r];
    if (allowed == ANY || !plan_has(p, r))
        return LOSS_OK;
    const double x = value_at(p, r, at.row, at.class_index);
    if (!(x < range_low(allowed, p->kernels->type) || x > range_high(allowed, p->kernels->type)))
        return LOSS_OK;
    if (r != PREDICTION)
        return reject(p, r, at, rules[allowed]);
    return reject(p, r, at,
                  p->term_per_row ? "a probability must be in [0, 1]; for logits, use the softmax "
                                    "activation (loss_softmax_ce)"
                                  : "a probability must be in [0, 1]; for logits, use the sigmoid "
                                    "activation (loss_bce_logits)");
}

static loss_status check_weight(const plan *p, role r, position at)
{
    if (p->finds_divisor && weight_at(p, r, at.row, at.class_index) < 0)
        return reject(p, r, at,
                      "a mean cannot divide by negative weights; use a sum, or give a divisor");
    return LOSS_OK;
}

static loss_status check_row(const plan *p, position at)
{
    const bool labelled = plan_has(p, LABEL);
    const int64_t label =
        labelled ? loss_read_integer(view_at(&p->array[LABEL], at.row, 0), p->array[LABEL].type)
                 : 0;
    const bool ignored = labelled && p->ignores && label == p->ignore_label;
    const bool counts = !ignored && weight_at(p, SAMPLE_WEIGHT, at.row, 0) != 0;
    if (counts && (label < 0 || (uint64_t)label >= p->vocabulary))
        return FAIL(LOSS_INVALID_DATA, "label[%zu] is %" PRId64 ", but must be in [0, %zu)%s",
                    at.first_row + at.row, label, p->vocabulary,
                    p->ignores ? " or the ignored label" : "");

    const bool has_ranges =
        p->range[PREDICTION] != ANY || p->range[TARGET] != ANY || plan_has(p, PARAMETER);
    const size_t classes = has_ranges || plan_weighs_elements(p) ? p->classes : 1;
    for (; at.class_index < classes; at.class_index++) {
        if (!ignored)
            TRY(check_weight(p, SAMPLE_WEIGHT, at));
        if (weight_at(p, SAMPLE_WEIGHT, at.row, at.class_index) == 0)
            continue;
        const bool class_counts = weight_at(p, CLASS_WEIGHT, 0, at.class_index) != 0;
        if (labelled ? counts : class_counts)
            TRY(check_range(p, PREDICTION, at));
        for (role r = TARGET; r <= PARAMETER && class_counts; r++)
            TRY(check_range(p, r, at));
    }
    return LOSS_OK;
}

loss_status loss_diagnose(const plan *p, size_t first_row)
{
    if (plan_divides_by_class_weights(p))
        for (size_t k = 0; k < p->vocabulary; k++)
            TRY(check_weight(p, CLASS_WEIGHT, (position){.class_index = k}));
    for (size_t row = 0; row < p->rows; row++)
        TRY(check_row(p, (position){first_row, row, 0}));
    return FAIL(LOSS_INVALID_DATA,
                "an input held a value out of range, and has changed during the call");
}
