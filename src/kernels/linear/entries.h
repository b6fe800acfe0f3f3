/* How the sparse kernels read their entries: a segment at a time, in place if they can. */
#ifndef LOSS_KERNELS_LINEAR_ENTRIES_H
#define LOSS_KERNELS_LINEAR_ENTRIES_H

#include "kernels/linear/linear.h"

#define SEGMENT ((size_t)512)    /* entries, whose copies stay in the L1 cache */
#define MOST_AHEAD ((size_t)128) /* entries that cover the latency of memory */

#define stage_values VARIANT(stage_values)
#define next_stretch VARIANT(next_stretch)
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

/* Values of the compute type, and indices that are valid as far as they are read. */
typedef struct entry_run {
    const real *values;
    const char *indices;
} entry_run;

INLINE entry_run skip_entries(entry_run s, size_t n, int type)
{
    return (entry_run){s.values + n, s.indices + n * loss_type_size(type)};
}

INLINE entry_run next_step(entry_run s, int type)
{
    fetch_entries(s.values, s.indices, 0, type);
    return skip_entries(s, STEP, type);
}

/* ---- Stretches of lines ---- */

/* Whole lines, or else a segment of a longer one. Their entries are ready for a loop, which then
 * calls nothing and so keeps its registers. */
typedef struct stretch {
    entry_run run; /* from `entry` on */
    size_t entry, line, lines;
    const char *ends; /* of each line's entries */
    int end_type;
    bool is_part; /* of a longer line */
    bool is_cut;  /* that line goes on in the next stretch */
} stretch;

typedef struct line_reader {
    stretch stretch;
    int64_t end; /* of its entries */
    ALIGNED real values[SEGMENT + STEP];
    ALIGNED char indices[(SEGMENT + STEP) * sizeof(int64_t)];
} line_reader;

/* Moves on from a stretch that is all 0 at first, or returns false. The loop may read `surplus` <=
 * STEP entries past the stretch. Copies only what does not serve as it lies. */
bool next_stretch(const sparse_product *p, size_t surplus, line_reader *r);

/* Of the i-th line. */
INLINE size_t end_in(const stretch *s, size_t i) { return index_at(s->ends, i, s->end_type); }

INLINE bool row_is_zero(const view *v, size_t row, size_t columns)
{
    for (size_t k = 0; k < columns; k++)
        if (*(const real *)corner(*v, row, k).data != 0)
            return false;
    return true;
}

#endif
