/* Checks on the numbers of a job that has its own parameters. */
#ifndef LOSS_FAMILIES_NUMBERS_H
#define LOSS_FAMILIES_NUMBERS_H

#include "core/kernels.h"
#include "core/status.h"

static inline loss_status check_number(const char *name, double x, double low, double high,
                                       const char *bounds)
{
    return x >= low && x <= high ? LOSS_OK : REFUSE(name, "is %g, but must be %s", x, bounds);
}

/* `bounds` is one of the catalogue's. */
#define CHECK_FIELD(job, field, bounds) check_number(#field, (job)->field, bounds)

/* An array's value as the kernels saw it: rounded to their type, which may have flushed it. 1 if
 * the array is absent. */
static inline double value_as_seen(const plan *p, int which, size_t row, size_t class_index)
{
    if (!plan_has(p, which))
        return 1;
    const view *v = &p->batch.array[which];
    const double x = ldexp(loss_read_value(view_at(v, row, class_index), v->type), v->shift);
    if (p->kernels->type == LOSS_FLOAT64 || v->type != LOSS_FLOAT64)
        return x;
    return fabs(x) < FLT_MIN ? 0 : (float)x;
}

/* Names a value of an array that has one per element or, if `per_row`, per row. */
static inline loss_status reject_value(const plan *p, const char *name, int which, size_t row,
                                       size_t class_index, bool per_row, const char *rule)
{
    const view *v = &p->batch.array[which];
    const location at = {(int64_t)row, per_row || p->batch.classes == 1 ? -1 : (int64_t)class_index,
                         p->batch.inner};
    return REJECT(name, at, "is %.*g, but %s", v->type == LOSS_FLOAT64 ? 17 : 9,
                  loss_read_value(view_at(v, row, class_index), v->type), rule);
}

/* For a diagnosis that finds nothing. */
static inline loss_status reject_changed_input(void)
{
    return FAIL(LOSS_INVALID_DATA, NULL,
                "an input held a value out of range, and has changed during the call");
}

#endif
