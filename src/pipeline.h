/* The steps of every call: plan the job, survey its data, run it, and report. */
#ifndef LOSS_PIPELINE_H
#define LOSS_PIPELINE_H

#include "arguments.h"
#include "kernels.h"

/* ---- planner.c ---- */

/* Plans a job whose struct and options have this version's size. `shard` may be NULL. Whether the
 * prediction is there is the caller's to check: without data it only gives its type, and a linear
 * model then supplies the scores by loss_plan_part. */
loss_status loss_plan(const loss_job *job, const loss_options *options, const loss_shard *shard,
                      plan *p);

/* Likewise, for an activation by itself. */
loss_status loss_plan_activation(const loss_activation_job *job, const loss_options *options,
                                 plan *p);

/* Gives a plan an array, or another in its place. */
static inline void plan_set(plan *p, role r, view v)
{
    p->array[r] = v;
    p->roles |= ROLE_BIT(r);
}

/* The plan for some rows of a surveyed batch whose `inner` is 1. */
void loss_plan_part(const plan *whole, size_t first_row, size_t rows, plan *part);

/* ---- options.c ---- */

/* The groups of options that only some losses take. */
enum option_group {
    SMOOTHING = 1 << 0,
    POS_WEIGHT = 1 << 1,
    FLOORS = 1 << 2,
    SOFTCAP = 1 << 3, /* and the z-loss */
    TEMPERATURE = 1 << 4,
    LOG_TARGET = 1 << 5,
    DELTA = 1 << 6,
    LEVEL = 1 << 7,
    POWER = 1 << 8,
    FOCAL = 1 << 9,
    REDUCTION = 1 << 10 /* and the weights: all that a loss takes and an activation does not */
};

/* Fills in the plan's threads, reduction and parameters. */
loss_status loss_plan_options(const loss_options *options, unsigned groups, const char *loss_name,
                              plan *p);

/* ---- arrays.c ---- */

/* Fills in the plan's shape and views. Each of `given` is a loss_input or a loss_output, by role.
 */
loss_status loss_plan_arrays(const void *const given[ROLES], shape batch, plan *p);

const char *loss_role_name(const plan *p, role r);

/* ---- survey.c ---- */

/* Finds the divisor, and checks the data that must be checked before any write. */
loss_status loss_survey(plan *p);

/* ---- schedule.c ---- */

/* Runs the plan's program, and sums the weighted terms. */
outcome loss_run(const plan *p);

/* Runs a kernel over chunks of whole rows, given what a row costs in elements. */
outcome loss_run_on_rows(const plan *p, kernel k, size_t row_cost);

/* Runs a kernel over chunks of elements, in the order in which the prediction lies in memory. */
outcome loss_run_on_elements(const plan *p, kernel k);

/* ---- diagnose.c ---- */

/* Names the first bad value, after a kernel has reported one. The plan's rows are the batch's from
 * `first_row` on. */
loss_status loss_diagnose(const plan *p, size_t first_row);

/* ---- evaluate.c ---- */

/* Writes whichever of the three is not NULL. */
void loss_report(const plan *p, double weighted_sum, double *value, double *sum,
                 double *total_weight);

/* Survey, run and report. */
loss_status loss_complete(plan *p, double *value, double *sum, double *total_weight);

#endif
