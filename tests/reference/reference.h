/* The textbook definitions in MPFR, with the error that the accuracy contract allows each result.
 * They share nothing with the library. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "reference/problem.h"

/* The exact result is value + rest. An infinite tolerance means that nothing is promised. */
typedef struct expected {
    double value, rest, tolerance;
} expected;

/* Row-major, as output_shape has them. Empty for inputs and for outputs that the loss lacks. */
typedef struct answer {
    expected *output[ARRAYS];
    size_t count[ARRAYS];
} answer;

/* The problem's data must be valid. */
answer reference(const problem *p);

/* For runs long enough to meet flushing to zero. A value that was flushed on the way takes with it
 * the factors that were still to come. So each result may also be off by the smallest normal number
 * times all of the problem's factors. */
answer reference_with_flushing(const problem *p);

/* The most that a formula multiplies by last: 2 (slope^2 + r slope (1 - 2 h)) has 4. */
#define LAST_FACTOR 4

#endif
