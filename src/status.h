#ifndef LOSS_STATUS_H
#define LOSS_STATUS_H

#include "loss.h"

/* Sets the calling thread's message. */
__attribute__((cold, format(printf, 1, 2))) void loss_explain(const char *format, ...);

/* A status, with its message set. */
#define FAIL(status, ...) (loss_explain(__VA_ARGS__), (status))
#define REFUSE(...) FAIL(LOSS_INVALID_ARGUMENT, __VA_ARGS__)

/* Returns from the caller if a step fails. */
#define TRY(step)                                        \
    do {                                                 \
        const loss_status step_status = (step);          \
        if (__builtin_expect(step_status != LOSS_OK, 0)) \
            return step_status;                          \
    } while (0)

#endif
