/* Brings weights of an extreme scale near 1. Only those that count decide how: an ignored row's or
 * an absent class's may be anything. Speed is no concern. */
#include "engine/values.h"
#include "families/general/survey.h"

static double size_at(const plan *p, role r, size_t row, size_t class_index)
{
    return fabs(value_as_given(p, r, row, class_index));
}

/* Negative if the row is ignored, or its label is no class. */
static int64_t label_of(const plan *p, size_t row)
{
    const int64_t label = label_at(p, row);
    return is_ignored_row(p, row) || (uint64_t)label >= p->batch.vocabulary ? -1 : label;
}

/* The largest class weight that a dense row has. A row whose target sums to 0 counts as 1. */
static double largest_of_target(const plan *p, size_t row)
{
    double largest = 0;
    double sum = 0;
    for (size_t k = 0; k < p->batch.classes; k++) {
        const double t = loss_value_as_seen(p, TARGET, row, k);
        sum += t;
        largest = t == 0 ? largest : larger_finite(largest, size_at(p, CLASS_WEIGHT, 0, k));
    }
    return fabs(sum) < DBL_MIN ? 1 : largest;
}

static int find_shift(const plan *p, role r)
{
    const batch *b = &p->batch;
    const bool labelled = plan_has(p, LABEL);
    if (r == SAMPLE_WEIGHT && !labelled)
        return loss_find_shift(p, r);
    /* Every class may count, or a shard see too little of the target to tell. */
    const bool sees_rows = has_row_terms(p) && (labelled || !p->shard);
    double largest = 0;
    for (size_t k = 0; r == CLASS_WEIGHT && (!sees_rows || smooths_rows(p)) && k < b->vocabulary;
         k++)
        largest = larger_finite(largest, size_at(p, r, 0, k));
    for (size_t row = 0; row < b->rows && (r == SAMPLE_WEIGHT || sees_rows); row++) {
        const int64_t label = labelled ? label_of(p, row) : -1;
        if (label >= 0)
            largest = larger_finite(largest, r == CLASS_WEIGHT ? size_at(p, r, 0, (size_t)label)
                                                               : size_at(p, r, row, 0));
        if (!labelled)
            largest = larger_finite(largest, largest_of_target(p, row));
    }
    return shift_for(p, largest);
}

/* A sum also keeps class weights beside a part that they do not weigh. Shards must agree on the
 * class weights, whatever they are asked for. */
static bool can_shift(const plan *p, role r, int shift)
{
    if (plan_has(p, ENTROPY_FACTOR))
        return false;
    if (r == CLASS_WEIGHT && p->shard)
        return true;
    return may_shift(p, shift) && (r == SAMPLE_WEIGHT || p->reduction.kind <= LOSS_BATCH_MEAN ||
                                   p->parameters.z_loss == 0);
}

bool loss_shift_weights(plan *p, role r)
{
    const int shift = plan_has(p, r) && p->batch.array[r].shift == 0 ? find_shift(p, r) : 0;
    if (shift == 0 || !can_shift(p, r, shift))
        return false;
    loss_apply_shift(p, r, TERMS, shift);
    if (r == CLASS_WEIGHT) /* which the z-loss does not have */
        p->parameters.z_loss = ldexp(p->parameters.z_loss, shift);
    return true;
}
