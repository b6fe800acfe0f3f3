#include "harness/suite.h"

#include <stdio.h>

enum { EXIT_SKIPPED = 77 };

static SRunner *runner;

/* Tests may share a process, so none leaves a route steered. */
static void release_all(void)
{
    release_from(NULL);
    route_ran(ROUTE_DIRECT);
}

void add_test(const char *file, const TTest *test, size_t count, const char *isa)
{
    static char names[256][32];
    static size_t files;
    static const char *last_file = "";
    static Suite *suite;
    if (isa && strcmp(isa, loss_isa()) != 0)
        return;
    if (!runner)
        runner = srunner_create(NULL);
    if (strcmp(file, last_file) != 0) {
        const char *slash = strrchr(file, '/');
        if (files == COUNT(names) ||
            sscanf(slash ? slash + 1 : file, "test_%31[^.]", names[files]) != 1)
            abort();
        suite = suite_create(names[files++]);
        srunner_add_suite(runner, suite);
        last_file = file;
    }
    TCase *c = tcase_create(test->name);
    tcase_set_tags(c, test->name); /* for CK_EXCLUDE_TAGS */
    tcase_set_timeout(c, 600);
    tcase_add_checked_fixture(c, NULL, release_all);
    tcase_add_loop_test(c, test, 0, (int)count);
    suite_add_tcase(suite, c);
}

int main(void)
{
    const char *requested = getenv("LOSS_ISA");
    const char *required = getenv("LOSS_TEST_EXPECT_ISA");
    printf("libloss %s on %s\n", loss_version(), loss_isa());
    if (required && strcmp(required, loss_isa()) != 0) {
        printf("failed: LOSS_TEST_EXPECT_ISA is %s\n", required);
        return EXIT_FAILURE;
    }
    if (requested && !required && strcmp(requested, loss_isa()) != 0) {
        printf("skipped: this CPU lacks %s\n", requested);
        return EXIT_SKIPPED;
    }
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
