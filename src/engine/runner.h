/* Every call takes the same steps: read the structs, plan, survey, run, and diagnose or report.
 * Only the route of general/direct.c, for small plain calls, goes straight to the last. */
#ifndef LOSS_RUNNER_H
#define LOSS_RUNNER_H

#include "engine/description.h"
#include "engine/structs.h"

/* All of them, on a job and options as the caller gave them. `state` becomes the plan's. */
loss_status loss_run(const job_description *description, const void *job,
                     const loss_options *options, void *state);

/* ---- The same in parts, for entry points that do something in between ---- */

/* Gives the call its job, which has `size` bytes in this version, and its options. */
static inline loss_status loss_read_call(job_call *c, const void *job, size_t size,
                                         const loss_options *options)
{
    c->job = job;
    c->options = options;
    c->state = NULL;
    TRY(loss_read_struct(&c->job, "job", &c->spare_job, size));
    return loss_read_options(&c->options, &c->spare_options);
}

/* Checks the fields and the options, and makes the views. Whether the required arrays are there is
 * checked later: without data, role 0 only gives its type. A linear model's scores are so. */
loss_status loss_plan(const job_description *description, job_call *c, plan *p);

/* Survey, run, and diagnose or report. */
loss_status loss_complete(plan *p, totals wanted);
void loss_report(const plan *p, double weighted_sum, totals wanted);

/* All steps but the first. */
loss_status loss_run_call(const job_description *description, job_call *c);

/* ---- options.c and operands.c: the parts of loss_plan ---- */

/* Starts a plan for a loss: its threads, reduction and parameters. It refuses the options that the
 * catalogue does not give the loss. `options` has this version's size. */
loss_status loss_plan_options(const loss_entry *loss, const loss_options *options, plan *p);

/* Fills in the plan's batch, and refuses a bad type, stride or overlap. */
loss_status loss_plan_batch(job_call *c, plan *p);

/* Makes those of `outputs` that are present add to what they hold. */
void loss_plan_accumulation(plan *p, unsigned outputs);

#endif
