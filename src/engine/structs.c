#include "engine/structs.h"

#include <string.h>

/* No version's struct is this large, so such a size was never set. */
#define LARGEST_STRUCT 4096

static loss_status check_struct(const unsigned char *bytes, const char *name, size_t size)
{
    if (!bytes)
        return REFUSE(name, "is NULL");
    const size_t given_size = *(const uint32_t *)(const void *)bytes;
    if (given_size < sizeof(uint32_t) || given_size > LARGEST_STRUCT || given_size % 4)
        return REFUSE(name, ".size is %zu; set it to the struct's size, as LOSS_INIT does",
                      given_size);
    for (size_t i = size; i < given_size; i++)
        if (bytes[i])
            return REFUSE(
                name, ".size is %zu, and it sets a field at byte %zu that libloss %s does not know",
                given_size, i, loss_version());
    return LOSS_OK;
}

const void *loss_resize_struct(const void *given, const char *name, void *spare, size_t size)
{
    if (check_struct(given, name, size) != LOSS_OK)
        return NULL;
    const size_t given_size = *(const uint32_t *)given;
    memset(spare, 0, size);
    memcpy(spare, given, given_size < size ? given_size : size);
    return memcpy(spare, &(uint32_t){(uint32_t)size}, sizeof(uint32_t)); /* it may be read again */
}

const loss_options loss_default_options = LOSS_INIT(loss_options);
