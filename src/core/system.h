/* All that differs between operating systems. Threads are POSIX's, which MinGW has too. */
#ifndef LOSS_SYSTEM_H
#define LOSS_SYSTEM_H

#include <stdint.h>
#include <stdlib.h>

#include "core/sizes.h"

#ifdef _WIN32
#include <malloc.h>

#define LOSS_PRINTF gnu_printf /* the build asks for MinGW's own, which knows %zu */

static inline void *loss_allocate(size_t bytes) { return _aligned_malloc(bytes, CACHE_LINE); }
static inline void loss_release(void *memory) { _aligned_free(memory); }

typedef int signal_mask; /* its threads get no signals */
static inline signal_mask loss_block_signals(void) { return 0; }
static inline void loss_restore_signals(const signal_mask *before) { (void)before; }

#else
#include <signal.h>
#include <sys/mman.h>

#define LOSS_PRINTF printf

/* Aligned to a cache line; NULL if there is no memory. */
static inline void *loss_allocate(size_t bytes)
{
    char *memory = aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
#ifdef MADV_HUGEPAGE /* faults on small pages would take a tenth of a large head's time */
    const size_t huge = (size_t)2 << 20;
    const size_t least = 4 * huge; /* then most of it lies in whole pages, wherever it starts */
    const size_t head = -(uintptr_t)memory % huge;
    if (memory && bytes >= least)
        (void)madvise(memory + head, (bytes - head) / huge * huge, MADV_HUGEPAGE);
#endif
    return memory;
}

static inline void loss_release(void *memory) { free(memory); }

/* Threads that start between these two leave signals to the host's. */
typedef sigset_t signal_mask;

static inline signal_mask loss_block_signals(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static inline void loss_restore_signals(const signal_mask *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}
#endif

#endif
