/* Requests for memory that will be needed soon. */
#ifndef LOSS_KERNELS_PREFETCH_H
#define LOSS_KERNELS_PREFETCH_H

#include "simd/vec.h"

/* Asks for a cache line that need not exist, and so may be no pointer's to name. */
INLINE void prefetch_address(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* Into the L1 cache, for the very next loop. */
INLINE void prefetch_near(const void *base, size_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)base + bytes)); /* NOLINT(*-no-int-to-ptr) */
}

INLINE void prefetch(const void *base, ptrdiff_t bytes)
{
    prefetch_address((uintptr_t)base + (uintptr_t)bytes);
}

#endif
