/* Prints cells as a table with a summary, or as JSON. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench.h"

static const char *const column_names[COLUMNS] = {
    [LIBLOSS] = "libloss",   [STREAM] = "stream", [TEXTBOOK_LOOP] = "textbook",
    [SLEEF_CALLS] = "sleef", [PLAIN] = "plain",   [CALLBACK] = "callback",
    [UNFUSED] = "unfused",   [PEAK] = "peak",     [RELEASE] = "release",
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
                {{TEXTBOOK_LOOP, LIBLOSS, "speed-up"},
                 {LIBLOSS, SLEEF_CALLS, "/sleef"},
                 {RELEASE, LIBLOSS, "x release"}}},
    [OPTIONS] = {"ns per element",
                 1,
                 {LIBLOSS, PLAIN, COLUMNS},
                 {{LIBLOSS, PLAIN, "/plain"}, {RELEASE, LIBLOSS, "x release"}}},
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
static int rows_printed[GROUPS];
static geometric_mean all_losses;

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
    if (!rows_printed[c->group]++) {
        printf("\n%s on %s, in %s\n%-76s", group_names[c->group], loss_isa(), t->unit, "");
        for (const column *k = t->times; *k != COLUMNS; k++)
            printf(" %9s", column_names[*k]);
        for (const struct ratio *r = t->ratios; r->name; r++)
            printf(" %9s", r->name);
        putchar('\n');
    }
    printf("%-51s %s %-20s", c->name, type_name(c->type), c->size);
    for (const column *k = t->times; *k != COLUMNS; k++)
        print_number(c->ns[*k] / t->ns_per_unit, 3);
    for (const struct ratio *r = t->ratios; r->name; r++)
        print_number(c->ns[r->over] / c->ns[r->under], 2);
    if (c->group == LINEAR)
        printf(" %7.2f MB", (double)c->bytes[LIBLOSS] / 1e6);
    putchar('\n');
}

static void print_object(const cell *c)
{
    printf("%s\n{\"group\": \"%s\", \"name\": \"%s\", \"type\": \"%s\", \"size\": \"%s\", ",
           cells ? "," : "", group_names[c->group], c->name, type_name(c->type), c->size);
    printf("\"bytes\": {\"libloss\": %zu, \"plain\": %zu}, \"ns\": {", c->bytes[LIBLOSS],
           c->bytes[PLAIN]);
    for (int k = 0, printed = 0; k < COLUMNS; k++)
        if (c->ns[k])
            printf("%s\"%s\": %.5g", printed++ ? ", " : "", column_names[k], c->ns[k]);
    printf("}}");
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
    if (c->ns[TEXTBOOK_LOOP] && !strstr(c->size, "tiny")) {
        all_losses.log_sum += log(c->ns[TEXTBOOK_LOOP] / c->ns[LIBLOSS]);
        all_losses.count++;
    }
}

void report_end(void)
{
    if (as_json) {
        printf("]}");
        return;
    }
    puts(cells ? "" : "no cell matches the filters");
    if (all_losses.count)
        printf("%s: %.2fx the textbook loop's speed, as a geometric mean without the tiny calls\n",
               loss_isa(), exp(all_losses.log_sum / all_losses.count));
}
