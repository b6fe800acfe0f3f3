/* Copies items of 1, 2, 4 or 8 bytes as they are, from one layout to another. */
#ifndef LOSS_KERNELS_PLACES_H
#define LOSS_KERNELS_PLACES_H

#include "simd/vec.h"

/* Where lines of items lie. */
typedef struct places {
    char *data;
    ptrdiff_t line_stride, step; /* in bytes */
} places;

INLINE places dense_places(void *data, ptrdiff_t pitch, size_t size)
{
    return (places){data, pitch * (ptrdiff_t)size, (ptrdiff_t)size};
}

/* Calls f(size, ...) with a constant, so that copying an item is no call of memcpy. */
#define WITH_ITEM_SIZE(size, f, ...)   \
    ((size) == 8   ? f(8, __VA_ARGS__) \
     : (size) == 4 ? f(4, __VA_ARGS__) \
     : (size) == 2 ? f(2, __VA_ARGS__) \
                   : f(1, __VA_ARGS__))

#define copy_places VARIANT(copy_places)
void copy_places(size_t size, size_t lines, size_t length, const places *source,
                 const places *destination);

#endif
