/* How the sparse kernels read their entries: a segment at a time, in place if they can. */
#ifndef LOSS_KERNELS_LINEAR_ENTRIES_H
#define LOSS_KERNELS_LINEAR_ENTRIES_H

#include "kernels/linear/linear.h"

#define SEGMENT ((size_t)512)    /* entries, whose copies stay in the L1 cache */
#define MOST_AHEAD ((size_t)128) /* entries that cover the latency of memory */

#define stage_values VARIANT(stage_values)
#define stage_segment VARIANT(stage_segment)
#define read_indices VARIANT(read_indices)

/* Writes n <= SEGMENT values from an entry on, converted and squared as the product asks. If it
 * guards, rows[i] is the row of B that the i-th meets. */
void stage_values(const sparse_product *p, size_t entry, size_t n, const size_t *rows, real *to);
void read_indices(const view *indices, size_t entry, size_t n, size_t *to);

/* Whether the values serve as they lie. Loops have a form for that, since a call in them would
 * cost their registers. */
INLINE bool values_in_place(const sparse_product *p)
{
    return p->x.values.data && p->x.values.type == REAL_TYPE && !p->squares && !p->guards;
}

INLINE size_t index_at(const char *indices, size_t i, int type)
{
    return (size_t)loss_read_integer(indices + i * loss_type_size(type), type);
}

/* How far ahead rows of B or C are fetched. */
INLINE size_t entries_ahead(size_t row_bytes)
{
    return row_bytes <= sizeof(real) ? MOST_AHEAD : MOST_AHEAD / 2;
}

/* Whether a row may start within a cache line. */
INLINE bool rows_straddle(const view *v)
{
    return ((uintptr_t)v->data | (uintptr_t)v->row_stride) % CACHE_LINE != 0;
}

/* Into the L1 cache. The index need not have been checked. */
INLINE void fetch_row(const void *matrix, size_t index, ptrdiff_t stride, size_t bytes,
                      bool straddles)
{
    const uintptr_t row = (uintptr_t)matrix + index * (uintptr_t)stride;
    /* NOLINTBEGIN(performance-no-int-to-ptr) */
    for (size_t i = 0; i < bytes; i += CACHE_LINE)
        __builtin_prefetch((const void *)(row + i));
    if (straddles)
        __builtin_prefetch((const void *)(row + bytes - 1));
    /* NOLINTEND(performance-no-int-to-ptr) */
}

/* The loops are too slow to start the hardware's prefetch in time. Indices come earlier, for the
 * check that reads them first. */
INLINE void fetch_entries(const void *values, const char *indices, size_t i, int type)
{
    fetch_row(values, i + SEGMENT, sizeof(real), 1, false);
    fetch_row(indices, i + 8 * SEGMENT, (ptrdiff_t)loss_type_size(type), 1, false);
}

/* ---- Steps, for one output ---- */

/* A mispredicted branch costs as much as a dozen entries. So a line goes in whole steps, the last
 * of which runs into the next line, and has its surplus masked. */
#define STEP ((size_t)8)
typedef lane quartet __attribute__((vector_size(4 * sizeof(lane))));
typedef quartet stored_quartet __attribute__((aligned(1), may_alias));

typedef struct step_terms {
    quartet half[2];
} step_terms;

INLINE void keep_first(step_terms *t, size_t n)
{
    typedef __typeof__(t->half[0] < t->half[1]) quartet_mask;
    const quartet numbers = {0, 1, 2, 3};
    UNROLL (h, 2)
        t->half[h] = (quartet)((quartet_mask)t->half[h] & (numbers + (lane)(4 * h) < (lane)(int)n));
}

/* Entries that can be read in whole steps, with valid indices throughout. */
typedef struct entry_run {
    const real *values;
    const char *indices;
} entry_run;

typedef struct segment_copy {
    ALIGNED real values[SEGMENT + STEP];
    ALIGNED char indices[(SEGMENT + STEP) * sizeof(int64_t)];
} segment_copy;

/* Of 0 < n <= SEGMENT entries. Copies only what does not serve as it lies. */
entry_run stage_segment(const sparse_product *p, size_t entry, size_t n, segment_copy *spare);

INLINE entry_run next_step(entry_run s, int type)
{
    fetch_entries(s.values, s.indices, 0, type);
    return (entry_run){s.values + STEP, s.indices + STEP * loss_type_size(type)};
}

/* Walks along lines for as long as each is a segment as it lies. A loop around it calls nothing,
 * and so keeps its registers. */
typedef struct cursor {
    entry_run all;
    const char *starts;
    bool has_int64_starts;
    size_t lines, entry;
    size_t readable; /* later indices may be unchecked */
} cursor;

INLINE cursor cursor_at(const sparse_product *p, size_t line)
{
    const sparse_lines *x = &p->x;
    return (cursor){{(const real *)x->values.data, x->index.data},
                    corner(x->start, x->first, 0).data,
                    x->start.type == LOSS_INT64,
                    x->count,
                    start_of(x, line),
                    start_of(x, x->count)};
}

/* Takes the next line, of n <= most entries, or returns false. */
INLINE bool take_line(cursor *w, size_t line, int type, size_t most, entry_run *s, size_t *n)
{
    if (line == w->lines)
        return false;
    const size_t end = w->has_int64_starts ? index_at(w->starts, line + 1, LOSS_INT64)
                                           : index_at(w->starts, line + 1, LOSS_INT32);
    *n = end - w->entry;
    *s = (entry_run){w->all.values + w->entry, w->all.indices + w->entry * loss_type_size(type)};
    w->entry = end;
    return *n <= most && end + STEP <= w->readable;
}

INLINE bool row_is_zero(const view *v, size_t row, size_t columns)
{
    for (size_t k = 0; k < columns; k++)
        if (*(const real *)corner(*v, row, k).data != 0)
            return false;
    return true;
}

#endif
