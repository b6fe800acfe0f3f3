/* How the sparse kernels read their entries: a segment at a time, in place if they can. */
#ifndef LOSS_KERNELS_LINEAR_ENTRIES_H
#define LOSS_KERNELS_LINEAR_ENTRIES_H

#include "kernels/linear/linear.h"

#define SEGMENT ((size_t)512)
#define MOST_AHEAD ((size_t)64)

#define stage_values VARIANT(stage_values)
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

/* The loops are too slow to start the hardware's prefetch in time. */
INLINE void fetch_entries(const real *values, const char *indices, size_t i, int type)
{
    prefetch(values + i, SEGMENT * sizeof(real));
    prefetch(indices + i * loss_type_size(type), (ptrdiff_t)(SEGMENT * loss_type_size(type)));
}

/* How far ahead rows of B or C are fetched. */
INLINE size_t entries_ahead(size_t row_bytes)
{
    return row_bytes <= sizeof(real) ? MOST_AHEAD : MOST_AHEAD / 2;
}

/* Whether a row may start within a cache line. */
INLINE bool rows_straddle(const view *v)
{
    return ((uintptr_t)v->data | (uintptr_t)v->row_stride) % 64 != 0;
}

/* Into the L1 cache. The index need not have been checked. */
INLINE void fetch_row(const void *matrix, size_t index, ptrdiff_t stride, size_t bytes,
                      bool straddles)
{
    const uintptr_t row = (uintptr_t)matrix + index * (uintptr_t)stride;
    /* NOLINTBEGIN(performance-no-int-to-ptr) */
    for (size_t i = 0; i < bytes; i += 64)
        __builtin_prefetch((const void *)(row + i));
    if (straddles)
        __builtin_prefetch((const void *)(row + bytes - 1));
    /* NOLINTEND(performance-no-int-to-ptr) */
}

/* Kahan's step. An infinite sum has no excess, and must not turn into NaN. */
INLINE void add_compensated(real *sum, real *excess, lane x)
{
    const lane corrected = x - *excess;
    const lane next = *sum + corrected;
    const lane lost = (next - *sum) - corrected;
    *excess = isnan(next - next) ? 0 : lost;
    *sum = next;
}

INLINE bool row_is_zero(const view *v, size_t row, size_t columns)
{
    for (size_t k = 0; k < columns; k++)
        if (*(const real *)corner(*v, row, k).data != 0)
            return false;
    return true;
}

#endif
