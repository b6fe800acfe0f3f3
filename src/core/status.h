/* How a call fails. */
#ifndef LOSS_STATUS_H
#define LOSS_STATUS_H

#include "core/system.h"
#include "loss.h"

/* Where a bad value lies in its argument: -1 along an axis that the argument does not have. */
typedef struct location {
    int64_t row, class_index;
    size_t inner; /* the batch's, if above 1: the message then gives three indices */
} location;

/* Sets the calling thread's error. The message is the argument's name, if that is not NULL, then
 * the location and the formatted reason. Bindings show the reason as it is, so it names no
 * enumerator that they could not have got wrong. */
__attribute__((cold, format(LOSS_PRINTF, 4, 5))) void
loss_explain(loss_status status, const char *argument, location at, const char *format, ...);

/* A status, with its error set. */
#define FAIL(status, argument, ...) \
    (loss_explain(status, argument, (location){-1, -1, 0}, __VA_ARGS__), (status))
#define REFUSE(argument, ...) FAIL(LOSS_INVALID_ARGUMENT, argument, __VA_ARGS__)
#define REJECT(argument, at, ...) \
    (loss_explain(LOSS_INVALID_DATA, argument, at, __VA_ARGS__), LOSS_INVALID_DATA)

static inline location at_row(size_t row) { return (location){(int64_t)row, -1, 0}; }

/* Returns from the caller if a step fails. */
#define TRY(step)                                        \
    do {                                                 \
        const loss_status step_status = (step);          \
        if (__builtin_expect(step_status != LOSS_OK, 0)) \
            return step_status;                          \
    } while (0)

#endif
