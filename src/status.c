#include "status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[320];

void loss_explain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): version 14 misses the va_start */
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

const char *loss_last_error(void) { return message; }
