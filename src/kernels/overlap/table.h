/* The two passes of Dice and Tversky: one sums over the rows, and one writes the gradient. */
#ifndef LOSS_KERNELS_OVERLAP_TABLE_H
#define LOSS_KERNELS_OVERLAP_TABLE_H

#include "core/kernels.h"
#include "core/roles.h"

/* What the scan sums for each class. If the errors are squared, the false positives are
 * sum (1 - t) (p - t)^2, and the false negatives sum t (p - t)^2. */
enum {
    INTERSECTION,
    FALSE_POSITIVES,
    FALSE_NEGATIVES,
    ENTROPY,        /* its part of the cross-entropy, if that is wanted */
    ENTROPY_WEIGHT, /* what a mean divides that by: sum t under softmax, or else its elements */
    CLASS_SUMS
};

/* The gradient by a class's p is (1 - t) absent - t present or, if the errors are squared,
 * (p - t) absent - t present. Its cross-entropy counts `entropy` times. */
typedef struct class_slopes {
    double absent, present, entropy;
} class_slopes;

/* A plan's state. A group is the rows that share their sums: a sample, or the batch. */
typedef struct overlap_state {
    size_t group_rows;
    size_t first_row;           /* which a pass's chunks count from */
    double *group_sums;         /* if chunks are whole groups, they add here and not to their own */
    const class_slopes *slopes; /* for each group and class */
    bool keeps_exponentials; /* the scan leaves them in the gradient, which has the compute type */
} overlap_state;

typedef struct overlap_kernels {
    kernel *scan, *emit;
    size_t (*scratch_bytes)(const plan *p);
} overlap_kernels;

#endif
