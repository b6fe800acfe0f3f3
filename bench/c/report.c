/* Prints cells as a table with a summary, or as JSON. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench.h"

static const char *const column_names[COLUMNS] = {
    [LIBLOSS] = "libloss",   [STREAM] = "stream", [TEXTBOOK_LOOP] = "textbook",
    [SLEEF_CALLS] = "sleef", [PLAIN] = "plain",   [CALLBACK] = "callback",
    [UNFUSED] = "unfused",   [PEAK] = "peak",
};

/* A group's table has its times, then ratios of two times. Each list ends at its first COLUMNS. */
static const struct table {
    const char *unit;
    double ns_per_unit;
    column times[7];
    struct ratio {
        column over, under;
        const char *name;
    } ratios[5];
} tables[GROUPS] = {
    [LOSSES] = {"ns per element",
                1,
                {LIBLOSS, STREAM, TEXTBOOK_LOOP, SLEEF_CALLS, COLUMNS},
                {{TEXTBOOK_LOOP, LIBLOSS, "speed-up"}, {LIBLOSS, SLEEF_CALLS, "/sleef"}}},
    [OPTIONS] = {"ns per element", 1, {LIBLOSS, PLAIN, COLUMNS}, {{LIBLOSS, PLAIN, "/plain"}}},
    [LINEAR] = {"ms per call",
                1e6,
                {LIBLOSS, CALLBACK, UNFUSED, STREAM, PEAK, COLUMNS},
                {{UNFUSED, LIBLOSS, "speed-up"},
                 {LIBLOSS, STREAM, "/stream"},
                 {PEAK, LIBLOSS, "of peak"},
                 {PLAIN, LIBLOSS, "threads"}}},
};

typedef struct geometric_mean {
    double log_sum;
    int count;
} geometric_mean;

static bool as_json;
static int cells;
static struct {
    int cells, targets, missed;
} tally[GROUPS];
static geometric_mean all_losses, headline_losses;

static void print_number(double x, int decimals)
{
    if (x > 0 && isfinite(x))
        printf(" %9.*f", decimals, x);
    else
        printf(" %9s", "-");
}

static void print_row(const cell *c)
{
    const struct table *t = &tables[c->group];
    if (!tally[c->group].cells) {
        printf("\n%s on %s, in %s\n%-61s", group_names[c->group], loss_isa(), t->unit, "");
        for (const column *k = t->times; *k != COLUMNS; k++)
            printf(" %9s", column_names[*k]);
        for (const struct ratio *r = t->ratios; r->name; r++)
            printf(" %9s", r->name);
        putchar('\n');
    }
    printf("%-36s %s %-20s", c->name, type_name(c->type), c->size);
    for (const column *k = t->times; *k != COLUMNS; k++)
        print_number(c->ns[*k] / t->ns_per_unit, 3);
    for (const struct ratio *r = t->ratios; r->name; r++)
        print_number(c->ns[r->over] / c->ns[r->under], 2);
    if (c->scratch)
        printf(" %7.2f MB", (double)c->scratch / 1e6);
    printf(*c->target && !c->met ? "  MISSED %s\n" : "\n", c->target);
}

static void print_object(const cell *c)
{
    printf("%s\n{\"group\": \"%s\", \"name\": \"%s\", \"type\": \"%s\", \"size\": \"%s\", ",
           cells ? "," : "", group_names[c->group], c->name, type_name(c->type), c->size);
    printf("\"target\": \"%s\", \"met\": %s, \"headline\": %s, \"scratch\": %zu, \"ns\": {",
           c->target, c->met ? "true" : "false", c->headline ? "true" : "false", c->scratch);
    for (int k = 0, printed = 0; k < COLUMNS; k++)
        if (c->ns[k])
            printf("%s\"%s\": %.5g", printed++ ? ", " : "", column_names[k], c->ns[k]);
    printf("}}");
}

static void include(geometric_mean *mean, const cell *c)
{
    mean->log_sum += log(c->ns[TEXTBOOK_LOOP] / c->ns[LIBLOSS]);
    mean->count++;
}

static void print_mean(const geometric_mean *mean, const char *of)
{
    if (mean->count)
        printf("%s: %.2fx the textbook loop's speed, as a geometric mean over %s\n", loss_isa(),
               exp(mean->log_sum / mean->count), of);
}

void report_begin(bool json)
{
    as_json = json;
    if (json)
        printf("{\"isa\": \"%s\", \"version\": \"%s\", \"cells\": [", loss_isa(), loss_version());
}

void report(const cell *c)
{
    (as_json ? print_object : print_row)(c);
    fflush(stdout);
    cells++;
    tally[c->group].cells++;
    tally[c->group].targets += *c->target != 0;
    tally[c->group].missed += *c->target && !c->met;
    if (c->group == LOSSES && !strstr(c->size, "tiny"))
        include(&all_losses, c);
    if (c->headline)
        include(&headline_losses, c);
}

void report_end(void)
{
    if (as_json) {
        printf("]}");
        return;
    }
    puts(cells ? "" : "no cell matches the filters");
    print_mean(&all_losses, "all losses, tiny calls apart");
    print_mean(&headline_losses, "both BCEs and softmax_ce (target: 1.7x)");
    for (int g = 0; g < GROUPS; g++)
        if (tally[g].cells)
            printf("%s: %s missed %d of %d targets\n", loss_isa(), group_names[g], tally[g].missed,
                   tally[g].targets);
}
