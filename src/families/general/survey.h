/* The survey and the diagnosis of a loss_job, which may have labels, class weights and ranges. */
#ifndef LOSS_GENERAL_SURVEY_H
#define LOSS_GENERAL_SURVEY_H

#include "core/roles.h"
#include "engine/weights.h"

/* The options that bring an array, or have a part in the survey. */
#define SURVEYED_OPTIONS                                                                     \
    (TAKES(sample_weight) | TAKES(class_weight) | TAKES(ignore_label) | TAKES(pos_weights) | \
     TAKES(levels) | TAKES(entropy_weight) | TAKES(divisor) | TAKES(gradient_scale))

loss_status loss_survey(plan *p);
loss_status loss_check_ranges(plan *p);

/* Shifts the sample or the class weights, if they are there, need it and have no shift yet, and
 * says whether it did. */
bool loss_shift_weights(plan *p, role r);

loss_status loss_diagnose(const plan *p, size_t first_row);

#endif
