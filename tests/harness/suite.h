/* What the test files share. Each test_NAME.c is the Check suite NAME (CK_RUN_SUITE), and each of
 * its tests a case (CK_RUN_CASE). */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "harness/harness.h"
#include "reference/storage.h"

#include <check.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void add_test(const char *file, const TTest *test, size_t count);

/* A test that runs for each _i from 0 to count - 1. It registers itself. */
#define TEST_EACH(name, count)                                                                     \
    static const TTest *name;                                                                      \
    __attribute__((constructor)) static void add_##name(void) { add_test(__FILE__, name, count); } \
    START_TEST(name)
#define TEST(name) TEST_EACH(name, 1)

/* Check's own assertions write to a file even when they pass, which is too slow for a sweep. */
#define REQUIRE(condition, ...)        \
    do {                               \
        if (!(condition))              \
            ck_abort_msg(__VA_ARGS__); \
    } while (0)
#define REQUIRE_OK(call) REQUIRE((call) == LOSS_OK, "%s", loss_last_error())

/* LOSS_TEST_QUICK=1 shrinks the sweeps, for emulators. */
bool quick(void);
/* In quick mode, true for all but one in `n` cases. */
bool skipped(size_t index, size_t n);

/* The two types of arithmetic, in turn. */
loss_type real_type(size_t index);

void require_no_fault(const char *fault);
/* Judges the problem in each layout, and frees it. */
void verify_in(problem p, const layout *layouts, size_t count);
/* The same for each set of outputs that has a loop of its own. */
void verify(problem p, size_t inner);

#endif
