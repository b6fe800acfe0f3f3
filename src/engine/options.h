/* From a caller's options to a plan. */
#ifndef LOSS_OPTIONS_H
#define LOSS_OPTIONS_H

#include "core/plan.h"

/* Starts a plan for a loss: its threads, reduction and parameters. It refuses the options that the
 * catalogue does not give the loss. `options` has this version's size. */
loss_status loss_plan_options(const loss_entry *loss, const loss_options *options, plan *p);

#endif
