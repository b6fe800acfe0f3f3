/* Folds arrays of any number of dimensions into the library's (outer, classes, inner).
 *
 * Strides here are in elements, one for each dimension of the batch, and 0 where an array is
 * broadcast. */
#ifndef LIBLOSS_LAYOUT_H
#define LIBLOSS_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_DIMENSIONS = 64 };

typedef struct layout {
    /* Set by the caller. */
    int ndim, axis;
    ptrdiff_t shape[MAX_DIMENSIONS];
    bool by_samples; /* `outer` is the first dimension alone; only in C order */

    /* The dimensions that number the rows, slowest first, without those of length 1. The first
     * `split` make up `outer`; in a new array, the first `before_classes` lie above the classes. */
    int order[MAX_DIMENSIONS];
    int count, split, before_classes;
    size_t outer, classes, inner;
} layout;

/* Follows the prediction's order in memory or, if `prediction` is NULL, C order. `target` is
 * optional, and is served as far as the prediction leaves a choice. */
void choose_layout(layout *l, const ptrdiff_t *prediction, const ptrdiff_t *target);

/* False if three strides cannot describe the array, which must then be copied. */
bool fold_strides(const layout *l, const ptrdiff_t *stride, ptrdiff_t folded[3]);

/* Whether the array's values lie closer together along `outer` than along `inner`. */
bool lies_across(const layout *l, const ptrdiff_t *stride);

/* Strides for a new array with a value per element or per row. They always fold. */
void dense_strides(const layout *l, bool per_element, ptrdiff_t *stride);

/* The same for three axes of an array's own, in the memory order of `like` or, if NULL, C order. */
void dense_like(const ptrdiff_t extent[3], const ptrdiff_t *like, ptrdiff_t stride[3]);

/* The index along each dimension, for the library's number of a row and a class. */
void unfold_index(const layout *l, size_t row, size_t class_index, ptrdiff_t *index);

#endif
