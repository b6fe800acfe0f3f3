/* Any array of a test: rows and columns of numbers, and where the library finds them. Once placed,
 * it lies between a margin and a guard page, so that an access outside it shows. */
#ifndef TESTS_GRID_H
#define TESTS_GRID_H

#include "reference/storage.h"

#include <stdbool.h>

/* The axes along which an array varies. */
typedef enum extent { SCALAR = 0, PER_ROW = 1, PER_CLASS = 2, PER_ELEMENT = 3 } extent;

typedef enum arrangement {
    CONTIGUOUS,
    PADDED,     /* with a gap after each outer index, as in a padded vocabulary */
    TRANSPOSED, /* the axes in the opposite order */
    SCATTERED,  /* every third item, with gaps between all axes */
    REVERSED,   /* negative strides */
    ARRANGEMENTS
} arrangement;

/* All zero if the array is absent. Its items are numbered row by row. */
typedef struct grid {
    size_t rows, columns, count;
    extent extent;
    loss_type type;
    double *data; /* values of the type, to be placed; NULL if its memory starts blank */

    /* In memory, the axes are rows / inner, columns and inner. */
    size_t inner;
    ptrdiff_t stride[3];
    bool strided;          /* whether the library is told the strides */
    void *start;           /* the first item */
    unsigned char *memory; /* with the margin and the gaps */
    unsigned char *before; /* a copy of that, from grid_remember */
    size_t bytes;
} grid;

/* With data of zeros. */
grid grid_new(size_t rows, size_t columns, loss_type type);
/* The item that serves a row and a column. */
size_t item_of(const grid *g, size_t row, size_t column);

/* Gives a grid that has its strides memory full of `blank`, and stores its data there. `gap` bytes
 * lie between its end and the guard page. */
void grid_place(grid *g, size_t gap, int blank);
/* The same with the strides of an arrangement. A blank is NaN, or -1 as a label. */
void grid_arrange(grid *g, size_t inner, arrangement how, size_t gap);

/* These reach the memory, and not the data. Setting an item rounds it to the grid's type. */
void *grid_at(const grid *g, size_t row, size_t column);
double grid_get(const grid *g, size_t item);
void grid_set(const grid *g, size_t item, double x);

/* As a caller would write it. A grid of NULL is an absent array. */
loss_input input_of(const grid *g);
loss_output output_of(const grid *g);

void grid_remember(const grid *g);
/* The same for its items alone, which a call may have written. */
void grid_remember_items(const grid *g);
bool grid_is_unchanged(const grid *g);
/* For two lists of grids that differ at most in their gaps. */
bool grids_have_same_bits(const grid *a, const grid *b, size_t count);

#endif
