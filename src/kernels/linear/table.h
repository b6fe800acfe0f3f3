/* What each (instruction set, type) offers to linear models. A matrix is a view whose rows are
 * evenly spaced; unless stated, it has the compute type and any strides. */
#ifndef LOSS_KERNELS_LINEAR_TABLE_H
#define LOSS_KERNELS_LINEAR_TABLE_H

#include <stdatomic.h>

#include "core/roles.h"

static inline view transposed(view v)
{
    return (view){v.data, v.class_stride, v.row_stride, 0, SIZE_MAX, v.type, v.shift};
}

static inline view corner(view v, size_t row, size_t column)
{
    v.data += (ptrdiff_t)row * v.row_stride + (ptrdiff_t)column * v.class_stride;
    return v;
}

/* C = A B or C += A B, where C is m x n and A is m x k. None of the three is 0. */
typedef struct product {
    view c, a, b;
    size_t m, n, k;
    bool adds;
    bool short_sums; /* no more than 64 terms are added in a row */
    int rounding;    /* a 16-bit type to which a wide model may round A and B, or 0 */
    bool in_pairs;   /* a packed product does so, to bfloat16 */

    /* What rounding drops from a C of 16 bits, in bfloat16 and in C's order: from an earlier
     * product, and for a later one. Either may be NULL. */
    char *residue_before, *residue_after;

    /* Memory to fetch meanwhile, at an even pace. */
    const char *upcoming;
    size_t upcoming_bytes;
    bool from_memory; /* instead: the long operand is not in the cache, and fetches its own lines */
} product;

/* C' = B' A' */
static inline product flipped(product p)
{
    const product given = p;
    p.c = transposed(given.c);
    p.a = transposed(given.b);
    p.b = transposed(given.a);
    p.m = given.n;
    p.n = given.m;
    return p;
}

/* A packed product's most rows, and its space: 1 KB of depth for each, padding and a panel. */
#define PACKED_ROWS ((size_t)516)
#define PACKED_BYTES(rows) (((rows) + 64) * (size_t)1088)

/* Some lines of a sparse matrix: rows of CSR, columns of CSC, or entries of COO. Its arrays are
 * contiguous. */
typedef struct sparse_lines {
    view values; /* of any type; no data: all are 1 */
    view index;  /* of each entry, within its line */
    view start;  /* of each line; or, without data: */
    view line;   /* of each entry */
    size_t first, count, nonzeros;
} sparse_lines;

/* Of contiguous indices, whose type is int32 or int64. */
static inline size_t index_at(const char *indices, size_t i, int type)
{
    return (size_t)(type == LOSS_INT32 ? ((const stored_int32 *)indices)[i]
                                       : ((const stored_int64 *)indices)[i]);
}

static inline size_t index_in(const view *indices, size_t i)
{
    return index_at(indices->data, i, indices->type);
}

/* The first entry of the i-th of the lines. */
static inline size_t start_of(const sparse_lines *x, size_t i)
{
    return x->start.data ? index_in(&x->start, x->first + i) : x->first + i;
}

