/* Checks that several jobs make, and the words for a bad value. Speed is no concern in those. */
#ifndef LOSS_VALUES_H
#define LOSS_VALUES_H

#include "core/roles.h"
#include "engine/description.h"

static inline loss_status check_number(const char *name, double x, double low, double high,
                                       const char *bounds)
{
    return x >= low && x <= high ? LOSS_OK : REFUSE(name, "is %g, but must be %s", x, bounds);
}

static inline loss_status check_activation(int activation)
{
    if ((unsigned)activation > LOSS_SOFTMAX)
        return REFUSE("activation", "is %d, but a loss takes the identity, a sigmoid or a softmax",
                      activation);
    return LOSS_OK;
}

/* A job that has JOB_TARGET takes one of its two arrays. */
static inline loss_status check_target(const plan *p)
{
    if (plan_has(p, LABEL) && plan_has(p, TARGET))
        return REFUSE("target", "and label are both given");
    if (p->batch.rows > 0 && !plan_has(p, LABEL) && !plan_has(p, TARGET) &&
        !(p->loss->traits & IS(targetless)))
        return REFUSE("target", "and label are both NULL");
    return LOSS_OK;
}

/* A value of the plan's batch, whose rows are the caller's from `first_row` on. */
typedef struct position {
    size_t row, class_index, first_row;
} position;

static inline double value_as_given(const plan *p, int which, size_t row, size_t class_index)
{
    const view *v = &p->batch.array[which];
    return loss_read_value(view_at(v, row, class_index), v->type);
}

/* As the kernels saw it: shifted, and rounded to their type, which may have flushed it. 1 if the
 * array is absent. */
double loss_value_as_seen(const plan *p, int which, size_t row, size_t class_index);

static inline int64_t label_at(const plan *p, size_t row)
{
    const view *v = &p->batch.array[LABEL];
    return loss_read_integer(view_at(v, row, 0), v->type);
}

static inline bool is_ignored_row(const plan *p, size_t row)
{
    return plan_has(p, LABEL) && p->reduction.ignores &&
           label_at(p, row) == p->reduction.ignore_label;
}

/* "<array>[<index>] is <value>, but <rule>", with an index along each axis that the array has. */
loss_status loss_reject_value(const plan *p, int which, position at, const char *rule);

/* Each rejects its value, if the array is there and that is bad. */
loss_status loss_check_label(const plan *p, position at);
loss_status loss_check_weight(const plan *p, int which, position at);

/* What a diagnosis ends with if it finds nothing. */
loss_status loss_reject_changed_input(void);

#endif
