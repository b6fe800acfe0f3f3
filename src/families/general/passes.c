#include "families/general/passes.h"

#include "families/general/survey.h"
#include "kernels/pointwise/table.h"
#include "kernels/rows/table.h"
#include "runtime/chunks.h"

static loss_status run_elements(const plan *p, outcome *result)
{
    *result = loss_run_on_elements(p, p->kernels->pointwise->evaluate);
    return LOSS_OK;
}

/* Row kernels check labels, and no ranges. */
static loss_status survey_rows(plan *p)
{
    TRY(loss_survey(p));
    return loss_check_ranges(p);
}

static loss_status run_rows(const plan *p, outcome *result)
{
    const rows_kernels *table = p->kernels->rows;
    kernel *k = table->program[p->loss->id];
    if (!k)
        k = sees_only_labels(p) ? table->labelled : table->separable;
    *result = loss_run_on_rows(p, k, p->batch.classes);
    return LOSS_OK;
}

const family loss_pointwise_family = {loss_survey, run_elements, loss_diagnose};
const family loss_rows_family = {survey_rows, run_rows, loss_diagnose};
