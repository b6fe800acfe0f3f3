#include "engine/structs.h"

#include <string.h>

/* No version's struct is this large, so such a size was never set. */
#define LARGEST_STRUCT 4096

loss_status loss_resize_struct(const void *given, const char *name, void *spare, size_t size)
{
    const unsigned char *bytes = given;
    if (!given)
        return REFUSE(name, "is NULL");
    const size_t given_size = *(const uint32_t *)given;
    if (given_size < sizeof(uint32_t) || given_size > LARGEST_STRUCT || given_size % 4)
        return REFUSE(name, ".size is %zu; set it to the struct's size, as LOSS_INIT does",
                      given_size);
    for (size_t i = size; i < given_size; i++)
        if (bytes[i])
            return REFUSE(
                name, ".size is %zu, and it sets a field at byte %zu that libloss %s does not know",
                given_size, i, loss_version());
    memset(spare, 0, size);
    memcpy(spare, given, given_size < size ? given_size : size);
    memcpy(spare, &(uint32_t){(uint32_t)size}, sizeof(uint32_t)); /* it may be read again */
    return LOSS_OK;
}

const loss_options loss_default_options = LOSS_INIT(loss_options);
