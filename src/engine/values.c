#include "engine/values.h"

#include <inttypes.h>

double loss_value_as_seen(const plan *p, int which, size_t row, size_t class_index)
{
    if (!plan_has(p, which))
        return 1;
    const view *v = &p->batch.array[which];
    const double x = ldexp(value_as_given(p, which, row, class_index), v->shift);
    if (p->kernels->type == LOSS_FLOAT64 || v->type != LOSS_FLOAT64)
        return x;
    return fabs(x) < FLT_MIN ? 0 : (float)x;
}

loss_status loss_reject_value(const plan *p, int which, position at, const char *rule)
{
    const view *v = &p->batch.array[which];
    const job_field *f = field_of(p, which);
    const extent e = f->array.extent;
    location where = {(int64_t)(at.first_row + at.row), (int64_t)at.class_index, p->batch.inner};
    if (e == PER_CLASS || (e == PER_CLASS_OR_ELEMENT && !v->row_stride && !v->outer_stride))
        where.row = -1;
    else if (p->batch.classes == 1 || e == PER_ROW || (e == PER_ROW_OR_ELEMENT && !v->class_stride))
        where.class_index = -1;
    return REJECT(f->name, where, "is %.*g, but %s", v->type == LOSS_FLOAT64 ? 17 : 9,
                  value_as_given(p, which, at.row, at.class_index), rule);
}

loss_status loss_check_label(const plan *p, position at)
{
    if (!plan_has(p, LABEL) || (uint64_t)label_at(p, at.row) < p->batch.vocabulary)
        return LOSS_OK;
    return REJECT("label", at_row(at.first_row + at.row),
                  "is %" PRId64 ", but must be in [0, %zu)%s", label_at(p, at.row),
                  p->batch.vocabulary, p->reduction.ignores ? " or the ignored label" : "");
}

loss_status loss_check_weight(const plan *p, int which, position at)
{
    if (p->reduction.finds_divisor && loss_value_as_seen(p, which, at.row, at.class_index) < 0)
        return loss_reject_value(
            p, which, at, "a mean cannot divide by negative weights; use a sum, or give a divisor");
    return LOSS_OK;
}

loss_status loss_reject_changed_input(void)
{
    return FAIL(LOSS_INVALID_DATA, NULL,
                "an input held a value out of range, and has changed during the call");
}
