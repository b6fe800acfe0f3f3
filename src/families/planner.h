/* From a loss_job or a loss_activation_job to a plan of the family that runs it. Jobs and options
 * have this version's size. A linear model gives no prediction, and supplies its scores in parts.
 */
#ifndef LOSS_PLANNER_H
#define LOSS_PLANNER_H

#include "families/common/common.h"

/* `shard` may be NULL. */
loss_status loss_plan_job(const loss_job *job, const loss_options *options, const loss_shard *shard,
                          plan *p);

/* Its last step, once the plan has its options and arrays: the inputs' ranges, and the family. */
loss_status loss_choose_family(const loss_options *options, plan *p);

const family *loss_activation_family(const loss_entry *activation);
loss_status loss_plan_activation(const loss_activation_job *job, const loss_options *options,
                                 plan *p);

/* The plan for some rows of a surveyed batch whose `inner` is 1. */
void loss_plan_part(const plan *whole, size_t first_row, size_t rows, plan *part);

#endif
