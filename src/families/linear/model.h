/* A checked linear job, and the steps of its call. */
#ifndef LOSS_LINEAR_MODEL_H
#define LOSS_LINEAR_MODEL_H

#include "core/structs.h"
#include "families/planner.h"
#include "kernels/linear/table.h"

/* Chunks in flight at once, and so the most threads that a narrow model uses. */
#define MOST_SLOTS 64

/* A derivative by W or by the bias: a sum over the rows, with a line for each output. */
typedef struct derivative {
    view output; /* no data: not wanted */
    size_t columns;
    bool direct;                               /* summed in the output itself; otherwise: */
    size_t offset, line_stride, column_stride; /* its place in a chunk's sums */
} derivative;

/* The parameters give scores, which the loss turns into their gradient. Likewise a direction gives
 * the scores' direction, which the loss turns into its product with their Hessian. */
enum { PARAMETERS, DIRECTIONS, SIDES };
enum { BY_WEIGHT, BY_BIAS, DERIVATIVES };

typedef struct side {
    bool used;
    bool derives; /* whether the loss writes the derivative over the scores */
    view weight, bias;
    derivative by[DERIVATIVES];
    size_t scores;       /* its place in a slot */
    bool packs;          /* whether products read a copy of the weights, */
    view packed;         /* with these strides, */
    size_t packed_place; /* at this place in the scratch */
} side;

typedef struct model {
    const loss_linear_job *job;
    const linear_kernels *kernels;
    int type;
    size_t size; /* of a value */
    size_t rows, features, outputs;
    bool sparse;
    view x, row_start, column, offset, prediction, x_gradient;
    side side[SIDES];
    plan loss;       /* without a function, only its threads are set */
    plan activation; /* for predictions */

    /* A narrow model gives each thread a chunk of rows, which it takes through the whole pipeline a
     * tile at a time. A wide one has one tile at a time, and threads share each step. */
    bool wide;
    bool uses_gemm;
    bool skips_rows; /* tiles leave out the rows of weight 0 */
    bool stages_x;   /* tiles of X are always copied */
    bool x_by_column;
    size_t tile_rows, chunk_rows, slots;
    size_t score_row, score_column, x_row, x_column; /* strides of a slot's matrices */

    /* Places in the scratch, and in a slot, in bytes. A slot starts with its chunk's sums. */
    size_t sums_bytes, score_bytes, slot_bytes, scratch_bytes;
    bool folds; /* there may be several chunks, whose sums go into `total` */
    size_t ones, total, excess, first_slot;
    size_t x_copy, row_list;
    char *scratch;

    bool checks_only;     /* a pass that only looks for bad data */
    uint64_t caller_mode; /* of floating point, in which callbacks run */
} model;

static inline char *slot_at(const model *m, size_t slot)
{
    return m->scratch + m->first_slot + slot * m->slot_bytes;
}

/* The weights as the products read them. */
static inline view weights_of(const model *m, const side *s)
{
    view packed = s->packed;
    packed.data = m->scratch + s->packed_place;
    return s->packs ? packed : s->weight;
}

static inline view derivative_in(const model *m, const derivative *d, char *sums)
{
    return d->direct ? d->output
                     : matrix_at(sums + d->offset, d->line_stride, d->column_stride, m->type);
}

/* ---- check.c ---- */

loss_status loss_linear_check(const loss_linear_job *job, const loss_options *options, model *m);
loss_status loss_linear_check_indices(const model *m);

/* ---- layout.c ---- */

/* Chooses tiles and chunks from the shape alone, and lays out the scratch. */
loss_status loss_linear_lay_out(model *m);

/* ---- share.c ---- */

/* These are called in kernel mode, and leave it for the caller's callbacks. */
void loss_linear_share(const model *m, size_t count, loss_task task, void *context);
loss_status loss_linear_multiply(const model *m, const product *p);

/* ---- chunk.c ---- */

typedef struct model_chunk {
    size_t next_row, end_row;
    char *sums, *slot;
    bool overwrites; /* direct derivatives have not been written yet, and are not accumulated */
    double sum;      /* of the weighted terms */
    loss_status status;
} model_chunk;

/* Takes a chunk's rows through the pipeline. A wide model's chunk ends after one tile. */
void loss_linear_run_chunk(const model *m, model_chunk *c);

#endif
