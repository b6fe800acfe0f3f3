/* What has to be known before the first write: the divisor, and that the data is good. Checks that
 * can wait are left to the tiles, where the data is in the cache anyway. */
#include "pipeline.h"

static loss_status take_sum(const plan *p, outcome result, double *sum)
{
    *sum = result.sum;
    return result.bad_data ? loss_diagnose(p, 0) : LOSS_OK;
}

/* Checks and sums `count` weights, as if they were those of a batch with one class. */
static loss_status sum_weights(const plan *p, view weights, size_t count, double *sum)
{
    plan column = *p;
    column.roles = 0;
    column.rows = count;
    column.classes = 1;
    plan_set(&column, SAMPLE_WEIGHT, weights);
    return take_sum(p, loss_run_on_elements(&column, p->kernels->element_survey), sum);
}

static loss_status sum_class_weights(const plan *p, double *sum)
{
    const view *w = &p->array[CLASS_WEIGHT];
    return sum_weights(p, (view){w->data, w->class_stride, 0, 0, SIZE_MAX, w->type}, p->vocabulary,
                       sum);
}

static loss_status sum_target_weights(const plan *p, double *sum)
{
    plan targets = *p;
    targets.program = WEIGH_TARGETS;
    targets.roles &=
        ROLE_BIT(SAMPLE_WEIGHT) | ROLE_BIT(CLASS_WEIGHT) | (p->gathered ? 0 : ROLE_BIT(TARGET));
    targets.array[PREDICTION] = p->array[TARGET]; /* whose layout then decides the walk */
    targets.wants_sum = true;
    return take_sum(p, loss_run(&targets), sum);
}

/* Checks the ranges of the arrays among `roles`, and sums the product of their weights. */
static loss_status survey_elements(const plan *p, unsigned roles, double *sum)
{
    plan elements = *p;
    elements.roles &= roles;
    elements.finds_divisor &= plan_weighs_elements(p);
    if (!plan_has(p, PREDICTION))
        elements.array[PREDICTION] = p->array[plan_has(p, TARGET) ? TARGET : PREDICTION];
    return take_sum(p, loss_run_on_elements(&elements, p->kernels->element_survey), sum);
}

static loss_status check_ranges(plan *p)
{
    unsigned unchecked = p->unchecked & p->roles;
    if (plan_has(p, LABEL)) /* the rows' survey knows which rows are ignored */
        unchecked &= ~ROLE_BIT(PREDICTION);
    if (unchecked) {
        double unused;
        TRY(survey_elements(p, unchecked | ROLE_BIT(SAMPLE_WEIGHT) | ROLE_BIT(CLASS_WEIGHT),
                            &unused));
    }
    p->unchecked &= ~unchecked;
    return LOSS_OK;
}

loss_status loss_survey(plan *p)
{
    const bool weighs = p->finds_divisor || p->wants_total_weight;
    const bool by_class = weighs && plan_divides_by_class_weights(p);
    const bool by_element = weighs && plan_weighs_elements(p);
    const bool by_row =
        weighs && !by_element && (plan_has(p, SAMPLE_WEIGHT) || p->ignores || by_class);
    const bool checks_predictions =
        plan_has(p, LABEL) && plan_has(p, PREDICTION) && p->range[PREDICTION] != ANY;

    double classes = (double)p->classes;
    double rows = (double)p->rows;
    if (by_class)
        TRY(sum_class_weights(p, &classes));
    if (by_row && !plan_has(p, LABEL) && plan_has(p, SAMPLE_WEIGHT))
        TRY(sum_weights(p, p->array[SAMPLE_WEIGHT], p->rows, &rows));
    if (plan_has(p, LABEL) && (by_row || checks_predictions || p->checks_first))
        TRY(take_sum(
            p, loss_run_on_rows(p, p->kernels->row_survey, checks_predictions ? p->classes : 1),
            &rows));
    if (by_class && p->term_per_row && plan_has(p, TARGET))
        TRY(sum_target_weights(p, &rows));
    if (p->checks_first || p->program != BY_ELEMENTS)
        TRY(check_ranges(p));

    const bool counts_rows = p->term_per_row || p->reduction == LOSS_BATCH_MEAN;
    p->total_weight = counts_rows ? rows : rows * classes;
    if (by_element) {
        TRY(survey_elements(p, ROLE_BIT(SAMPLE_WEIGHT) | (by_class ? ROLE_BIT(CLASS_WEIGHT) : 0),
                            &p->total_weight));
        p->total_weight /= counts_rows ? classes : 1;
    }
    if (p->finds_divisor)
        p->divisor = p->total_weight;
    return LOSS_OK;
}
