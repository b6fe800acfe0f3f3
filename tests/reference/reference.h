/* The textbook definitions in MPFR, with the error that the accuracy contract allows each result.
 * They share nothing with the library. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "reference/problem.h"

/* The exact result is value + rest. An infinite tolerance means that nothing is promised. */
typedef struct expected {
    double value, rest, tolerance;
} expected;

/* Row-major, with the extent that extent_of gives. NULL for inputs and for outputs that the loss
 * does not have. */
typedef struct answer {
    expected *output[ARRAYS];
} answer;

/* The problem's data must be valid. */
answer reference(const problem *p);
void answer_free(answer *a);

#endif
