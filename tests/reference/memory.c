#include "reference/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}

/* A multiple of every page size. Mappings of one block are kept, since sweeps need thousands. */
enum { BLOCK = 1 << 16, MOST_SPARES = 32 };
static _Thread_local unsigned char *spares[MOST_SPARES];
static _Thread_local size_t spare_count;

static size_t whole_blocks(size_t bytes) { return (bytes / BLOCK + 1) * BLOCK; }

unsigned char *guarded_new(size_t bytes)
{
    const size_t usable = whole_blocks(bytes);
    if (usable == BLOCK && spare_count)
        return spares[--spare_count] + usable - bytes;
    unsigned char *start = mmap(NULL, usable + BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE))
        abort();
    return start + usable - bytes;
}

void guarded_free(unsigned char *memory, size_t bytes)
{
    const size_t usable = whole_blocks(bytes);
    unsigned char *start = memory + bytes - usable;
    if (usable == BLOCK && spare_count < MOST_SPARES)
        spares[spare_count++] = start;
    else
        munmap(start, usable + BLOCK);
}
