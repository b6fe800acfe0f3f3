/* Structs that start with their size, from callers of any version. */
#ifndef LOSS_STRUCTS_H
#define LOSS_STRUCTS_H

#include "core/status.h"

/* Copies a caller's struct to `spare`, zero-extended to this version's size, or refuses it. */
loss_status loss_resize_struct(const void *given, const char *name, void *spare, size_t size);

/* Points `given` at such a copy, unless its struct has this version's size. */
static inline loss_status loss_read_struct(const void **given, const char *name, void *spare,
                                           size_t size)
{
    if (!*given || *(const uint32_t *)*given != size) {
        TRY(loss_resize_struct(*given, name, spare, size));
        *given = spare;
    }
    return LOSS_OK;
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
