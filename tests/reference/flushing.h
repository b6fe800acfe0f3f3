/* What flushing to zero adds to the reference's tolerances, in runs long enough to meet it. */
#ifndef TESTS_FLUSHING_H
#define TESTS_FLUSHING_H

#include "reference/reference.h"

/* The most that a formula multiplies by last: 2 (slope^2 + r slope (1 - 2 h)) has 4. */
#define LAST_FACTOR 4

/* A value that was flushed on the way takes with it the factors that were still to come. So each
 * result may also be off by the smallest normal number times all of the problem's factors. */
answer reference_with_flushing(const problem *p);

#endif
