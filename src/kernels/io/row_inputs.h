/* What a batch holds per row: weights and labels. */
#ifndef LOSS_KERNELS_ROW_INPUTS_H
#define LOSS_KERNELS_ROW_INPUTS_H

#include "core/roles.h"
#include "kernels/io/tile.h"

/* The most rows in a tile. */
#define ROWS (LANES > 1 ? 1024 / sizeof(real) : 64)

/* Each array is filled to a whole number of vectors, with rows of weight 0. */
typedef struct row_inputs {
    ALIGNED real weight[ROWS]; /* the sample weight if that is per row, else 1; 0 if ignored */
    real label_weight[ROWS];   /* the label's class weight, for a loss with a term per row */
    int32_t label[ROWS];       /* 0 if ignored or out of range */
} row_inputs;

/* False if a row that counts has a label out of range. */
#define load_row_inputs VARIANT(load_row_inputs)
bool load_row_inputs(const plan *p, size_t first_row, size_t rows, row_inputs *to);

#endif
