/* An array that a test passes to the library. It has three axes and any strides, and lies between a
 * margin and a guard page, so that an access outside it shows. */
#ifndef TESTS_GRID_H
#define TESTS_GRID_H

#include <loss.h>
#include <stdbool.h>

typedef struct grid {
    size_t extent[3], count;
    loss_output view;      /* with its strides spelled out, even if it is not `strided` */
    unsigned char *memory; /* with the margin and the gaps; NULL if it has none of its own */
    unsigned char *before; /* a copy of that, from grid_remember */
    size_t bytes;
    bool is_output;
} grid;

/* Gives memory, full of `blank`, to a grid that has its extents, type and strides. `gap` bytes lie
 * between its end and the guard page. */
void grid_allocate(grid *g, size_t gap, int blank);
void grid_free(grid *g);

unsigned char *grid_at(const grid *g, size_t outer, size_t k, size_t inner);
/* Items are numbered as if the grid were contiguous. Setting one rounds it to the grid's type. */
double grid_get(const grid *g, size_t item);
void grid_set(const grid *g, size_t item, double x);

/* As a caller would write it. A grid of NULL is an absent array. */
loss_input input_of(const grid *g);
loss_output output_of(const grid *g);

void grid_remember(const grid *g);
/* The same for its items alone, which a call may have written. */
void grid_remember_items(const grid *g);
bool grid_is_unchanged(const grid *g);

#endif
