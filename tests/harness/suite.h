/* What the tests of losses share. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "core/routes.h"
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

/* Forces a route on the calls that follow, or bars it; route_ran says whether one of them took it,
 * and ends that. */
void steer_route(route_id id, bool forced);
bool route_ran(route_id id);
/* Judges the problem with the route barred and then forced, and says whether it ran. */
bool verify_route(route_id id, const problem *p, const layout *l);

#endif
