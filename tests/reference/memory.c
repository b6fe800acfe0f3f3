#include "reference/memory.h"

#include <stdbool.h>
#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>

void *pages_reserve(size_t bytes)
{
    void *start = VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS);
    if (!start)
        abort();
    return start;
}

void pages_allow(void *start, size_t bytes, access_right right)
{
    if (!VirtualAlloc(start, bytes, MEM_COMMIT,
                      right == READ_ONLY ? PAGE_READONLY : PAGE_READWRITE))
        abort();
}

void pages_free(void *start, size_t bytes)
{
    (void)bytes;
    VirtualFree(start, 0, MEM_RELEASE);
}

#else
#include <sys/mman.h>

void *pages_reserve(size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        abort();
    return start;
}

void pages_allow(void *start, size_t bytes, access_right right)
{
    if (mprotect(start, bytes, right == READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE))
        abort();
}

void pages_free(void *start, size_t bytes) { munmap(start, bytes); }
#endif

typedef struct held {
    void *thing;
    size_t bytes;
    void (*release)(void *thing, size_t bytes); /* NULL for free() */
    struct held *below;
} held;

static _Thread_local held *top;

void *hold(void *thing, size_t bytes, void (*release)(void *thing, size_t bytes))
{
    held *h = malloc(sizeof *h);
    if (!thing || !h)
        abort();
    *h = (held){thing, bytes, release, top};
    top = h;
    return thing;
}

void release_from(const void *first)
{
    for (bool done = false; top && !done;) {
        const held h = *top;
        free(top);
        top = h.below;
        done = h.thing == first;
        h.release ? h.release(h.thing, h.bytes) : free(h.thing);
    }
}

void *allocate(size_t count, size_t size) { return hold(calloc(count ? count : 1, size), 0, NULL); }

/* A multiple of every page size. Mappings of one block are kept, since sweeps need thousands. */
enum { BLOCK = 1 << 16, MOST_SPARES = 32 };
static _Thread_local unsigned char *spares[MOST_SPARES];
static _Thread_local size_t spare_count;

static size_t whole_blocks(size_t bytes) { return (bytes / BLOCK + 1) * BLOCK; }

static void release_guarded(void *memory, size_t bytes)
{
    const size_t usable = whole_blocks(bytes);
    unsigned char *start = (unsigned char *)memory + bytes - usable;
    if (usable == BLOCK && spare_count < MOST_SPARES)
        spares[spare_count++] = start;
    else
        pages_free(start, usable + BLOCK);
}

void *allocate_guarded(size_t bytes)
{
    const size_t usable = whole_blocks(bytes);
    const bool reuses = usable == BLOCK && spare_count;
    unsigned char *start = reuses ? spares[--spare_count] : pages_reserve(usable + BLOCK);
    if (!reuses)
        pages_allow(start, usable, READ_AND_WRITE);
    return hold(start + usable - bytes, bytes, release_guarded);
}
