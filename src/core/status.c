#include "core/status.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[400];
static _Thread_local loss_error error;

static void write_index(location at, char *to, size_t size)
{
    const int64_t inner = (int64_t)at.inner;
    if (at.row < 0 || at.class_index < 0)
        (void)snprintf(to, size, "[%" PRId64 "]", at.row < 0 ? at.class_index : at.row);
    else if (inner <= 1)
        (void)snprintf(to, size, "[%" PRId64 ", %" PRId64 "]", at.row, at.class_index);
    else
        (void)snprintf(to, size, "[%" PRId64 ", %" PRId64 ", %" PRId64 "]", at.row / inner,
                       at.class_index, at.row % inner);
}

void loss_explain(loss_status status, const char *argument, location at, const char *format, ...)
{
    char index[72] = "";
    if (at.row >= 0 || at.class_index >= 0)
        write_index(at, index, sizeof index);
    const int start = argument ? snprintf(message, sizeof message, "%s%s%s", argument, index,
                                          *format == '.' ? "" : " ")
                               : 0;
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): version 14 misses the va_start */
    (void)vsnprintf(message + start, sizeof message - (size_t)start, format, arguments);
    va_end(arguments);
    error = (loss_error){status, 0, argument, message + start, at.row, at.class_index};
}

const char *loss_last_error(void) { return message; }

const loss_error *loss_last_error_parts(void) { return &error; }
