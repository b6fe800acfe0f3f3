#include "families/common/weighing.h"

#include "families/common/common.h"

loss_status loss_weigh_terms(plan *p, int weights, int terms)
{
    static const family named = {loss_job_operands};
    plan alone = *p;
    alone.family = &named;
    alone.state = NULL;
    alone.batch.roles = alone.batch.outputs = 0;
    if (plan_has(p, weights))
        plan_set(&alone, SAMPLE_WEIGHT, p->batch.array[weights]);
    if (has_row_terms(p) && plan_weighs_elements(&alone))
        return REFUSE("sample_weight", "has a stride along the classes, but %s takes one per row",
                      p->loss->name);
    TRY(loss_survey(&alone));
    p->reduction = alone.reduction;
    p->batch.array[weights].shift = p->batch.array[terms].shift = alone.reduction.shift;
    return LOSS_OK;
}
