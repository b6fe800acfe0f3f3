/* Tests that register themselves. Each test_NAME.c is the Check suite NAME (CK_RUN_SUITE), and each
 * of its tests a case (CK_RUN_CASE). */
#ifndef TESTS_TEST_H
#define TESTS_TEST_H

#include <check.h>
#include <loss.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* The tests of a file that is compiled for one instruction set run only on that one. */
#ifndef TESTED_ISA
#define TESTED_ISA NULL
#endif

void add_test(const char *file, const TTest *test, size_t count, const char *isa);

/* A test that runs for each _i from 0 to count - 1. It registers itself. */
#define TEST_EACH(name, count)                                \
    static const TTest *name;                                 \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        add_test(__FILE__, name, count, TESTED_ISA);          \
    }                                                         \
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

#endif
