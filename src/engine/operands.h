/* From a call's arrays to a batch's views. */
#ifndef LOSS_OPERANDS_H
#define LOSS_OPERANDS_H

#include "engine/description.h"

/* Fills in the plan's batch, and refuses a bad type, stride or overlap. */
loss_status loss_plan_batch(job_call *c, plan *p);

/* Makes those of `outputs` that are present add to what they hold. */
void loss_plan_accumulation(plan *p, unsigned outputs);

#endif
