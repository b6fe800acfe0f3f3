/* The survey of sample weights, for families whose arrays are not those of a loss_job. */
#ifndef LOSS_FAMILIES_WEIGHING_H
#define LOSS_FAMILIES_WEIGHING_H

#include "families/family.h"

/* Checks the weights, and sets the divisor, the total weight and the shift. `weights` and `terms`
 * are the family's roles for those arrays. */
loss_status loss_weigh_terms(plan *p, int weights, int terms);

#endif
