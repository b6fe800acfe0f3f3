#include "harness/suite.h"

#include <stdio.h>

enum { EXIT_SKIPPED = 77 };

static SRunner *runner;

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
    tcase_add_loop_test(c, test, 0, (int)count);
    suite_add_tcase(suite, c);
}

bool quick(void)
{
    const char *value = getenv("LOSS_TEST_QUICK");
    return value && strcmp(value, "1") == 0;
}

bool skipped(size_t index, size_t n) { return index % n != 0 && quick(); }

loss_type real_type(size_t index) { return index % 2 ? LOSS_FLOAT64 : LOSS_FLOAT32; }

void require_no_fault(const char *fault) { REQUIRE(!fault, "%s", fault); }

void verify_in(problem p, const layout *layouts, size_t count)
{
    answer exact = p.features & EXTREME ? reference_with_flushing(&p) : reference(&p);
    for (size_t i = 0; i < count; i++)
        require_no_fault(find_fault(&p, &exact, &layouts[i]));
    answer_free(&exact);
    problem_free(&p);
}

void verify(problem p, size_t inner)
{
    const layout layouts[] = {
        {inner},
        {inner, .outputs = BIT(VALUE) | BIT(GRADIENT), .gap = 1},
        {inner, .outputs = BIT(GRADIENT), .overwritten = BIT(PREDICTION)},
        {inner, .outputs = BIT(VALUE)},
        {inner, .outputs = BIT(TERMS)},
        {inner, .outputs = BIT(GRADIENT) | BIT(HESSIAN)},
        {inner, .outputs = BIT(VALUE) | BIT(GRADIENT)},
    };
    verify_in(p, layouts, p.loss->function ? COUNT(layouts) : 3);
}

static route_probe probe;

void steer_route(route_id id, bool forced)
{
    *(forced ? &probe.forced : &probe.barred) |= ROUTE_BIT(id);
    probe.taken = 0;
    loss_route_probe = &probe;
}

bool route_ran(route_id id)
{
    probe.forced = probe.barred = 0;
    loss_route_probe = NULL;
    return probe.taken & ROUTE_BIT(id);
}

bool verify_route(route_id id, const problem *p, const layout *l)
{
    answer exact = reference(p);
    steer_route(id, false);
    require_no_fault(find_fault(p, &exact, l));
    REQUIRE(!route_ran(id), "route %d ran though it was barred", id);
    steer_route(id, true);
    require_no_fault(find_fault(p, &exact, l));
    answer_free(&exact);
    return route_ran(id);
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
