/* A tile of rows, and the steps that it goes through: product, loss, product. */
#ifndef LOSS_LINEAR_ROW_TILE_H
#define LOSS_LINEAR_ROW_TILE_H

#include "families/linear/model.h"

typedef struct row_tile {
    const model *model;
    const model_chunk *chunk;
    size_t first_row, rows;
    const size_t *list;          /* the rows' numbers, if some between them are left out */
    view x, scores[DERIVATIVES]; /* which the loss overwrites with its derivatives */
    view curvature;              /* for the Hessian */
    bool x_is_finite;
    bool is_first;        /* of the batch */
    size_t threads;       /* as many as were seen at work on a sparse tile */
    const char *upcoming; /* the next tile of X, of which each product fetches a share */
    size_t share;
} row_tile;

static inline size_t row_number(const row_tile *t, size_t i)
{
    return t->list ? t->list[i] : t->first_row + i;
}

/* How many of the tile's rows, from the i-th on and before `end`, are consecutive in the batch. */
static inline size_t run_from(const row_tile *t, size_t i, size_t end)
{
    if (!t->list)
        return end - i;
    size_t n = 1;
    while (i + n < end && t->list[i + n] == t->list[i] + n)
        n++;
    return n;
}

/* ---- products.c ---- */

/* Finds the tile's part of X, and copies it where the products cannot read it in place. */
void loss_linear_find_x(row_tile *t);
loss_status loss_linear_find_scores(row_tile *t, int which);
/* Adds to every derivative by the model or by X, given those by the scores. */
loss_status loss_linear_derive(row_tile *t);

/* ---- teacher.c ---- */

loss_status loss_linear_find_targets(const row_tile *t);

/* ---- scores.c ---- */

/* Makes predictions, adds the weighted terms to *sum, and turns scores into their derivatives. */
loss_status loss_linear_apply_loss(const row_tile *t, double *sum);

/* ---- sparse.c ---- */

/* Adds X W' to the scores; and their derivatives' product with X to the sum by the weights. */
loss_status loss_linear_sparse_forward(row_tile *t, int which);
void loss_linear_sparse_backward(const row_tile *t, int which);
/* How many threads should share a scatter, each of which reads all its entries. */
size_t loss_linear_portions(const row_tile *t);
/* Before the first and after the last backward product. */
void loss_linear_open_ledger(const model *m, const derivative *d);
void loss_linear_close_ledger(const model *m, const derivative *d);

static inline sparse_lines sparse_rows(const row_tile *t)
{
    const model *m = t->model;
    return (sparse_lines){m->x,         m->column, m->row_start,    {0},
                          t->first_row, t->rows,   m->job->nonzeros};
}

/* ---- hessian.c ---- */

void loss_linear_add_to_hessian(const row_tile *t);
void loss_linear_deliver_hessian(const model *m, char *sums);

#endif
