/* The general entry points. */
#include "families/general/direct.h"
#include "families/general/planner.h"

loss_status loss_evaluate(const loss_job *job, const loss_options *options)
{
    job_call c;
    TRY(loss_read_call(&c, job, sizeof *job, options));
    return loss_evaluate_if_plain(c.job, c.options) ? LOSS_OK
                                                    : loss_run_call(&loss_job_description, &c);
}

loss_status loss_activate(const loss_activation_job *job, const loss_options *options)
{
    job_call c;
    TRY(loss_read_call(&c, job, sizeof *job, options));
    return loss_activate_if_plain(c.job, c.options)
               ? LOSS_OK
               : loss_run_call(&loss_activation_description, &c);
}
