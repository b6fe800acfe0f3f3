#include "families/pointwise/pointwise.h"

#include "families/common/common.h"
#include "kernels/pointwise/table.h"
#include "runtime/chunks.h"

static loss_status run(const plan *p, outcome *result)
{
    *result = loss_run_on_elements(p, p->kernels->pointwise->evaluate);
    return LOSS_OK;
}

const family loss_pointwise_losses = {loss_job_operands, loss_survey, run, loss_diagnose};
const family loss_pointwise_activations = {loss_activation_operands, loss_survey, run,
                                           loss_diagnose};
