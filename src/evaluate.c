/* The general entry points. */
#include "pipeline.h"

void loss_report(const plan *p, double weighted_sum, double *value, double *sum,
                 double *total_weight)
{
    if (value)
        *value = p->divisor == 0 ? 0 : weighted_sum / p->divisor;
    if (sum)
        *sum = weighted_sum;
    if (total_weight)
        *total_weight = p->total_weight;
}

loss_status loss_complete(plan *p, double *value, double *sum, double *total_weight)
{
    if (p->rows > 0 && !plan_has(p, PREDICTION))
        return REFUSE("%s is NULL", loss_role_name(p, PREDICTION));
    TRY(loss_survey(p));
    const bool only_weighs =
        p->wants_total_weight && !p->wants_sum && !p->scanned && !(p->roles & ~INPUT_ROLES);
    const outcome result = only_weighs ? (outcome){0} : loss_run(p);
    if (result.bad_data)
        return loss_diagnose(p, 0);
    loss_report(p, result.sum, value, sum, total_weight);
    return LOSS_OK;
}

loss_status loss_evaluate(const loss_job *job, const loss_options *options)
{
    loss_job spare_job;
    loss_options spare_options;
    plan p;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(loss_plan(job, options, NULL, &p));
    return loss_complete(&p, job->value, job->sum, job->total_weight);
}

loss_status loss_activate(const loss_activation_job *job, const loss_options *options)
{
    loss_activation_job spare_job;
    loss_options spare_options;
    plan p;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(loss_plan_activation(job, options, &p));
    if (p.rows > 0 && !job->output.data)
        return REFUSE("output is NULL");
    return loss_complete(&p, NULL, NULL, NULL);
}
