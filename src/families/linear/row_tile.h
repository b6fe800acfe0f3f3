/* A tile of rows, and the steps that it goes through: product, loss, product. */
#ifndef LOSS_LINEAR_ROW_TILE_H
#define LOSS_LINEAR_ROW_TILE_H

#include "families/linear/pipeline.h"

typedef struct row_tile {
    const model *model;
    const pipeline *pipeline;
    const model_chunk *chunk;
    size_t first_row, rows;
    const size_t *list;          /* the rows' numbers, if some between them are left out */
    view x, scores[DERIVATIVES]; /* which the loss overwrites with its derivatives */
    view curvature;              /* for the Hessian */
    view target;                 /* a teacher's scores */
    bool x_is_finite;
    bool is_first;        /* of the batch */
    const char *upcoming; /* the next tile of X, of which each product fetches a share */
    size_t upcoming_bytes;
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

static inline view ones(const pipeline *p)
{
    return matrix_at(p->scratch + p->ones, p->model->size, 0, p->model->type);
}

/* ---- row_copy.c ---- */

/* Copies or adds the tile's rows of a matrix that has all of the batch's. A copy may subtract a
 * contiguous row. */
typedef struct row_copy {
    const row_tile *tile;
    view to, from;
    size_t columns;
    bool adds;
    const char *center;
} row_copy;

void loss_linear_read_rows(row_copy c);

/* ---- dense.c and sparse.c ---- */

void loss_linear_lay_out_dense(pipeline *p);
void loss_linear_lay_out_sparse(pipeline *p);
/* Before the first tile. */
void loss_linear_prepare_dense(const pipeline *p);
loss_status loss_linear_check_sparse(const pipeline *p);
/* Finds the tile's part of X, and copies it where the products cannot read it in place. */
void loss_linear_find_x(row_tile *t);
/* Writes or adds X W' to the scores, or to the target a teacher's. */
loss_status loss_linear_dense_forward(row_tile *t, int which, bool adds);
loss_status loss_linear_teacher_forward(const row_tile *t);
loss_status loss_linear_sparse_forward(row_tile *t, int which);
/* Adds to every derivative by the model or by X, given those by the scores. */
loss_status loss_linear_dense_backward(row_tile *t);
loss_status loss_linear_sparse_backward(row_tile *t);
/* Completes a derivative by W after the last tile. */
void loss_linear_finish_sparse(const pipeline *p, int which);

/* ---- two_threads.c ---- */

/* Returns false, and does nothing, unless X is CSR with values of the arithmetic's type. */
bool loss_linear_scatter_in_halves(const model *m, const sparse_product *p);

/* ---- scores.c ---- */

/* Makes predictions, adds the weighted terms to *sum, and turns scores into their derivatives.
 * It sets x_is_finite. */
loss_status loss_linear_apply_loss(row_tile *t, double *sum);

/* ---- hessian.c ---- */

void loss_linear_lay_out_hessian(pipeline *p);
void loss_linear_prepare_hessian(const pipeline *p);
/* The tile's rows are its dense X, or else `sparse`. Threads share so many portions. */
void loss_linear_add_to_hessian(const row_tile *t, sparse_lines sparse, size_t portions);
void loss_linear_deliver_hessian(const pipeline *p, char *sums);

#endif
