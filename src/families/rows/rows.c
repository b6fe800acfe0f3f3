#include "families/rows/rows.h"

#include "families/common/common.h"
#include "kernels/rows/table.h"
#include "runtime/chunks.h"

bool loss_needs_rows(const plan *p)
{
    return plan_has(p, LABEL) || smooths_rows(p) ||
           (has_row_terms(p) && plan_has(p, TERMS) && p->batch.classes > 1);
}

/* Row kernels check labels, and no ranges. */
static loss_status survey(plan *p)
{
    TRY(loss_survey(p));
    return loss_check_ranges(p);
}

static loss_status run(const plan *p, outcome *result)
{
    const rows_kernels *table = p->kernels->rows;
    kernel *k = table->program[p->loss->id];
    if (!k)
        k = plan_has(p, LABEL) && has_row_terms(p) && !smooths_rows(p) ? table->labelled
                                                                       : table->separable;
    *result = loss_run_on_rows(p, k, p->batch.classes);
    return LOSS_OK;
}

const family loss_row_losses = {loss_job_operands, survey, run, loss_diagnose};
const family loss_row_activations = {loss_activation_operands, survey, run, loss_diagnose};
