/* loss_job and loss_activation_job, whose loss is a line of the catalogue. */
#ifndef LOSS_GENERAL_PLANNER_H
#define LOSS_GENERAL_PLANNER_H

#include "engine/runner.h"
#include "families/general/survey.h"

extern const job_field loss_job_fields[];
extern const job_description loss_job_description, loss_activation_description;

/* The two ways in which they run. */
extern const family loss_pointwise_family; /* elements that do not interact */
extern const family loss_rows_family;      /* a row at a time */

/* These find the call's line of the catalogue. */
loss_status loss_choose_loss(job_call *c, int function, int activation);
loss_status loss_choose_activation(job_call *c, int activation);

/* The steps of a loss_job, for shards to build on. */
loss_status loss_check_job(job_call *c);
loss_status loss_prepare_job(const job_call *c, plan *p);

/* For a plan that has its options and arrays: sets the inputs' ranges and the family, and refuses
 * the arrays that the loss does not take. */
loss_status loss_choose_family(const loss_options *options, plan *p);
const family *loss_family_of(const plan *p);

/* The plan for some rows of a surveyed batch whose `inner` is 1. */
void loss_plan_part(const plan *whole, size_t first_row, size_t rows, plan *part);

#endif