/* The first line that starts with or after an entry. */
static inline size_t line_from(const sparse_lines *x, size_t entry)
{
    size_t low = 0;
    for (size_t high = x->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (start_of(x, middle) < entry)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* These keep a scatter's sums accurate. After PLAIN_TERMS terms, a row of C is flushed into a
 * compensated total. Most rows never get so many, and cost a byte. A flush costs two cache misses,
 * so they are as rare as 64 eps allows: 128 roundings, 5 of them for a term, its total and their
 * delivery. */
#define PLAIN_TERMS 108
typedef struct running_totals {
    atomic_size_t *used; /* slots, from 0 */
    uint8_t *counts;     /* for each row of C, from 0 */
    size_t *slots;       /* for each row of C that has a total */
    size_t *indices;     /* for each slot, that row */
    char *sums;          /* in each slot, the outputs' sums and then their compensations */
    size_t slot_bytes;
} running_totals;

/* One of `count` shares of some work, a power of 2. The shares write to different memory, and
 * their number changes no bit. */
typedef struct portion {
    size_t number, count;
} portion;

/* A product with a sparse matrix. C and B have a column for each output. Of the two, one has a row
 * for each of the lines, and the other for each index. */
typedef struct sparse_product {
    sparse_lines x;
    view c, b;
    size_t outputs;
    bool squares;          /* the values */
    bool accurate;         /* the error must not grow with the number of terms */
    bool guards;           /* values may not be finite, and then do not count where B's row is 0 */
    bool is_cached;        /* COO's scores for one output, where B and C are short and contiguous */
    running_totals totals; /* for an accurate scatter */
} sparse_product;

/* A run of a scatter's entries as COO, sorted into buckets by index. The buckets write to different
 * memory, so threads can share them. Lines and indices must fit in 32 bits. */
#define SORTED_ENTRIES ((size_t)8192) /* which stay in the L2 cache */
#define BUCKETS 64                    /* balance the threads */
#define BUCKET_STRIPE 128             /* neighbouring indices that have one bucket */
typedef struct sorted_entries {
    uint32_t start[BUCKETS], end[BUCKETS];
    int32_t index[SORTED_ENTRIES], line[SORTED_ENTRIES];
    char values[SORTED_ENTRIES * sizeof(double)];
} sorted_entries;

/* H[p] += X' diag(c[p]) X for each column p of the curvature c. */
typedef struct gram {
    view x; /* dense, and its rows can be read up to a multiple of 64 bytes; or: */
    sparse_lines sparse;
    view curvature;
    size_t rows, features, pairs;
    bool has_bias; /* a last feature of 1, which dense rows hold */
    view sums;     /* H[0] */
    size_t pair_stride;
    portion portion;
    const char *upcoming; /* as in a product */
    size_t upcoming_bytes;
} gram;

#define GRAM_BAND ((size_t)32) /* rows of H, whose squares stay in the cache */

typedef struct linear_kernels {
    void (*multiply)(const product *p);

    /* C[line] += value B[index], and C[index] += value B[line], for each entry. */
    void (*gather)(const sparse_product *p);
    void (*scatter)(const sparse_product *p);
    /* The same bits in two steps. The first takes n entries, from one in the given line on. */
    void (*sort_entries)(const sparse_product *p, size_t first, size_t n, size_t line,
                         sorted_entries *to);
    void (*scatter_bucket)(const sparse_product *p, sorted_entries *runs, size_t count,
                           size_t bucket);
    /* Adds the running totals to C, after the last scatter. */
    void (*add_totals)(const sparse_product *p);
    /* A scatter for one output, whose C has sums of twice the size and precision. The lines and
     * indices of COO must fit in 32 bits. */
    void (*scatter_doubled)(const sparse_product *p);
    /* to += the total of some vectors of such sums, which are the columns of `sums`. */
    void (*add_doubled)(view to, view sums, size_t rows, size_t columns);
    /* Whether all of some contiguous integers are in [0, limit); and whether none falls. */
    bool (*all_below)(view indices, size_t count, size_t limit);
    bool (*ascend)(view indices, size_t count);

    /* The dense form adds to the lower triangle, and spoils the rest. The sparse one adds to a
     * matrix S with H = S + S', whose pairs lie side by side. */
    void (*add_dense_gram)(const gram *g);
    void (*add_sparse_gram)(const gram *g);
    /* Makes H from what either has left: the band from row `top` on, and its mirror image. */
    void (*symmetrise)(view sums, size_t order, size_t top, bool sparse);

    /* to = scale from, or to += scale from, for matrices of any type. */
    void (*transfer)(view to, view from, size_t rows, size_t columns, double scale, bool adds);
    /* to = from - row, where `to` and the row are contiguous, and `from` has any type. */
    void (*subtract_row)(view to, view from, const void *row, size_t rows, size_t columns);
    /* to *= by, which is 0 where `by` is. They have the same strides, one of which is a value's. */
    void (*scale_by)(view to, view by, size_t rows, size_t columns);
    void (*clear)(const view *to, const block *b);
    /* Kahan's sum += part, for contiguous values. */
    void (*fold)(void *sum, void *compensation, const void *part, size_t bytes);
    double (*sum_of_squares)(view v, size_t rows, size_t columns);
    bool (*column_is_finite)(view v, size_t rows);

    /* Lists up to `most` rows that have weight, from *next on and before `end`. Moves *next past
     * those that it has looked at, and returns the number listed. */
    size_t (*list_rows)(const plan *p, size_t *next, size_t end, size_t most, size_t *list);

    /* For A and B of any type, and contiguous rows of C. The space is aligned to 64 bytes. */
    void (*multiply_packed)(const product *p, void *space);
    /* Whether it should work in pairs: if the CPU can, and that is faster. */
    bool (*can_multiply_pairs)(void);
    /* Writes or adds contiguous rows of sums, which it spoils, to a block of a C of any type. */
    void (*deliver)(const product *p, const block *b, view sums);
} linear_kernels;

#endif
