#ifndef TESTS_CTC_TRIAL_H
#define TESTS_CTC_TRIAL_H

#include "harness/trial.h"

/* The extents are the frames, the sequences and the classes. */
trial_body ctc_trial;

#endif
