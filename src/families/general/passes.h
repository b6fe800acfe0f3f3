/* The two ways in which a loss_job or a loss_activation_job runs. */
#ifndef LOSS_GENERAL_PASSES_H
#define LOSS_GENERAL_PASSES_H

#include "engine/description.h"

extern const family loss_pointwise_family; /* elements that do not interact */
extern const family loss_rows_family;      /* a row at a time */

#endif
