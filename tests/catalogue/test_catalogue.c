/* Every loss that the catalogue lists has a reference, and its place in the manual. */
#include "harness/suite.h"
#include "reference/formulas.h"

#include <stdio.h>

static const char manual[] = {
#include "losses_page.h"
    0};

TEST_EACH(each_loss_has_a_reference, LOSS_COUNT)
{
    const objective *l = &losses[_i];
    REQUIRE(!l->function == (_i >= LOSSES), "%s: the activations must come last", l->name);
    REQUIRE(!l->function || formula_of[_i], "%s has no REFERENCE in tests/reference/losses/",
            l->name);
}

/* Whether the text stands in the manual's definitions, which end where its equivalents begin. */
static bool is_defined(const char *before, const char *name)
{
    char text[96];
    (void)snprintf(text, sizeof text, "%s`%s`", before, name);
    const char *found = strstr(manual, text);
    const char *end = strstr(manual, "\n## Equivalents");
    return found && (!end || found < end);
}

TEST_EACH(each_loss_has_a_row_in_the_manual, LOSS_COUNT)
{
    static const char *const names[][2] = {
#define LOSS(family, name, function, activation, ...) {#function, #activation},
#include "catalogue/losses.def"
    };
    const char *name = names[_i][losses[_i].function ? 0 : 1];
    REQUIRE(is_defined("\n| ", name), "docs/losses.md has no row for %s", name);
}

TEST_EACH(each_number_is_in_the_manual, OPTION_COUNT)
{
    const option_entry *o = &option_catalogue[_i];
    REQUIRE(o->kind != OPTION_NUMBER || is_defined("", o->name), "docs/losses.md lacks %s",
            o->name);
}
