/* What has to be known before the first write: the divisor, and that the data is good. Checks that
 * can wait are left to the tiles, where the data is in the cache anyway. */
#include "families/general/survey.h"

#include "kernels/pointwise/table.h"
#include "kernels/rows/table.h"
#include "runtime/chunks.h"

static loss_status take_sum(const plan *p, outcome result, double *sum)
{
    *sum = result.sum;
    return result.bad_data ? loss_diagnose(p, 0) : LOSS_OK;
}

/* Checks one array of weights, and sums it, times the class weights if `by_class`. */
static loss_status sum_weights(const plan *p, role r, bool by_class, size_t rows, size_t classes,
                               double *sum)
{
    const view *factors = by_class ? &p->batch.array[CLASS_WEIGHT] : NULL;
    return take_sum(p, loss_sum_weights(p, &p->batch.array[r], factors, rows, classes), sum);
}

static loss_status sum_target_weights(const plan *p, double *sum)
{
    plan targets = *p;
    targets.batch.roles &= ROLE_BIT(SAMPLE_WEIGHT) | ROLE_BIT(CLASS_WEIGHT) |
                           (shard_of(p)->gathered ? 0 : ROLE_BIT(TARGET));
    targets.batch.leader = TARGET;
    targets.reduction.wants_sum = true;
    return take_sum(
        p, loss_run_on_rows(&targets, p->kernels->rows->survey_targets, p->batch.classes), sum);
}

loss_status loss_check_ranges(plan *p)
{
    unsigned unchecked = p->unchecked & p->batch.roles;
    if (plan_has(p, LABEL)) /* kernels that read the labels know which rows are ignored */
        unchecked &= ~ROLE_BIT(PREDICTION);
    if (!unchecked)
        return LOSS_OK;
    plan inputs = *p;
    inputs.batch.roles &= unchecked | ROLE_BIT(SAMPLE_WEIGHT) | ROLE_BIT(CLASS_WEIGHT);
    inputs.batch.leader = !plan_has(p, PREDICTION) && plan_has(p, TARGET) ? TARGET : PREDICTION;
    inputs.reduction.finds_divisor = false;
    p->unchecked &= ~unchecked;
    double unused;
    return take_sum(p, loss_run_on_elements(&inputs, p->kernels->pointwise->survey), &unused);
}

static loss_status weigh_classes(plan *p, double *sum)
{
    const size_t count = p->batch.vocabulary;
    TRY(sum_weights(p, CLASS_WEIGHT, false, 1, count, sum));
    if (!is_moderate(p, *sum / (double)count) && loss_shift_weights(p, CLASS_WEIGHT))
        TRY(sum_weights(p, CLASS_WEIGHT, false, 1, count, sum));
    return LOSS_OK;
}

/* Sets the total weight, if `weighs`, and checks the labels if that or the plan needs it. */
static loss_status weigh_rows(plan *p, bool weighs, double class_sum)
{
    const batch *b = &p->batch;
    const bool by_class = weighs && plan_divides_by_class_weights(p);
    double *total = &p->reduction.total_weight;
    if (weighs && plan_weighs_elements(p)) {
        TRY(sum_weights(p, SAMPLE_WEIGHT, by_class, b->rows, b->classes, total));
        *total /= counts_rows(p) ? class_sum : 1;
        return LOSS_OK;
    }

    const bool by_row = weighs && (plan_has(p, SAMPLE_WEIGHT) || p->reduction.ignores || by_class);
    const bool checks_predictions = plan_has(p, LABEL) && surveys_predictions(p);
    *total = (double)b->rows;
    if (plan_has(p, LABEL) && (by_row || checks_predictions || b->checks_first))
        TRY(take_sum(p,
                     loss_run_on_rows(p, p->kernels->rows->survey_labels,
                                      checks_predictions ? b->classes : 1),
                     total));
    else if (by_row && plan_has(p, SAMPLE_WEIGHT))
        TRY(sum_weights(p, SAMPLE_WEIGHT, false, b->rows, 1, total));
    if (checks_predictions)
        p->unchecked &= ~ROLE_BIT(PREDICTION);
    if (by_class && has_row_terms(p) && plan_has(p, TARGET))
        TRY(sum_target_weights(p, total));
    *total *= counts_rows(p) ? 1 : class_sum;
    return LOSS_OK;
}

loss_status loss_survey(plan *p)
{
    if (!(p->options & SURVEYED_OPTIONS) && !p->batch.checks_first &&
        !(plan_has(p, LABEL) && p->range[PREDICTION] != RANGE_ANY)) {
        count_terms(p);
        return LOSS_OK;
    }
    reduction *r = &p->reduction;
    const bool weighs = needs_total_weight(p) && !shard_of(p)->scanned;
    double class_sum = (double)p->batch.classes;
    if ((weighs || p->shard) && plan_divides_by_class_weights(p))
        TRY(weigh_classes(p, &class_sum));
    TRY(weigh_rows(p, weighs, class_sum));
    /* The class weights that count may be extreme though their sum is not. A scan cannot tell. */
    if (weighs && !weighs_moderately(p) && !p->shard && plan_divides_by_class_weights(p) &&
        loss_shift_weights(p, CLASS_WEIGHT)) {
        TRY(weigh_classes(p, &class_sum));
        TRY(weigh_rows(p, weighs, class_sum));
    }
    if (weighs && !weighs_moderately(p) && loss_shift_weights(p, SAMPLE_WEIGHT))
        TRY(weigh_rows(p, weighs, class_sum));
    if (r->finds_divisor)
        r->divisor = r->total_weight;
    if (!shard_of(p)->scanned)
        TRY(loss_check_scale(p));
    return p->batch.checks_first ? loss_check_ranges(p) : LOSS_OK;
}
