/* Dice's and Tversky's steps: scan the rows for sums, finish those into slopes, and emit the
 * gradient. A group is the rows that share their sums: a sample, or the batch. A cell is one class
 * of one group. */
#ifndef LOSS_KERNELS_OVERLAP_TABLE_H
#define LOSS_KERNELS_OVERLAP_TABLE_H

#include "core/kernels.h"
#include "core/roles.h"

/* What the scan sums for each cell. If the errors are squared, the false positives are
 * sum (1 - t) (p - t)^2, and the false negatives sum t (p - t)^2. */
enum {
    INTERSECTION,
    FALSE_POSITIVES,
    FALSE_NEGATIVES,
    ENTROPY,        /* its part of the cross-entropy, if that is wanted */
    ENTROPY_WEIGHT, /* what a mean divides that by: sum t under softmax, or else its elements */
    CELL_SUMS
};

/* What replaces them. The gradient by a cell's p is (1 - t) absent + t present or, if the errors
 * are squared, (p - t) absent + t present. Its cross-entropy counts ENTROPY_SLOPE times. */
enum { ABSENT_SLOPE, PRESENT_SLOPE, ENTROPY_SLOPE, CELL_SLOPES, CELL_TERM = CELL_SLOPES };

/* The loss is two weighted means over all cells. */
enum { TERMS_SUM, TERMS_DIVISOR, ENTROPY_SUM, ENTROPY_DIVISOR, MEAN_PARTS };

typedef struct means {
    double part[MEAN_PARTS], compensation[MEAN_PARTS];
} means;

#define MOST_LANES ((size_t)16) /* of any variant */

/* A table has a line for each of the CELL_SUMS, padded with zeros to this length. */
static inline size_t table_pitch(size_t cells) { return round_up(cells, MOST_LANES); }
static inline size_t table_size(size_t cells) { return CELL_SUMS * table_pitch(cells); }

typedef struct cell_table {
    double *lines;
    size_t pitch;
    const double *weights; /* a line more */
    size_t background;     /* so many cells at the start are class 0 */
} cell_table;

/* Adds the cells to the means. Given the whole batch's MEAN_PARTS, it also replaces their sums. */
typedef void finisher(const plan *p, cell_table cells, const double *whole, means *to);

/* A plan's state. */
typedef struct overlap_state {
    size_t group_rows;
    size_t first_row;      /* which a pass's chunks count from */
    double *tables;        /* one for each group, or NULL if slabs take whole groups */
    const double *weights; /* of the classes, the largest being 1 */
    const double *whole;   /* the batch's MEAN_PARTS, once its divisors are known */
    finisher *finish;
    bool scans_to_tables;  /* chunks are whole groups, and add there and not to their own sums */
    bool keeps_activation; /* the scan leaves it in the gradient, which has the compute type */
    bool groups_in_lanes;  /* of a slab */
} overlap_state;

/* A way to walk the rows. */
typedef struct overlap_passes {
    kernel *scan, *emit;
    size_t (*scratch_bytes)(const plan *p);
} overlap_passes;

typedef struct overlap_kernels {
    overlap_passes panels, slabs;
    /* All steps on slabs of whole groups, without their tables; given no `whole`, it only scans. A
     * chunk's sums are its MEAN_PARTS. */
    kernel *samples;
    finisher *finish; /* in double alone */
} overlap_kernels;

#endif
