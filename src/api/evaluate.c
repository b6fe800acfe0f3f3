/* The general entry points. */
#include "core/structs.h"
#include "families/direct.h"
#include "families/planner.h"

loss_status loss_evaluate(const loss_job *job, const loss_options *options)
{
    loss_job spare_job;
    loss_options spare_options;
    plan p;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    if (loss_evaluate_if_plain(job, options))
        return LOSS_OK;
    TRY(loss_plan_job(job, options, NULL, &p));
    return loss_complete(&p, TOTALS_OF(job));
}

loss_status loss_activate(const loss_activation_job *job, const loss_options *options)
{
    loss_activation_job spare_job;
    loss_options spare_options;
    plan p;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    if (loss_activate_if_plain(job, options))
        return LOSS_OK;
    TRY(loss_plan_activation(job, options, &p));
    if (p.batch.rows > 0 && !job->output.data)
        return REFUSE("output", "is NULL");
    return loss_complete(&p, (totals){0});
}
