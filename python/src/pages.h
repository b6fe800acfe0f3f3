/* Huge pages for a large output that a framework has just allocated. NumPy asks for them itself.
 * Faults on small pages would take a tenth of a head's time. */
#ifndef LIBLOSS_PAGES_H
#define LIBLOSS_PAGES_H

#include "binder/binding.h"
#include "core/storage.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    FRESH_ALONE = 32 << 20, /* from here glibc maps fresh pages for every allocation */
    FRESH_AS_PART = 4 << 20 /* holds a whole huge page, wherever it lies in a larger allocation */
};

/* The array is dense. */
static inline void ask_for_huge_pages(const array *a, size_t least_bytes)
{
#ifdef MADV_HUGEPAGE
    size_t bytes = loss_type_size(a->type);
    for (int d = 0; d < a->ndim; d++)
        bytes *= (size_t)a->shape[d];
    if (bytes >= least_bytes) {
        const size_t page = (size_t)sysconf(_SC_PAGESIZE);
        (void)madvise(a->data + -(uintptr_t)a->data % page, bytes - 2 * page, MADV_HUGEPAGE);
    }
#else
    (void)a;
    (void)least_bytes;
#endif
}

#endif
