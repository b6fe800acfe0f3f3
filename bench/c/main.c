/* loss-bench's command line. A process has one instruction set, so it runs itself once for each. */
#include <dlfcn.h>
#include <err.h>
#include <getopt.h>
#include <regex.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "bench.h"

extern char **environ;

static const char usage[] =
    "usage: loss-bench [options]\n"
    "Filters are extended regular expressions, so any part of a name will do.\n"
    "  -g, --group RE   losses, options, linear\n"
    "  -n, --name RE    as printed: binary, '^softmax_cross_entropy$', :smoothing, linear_csr\n"
    "  -t, --type RE    f32, f64\n"
    "  -s, --size RE    as printed: tiny, L1, L2, L3, memory, 'x10$', x784x\n"
    "  -i, --isa RE     avx512, avx2, neon, scalar; default: LOSS_ISA, or all that the CPU has\n"
    "  -m, --ms N       the least time spent on a cell; default 10\n"
    "  -r, --release F  another libloss.so, to time beside this one\n"
    "  -j, --json       print JSON instead of tables\n";

enum { GROUP, NAME, TYPE, SIZE, ISA, FILTERS };
enum { ISA_MISSING = 77 }; /* a child's exit status */

/* Set for a child: "first" or "later", for the sake of the commas in JSON. */
static const char child_variable[] = "LOSS_BENCH_POSITION";

const char *const group_names[GROUPS] = {"losses", "options", "linear"};
double cell_seconds = 0.01;
static const char *filters[FILTERS];
__typeof__(loss_evaluate) *released_evaluate;
__typeof__(loss_activate) *released_activate;

static void open_release(const char *path)
{
    /* Its calls to its own functions must not reach this build's. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (!library)
        errx(EXIT_FAILURE, "%s", dlerror());
    released_evaluate = dlsym(library, "loss_evaluate");
    released_activate = dlsym(library, "loss_activate");
}

static bool passes(int filter, const char *text)
{
    regex_t pattern;
    if (!filters[filter])
        return true;
    if (regcomp(&pattern, filters[filter], REG_EXTENDED | REG_NOSUB))
        errx(EXIT_FAILURE, "'%s' is not a regular expression", filters[filter]);
    const bool found = !regexec(&pattern, text, 0, NULL, 0);
    regfree(&pattern);
    return found;
}

bool selected(const cell *c)
{
    return passes(GROUP, group_names[c->group]) && passes(NAME, c->name) &&
           passes(TYPE, type_name(c->type)) && passes(SIZE, c->size);
}

void require(loss_status status)
{
    if (status != LOSS_OK)
        errx(EXIT_FAILURE, "%s", loss_last_error());
}

extern const baselines baselines_native_f32, baselines_narrow_f32, baselines_scalar_f32,
    baselines_native_f64, baselines_narrow_f64, baselines_scalar_f64;

const baselines *baselines_for(loss_type type)
{
    static const baselines *const all[] = {&baselines_native_f32,
                                           &baselines_narrow_f32,
                                           &baselines_scalar_f32,
                                           &baselines_native_f64,
                                           &baselines_narrow_f64,
                                           &baselines_scalar_f64,
                                           NULL};
    for (size_t i = 0; all[i]; i++)
        if (!strcmp(all[i]->isa, loss_isa()) && all[i]->real_size == type_size(type))
            return all[i];
    errx(EXIT_FAILURE, "built on a CPU without %s: rebuild it here", loss_isa());
}

static int run_cells(bool json, bool first)
{
    static void (*const groups[])(loss_type) = {time_losses, time_options, time_linear};
    const char *asked = getenv("LOSS_ISA");
    if (!asked || strcmp(loss_isa(), asked) != 0)
        return ISA_MISSING;
    if (json && !first)
        puts(",");
    report_begin(json);
    for (size_t g = 0; g < COUNT(groups); g++) {
        groups[g](LOSS_FLOAT32);
        groups[g](LOSS_FLOAT64);
    }
    report_end();
    return EXIT_SUCCESS;
}

static int run_each_isa(char **argv, bool json)
{
    /* OpenBLAS is held to the same set, and its threads stop spinning before a rival's turn. */
    static const char *const sets[][2] = {
        {"avx512", "SkylakeX"}, {"avx2", "Haswell"}, {"neon", NULL}, {"scalar", NULL}};
    unsetenv("OPENBLAS_L2_SIZE"); /* which would hold it back */
    setenv("OPENBLAS_THREAD_TIMEOUT", "20", 1);
    bool any = false;
    fputs(json ? "[" : "", stdout);
    for (size_t i = 0; i < COUNT(sets); i++) {
        if (!passes(ISA, sets[i][0]))
            continue;
        setenv("LOSS_ISA", sets[i][0], 1);
        setenv(child_variable, any ? "later" : "first", 1);
        if (sets[i][1])
            setenv("OPENBLAS_CORETYPE", sets[i][1], 1);
        else
            unsetenv("OPENBLAS_CORETYPE");
        fflush(stdout);
        pid_t child;
        int status;
        if (posix_spawnp(&child, argv[0], NULL, NULL, argv, environ) ||
            waitpid(child, &status, 0) < 0)
            errx(EXIT_FAILURE, "cannot run %s", argv[0]);
        if (WIFSIGNALED(status))
            errx(EXIT_FAILURE, "%s: %s", sets[i][0], strsignal(WTERMSIG(status)));
        if (status && WEXITSTATUS(status) != ISA_MISSING)
            return EXIT_FAILURE;
        any |= !status;
    }
    fputs(json ? "]\n" : "", stdout);
    if (!any)
        errx(EXIT_FAILURE, "this CPU has no instruction set that matches '%s'", filters[ISA]);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static const char filter_letters[] = "gntsi";
    static const struct option names[] = {{"group", 1, NULL, 'g'},   {"name", 1, NULL, 'n'},
                                          {"type", 1, NULL, 't'},    {"size", 1, NULL, 's'},
                                          {"isa", 1, NULL, 'i'},     {"ms", 1, NULL, 'm'},
                                          {"json", 0, NULL, 'j'},    {"help", 0, NULL, 'h'},
                                          {"release", 1, NULL, 'r'}, {0}};
    const char *isa = getenv("LOSS_ISA");
    char *inherited = isa ? strdup(isa) : NULL;
    filters[ISA] = inherited;
    bool json = false;
    int letter;
    while ((letter = getopt_long(argc, argv, "g:n:t:s:i:m:r:jh", names, NULL)) != -1) {
        if (strchr(filter_letters, letter))
            filters[strchr(filter_letters, letter) - filter_letters] = optarg;
        else if (letter == 'm')
            cell_seconds = strtod(optarg, NULL) / 1000;
        else if (letter == 'r')
            open_release(optarg);
        else if (letter == 'j')
            json = true;
        else
            break;
    }
    const char *position = getenv(child_variable);
    int status = letter == 'h' ? EXIT_SUCCESS : EXIT_FAILURE;
    if (letter != -1 || optind < argc || !(cell_seconds > 0))
        fputs(usage, status ? stderr : stdout);
    else
        status = position ? run_cells(json, !strcmp(position, "first")) : run_each_isa(argv, json);
    free(inherited);
    return status;
}
