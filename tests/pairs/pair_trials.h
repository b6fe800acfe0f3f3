#ifndef TESTS_PAIR_TRIALS_H
#define TESTS_PAIR_TRIALS_H

#include "harness/trial.h"

/* The extents are outer, classes and inner. */
trial_body gaussian_trial, cosine_trial, triplet_trial;

#endif
