#include "fuzz.h"

#include <stdarg.h>
#include <stdio.h>

/* Stands in for Check's function, through which REQUIRE reports a fault. */
void _ck_assert_failed(const char *file, int line, const char *expr, const char *msg, ...)
{
    va_list arguments;
    va_start(arguments, msg);
    (void)fprintf(stderr, "%s:%d: %s on %s: ", file, line, expr, loss_isa());
    (void)vfprintf(stderr, msg, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void require_same_outcome(loss_status status)
{
    static char scalar[512];
    char outcome[sizeof scalar];
    (void)snprintf(outcome, sizeof outcome, "%d, %s", status, status ? loss_last_error() : "OK");
    outcome[strcspn(outcome, "(")] = '\0'; /* addresses differ */
    if (strcmp(loss_isa(), "scalar") == 0)
        memcpy(scalar, outcome, sizeof scalar);
    else if (strcmp(outcome, scalar) != 0)
        ck_abort_msg("the outcome is \"%s\", but the scalar one is \"%s\"", outcome, scalar);
}

/* Each gets inputs in proportion to its places here. */
static fuzzer *const fuzzers[] = {fuzz_general, fuzz_general, fuzz_general, fuzz_general, fuzz_ctc,
                                  fuzz_dice,    fuzz_pairs,   fuzz_linear,  fuzz_linear};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    choices c = {data, data + size};
    CHOOSE_FROM(&c, fuzzers)(&c);
    release_from(NULL);
    return 0;
}
