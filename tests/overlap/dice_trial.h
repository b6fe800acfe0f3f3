#ifndef TESTS_DICE_TRIAL_H
#define TESTS_DICE_TRIAL_H

#include "harness/trial.h"

/* The extents are outer, classes and inner. At times the batch is scanned and finished in parts. */
trial_body dice_trial;

#endif
