#include "accuracy.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: loss-accuracy [--stride N] [--thinning N] [--samples N] [--only LOSS] [--verbose]\n"
    "  --stride    try every Nth float (1)\n"
    "  --thinning  all instruction sets but the best try one block of those in N (61)\n"
    "  --samples   elements drawn for each loss and type (200000)\n"
    "  --only      sample just the loss of this name in the table\n"
    "  --verbose   name the input of each worst error, even if it is within the bound\n";

enum { ALL_FLOATS, SAMPLED_FLOATS, SAMPLED_DOUBLES, METHODS };
static const char *const method_names[] = {"all floats", "float, sampled", "double, sampled"};
static const char *const output_names[FIGURES] = {"term", "gradient", "Hessian", "total"};

void note_refusal(record *r)
{
    r->of[0] = (worst){true, INFINITY};
    (void)snprintf(r->of->where, sizeof r->of->where, "%s", loss_last_error());
}

/* Returns whether the errors are within the bound. They are rounded up. */
static bool print_cell(const objective *l, int method, const record *r, bool verbose)
{
    bool within = true;
    const char *separator = " ";
    for (size_t i = 0; i < FIGURES; i++) {
        const worst *w = &r->of[i];
        if (!w->measured)
            continue;
        printf("%s%.1f", separator, ceil(10 * w->error) / 10);
        separator = " / ";
        within &= w->error <= BOUND;
        if (verbose || w->error > BOUND)
            (void)fprintf(stderr, "%s, %s, %s: %.3g [%s]\n", l->name, method_names[method],
                          output_names[i], w->error, w->where);
    }
    printf(" |");
    return within;
}

static void print_conditions(uint32_t stride, uint32_t thinning, uint32_t samples)
{
    use_isa(0);
    printf("\nThe first column is from %s at a stride of %u", loss_isa(), stride);
    for (size_t isa = 1; isa < isa_count(); isa++) {
        use_isa(isa);
        printf("%s%s", isa == 1 ? ", and from " : " and ", loss_isa());
    }
    if (isa_count() > 1)
        printf(" on one block in %u", thinning);
    printf(".\nThe others are from %u elements for each loss and type, on each of these.\n",
           samples);
}

int main(int argc, char **argv)
{
    enum { STRIDE, THINNING, SAMPLES, VERBOSE, ONLY };
    static const struct option options[] = {{"stride", required_argument, NULL, STRIDE},
                                            {"thinning", required_argument, NULL, THINNING},
                                            {"samples", required_argument, NULL, SAMPLES},
                                            {"verbose", no_argument, NULL, VERBOSE},
                                            {"only", required_argument, NULL, ONLY},
                                            {0}};
    const char *only = NULL;
    uint32_t setting[] = {[STRIDE] = 1, [THINNING] = 61, [SAMPLES] = 200000, [VERBOSE] = 0};
    for (int o; (o = getopt_long(argc, argv, "", options, NULL)) != -1 || optind < argc;) {
        if (o == ONLY) {
            only = optarg;
            continue;
        }
        char *end = "";
        const long n = o < 0 || o > VERBOSE ? 0 : optarg ? strtol(optarg, &end, 10) : 1;
        if (n < 1 || n > INT32_MAX || *end) {
            (void)fputs(usage, stderr);
            return 2;
        }
        setting[o] = (uint32_t)n;
    }

    static record records[METHODS][LOSS_COUNT];
    sweep(setting[STRIDE], setting[THINNING], records[ALL_FLOATS]);
    printf("| loss | %s | %s | %s |\n|---|---|---|---|\n", method_names[0], method_names[1],
           method_names[2]);
    bool within = true;
    for (size_t i = 0; i < LOSS_COUNT; i++) {
        if (only && strcmp(only, losses[i].name) != 0)
            continue;
        sample(&losses[i], LOSS_FLOAT32, setting[SAMPLES], &records[SAMPLED_FLOATS][i]);
        sample(&losses[i], LOSS_FLOAT64, setting[SAMPLES], &records[SAMPLED_DOUBLES][i]);
        printf("| %s |", losses[i].name);
        for (int method = 0; method < METHODS; method++)
            within &= print_cell(&losses[i], method, &records[method][i], setting[VERBOSE]);
        printf("\n");
    }
    print_conditions(setting[STRIDE], setting[THINNING], setting[SAMPLES]);
    return within ? EXIT_SUCCESS : EXIT_FAILURE;
}
