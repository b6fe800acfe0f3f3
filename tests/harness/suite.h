/* What the tests of losses share. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "harness/harness.h"
#include "harness/test.h"
#include "reference/flushing.h"
#include "reference/storage.h"

/* The two types of arithmetic, in turn. */
loss_type real_type(size_t index);

void require_no_fault(const char *fault);
/* Judges the problem in each layout, and frees it. */
void verify_in(problem p, const layout *layouts, size_t count);
/* The same for each set of outputs that has a loop of its own. */
void verify(problem p, size_t inner);

#endif
