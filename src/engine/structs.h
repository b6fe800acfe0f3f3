/* Structs that start with their size, from callers of any version. */
#ifndef LOSS_STRUCTS_H
#define LOSS_STRUCTS_H

#include "core/status.h"

/* A caller's struct at this version's size: itself, or its zero-extended copy in `spare`. NULL,
 * with a message set, if it cannot be used. */
const void *loss_resize_struct(const void *given, const char *name, void *spare, size_t size);

/* Points `given` at such a struct. */
static inline loss_status loss_read_struct(const void **given, const char *name, void *spare,
                                           size_t size)
{
    if (!*given || *(const uint32_t *)*given != size)
        *given = loss_resize_struct(*given, name, spare, size);
    return *given ? LOSS_OK : LOSS_INVALID_ARGUMENT;
}

extern const loss_options loss_default_options;

/* Likewise for options, where NULL stands for the defaults. */
static inline loss_status loss_read_options(const loss_options **given, loss_options *spare)
{
    const void *options = *given ? *given : &loss_default_options;
    TRY(loss_read_struct(&options, "options", spare, sizeof *spare));
    *given = options;
    return LOSS_OK;
}

#endif
