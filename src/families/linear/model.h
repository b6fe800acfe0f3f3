/* A checked linear job, and where its work lies in the scratch. */
#ifndef LOSS_LINEAR_MODEL_H
#define LOSS_LINEAR_MODEL_H

#include "families/general/planner.h"
#include "kernels/linear/table.h"

/* Chunks in flight at once, and so the most threads that a narrow model uses. */
#define MOST_WORKSPACES 64
/* Below this, packing X costs a product more than its kernel gains. */
#define MANY_OUTPUTS 64
/* The most rows in one product with the vector of ones. */
#define MOST_ONES ((size_t)1024)

/* A matrix in the scratch, in a workspace or in a chunk's sums. All three are in bytes. */
typedef struct place {
    size_t offset, row_stride, column_stride;
} place;

/* Where a sum over the rows is kept until the end of the call. */
typedef enum home {
    IN_CHUNKS, /* each has its own, which is folded into a compensated total */
    IN_SCRATCH,
    IN_OUTPUT
} home;

/* A result that is a sum over the rows, with a row for each output. */
typedef struct row_sum {
    view output; /* no data: not wanted */
    size_t columns;
    home home;
    place place;        /* unless IN_OUTPUT; there, of its residue */
    bool keeps_residue; /* what an output of 16 bits drops between tiles */
} row_sum;

/* The loss turns a tile's scores into their gradient, the scores of a direction into their product
 * with its Hessian, and gives that Hessian's diagonal. Products with X take each to the model. */
enum { GRADIENTS, PRODUCTS, DIAGONALS, DERIVATIVES };
enum { BY_WEIGHT, BY_BIAS, PARAMETERS };

typedef struct derivative {
    view weight, bias; /* that give its scores: the model's, a direction's, or none */
    bool packs;        /* whether products read a copy of the weights, */
    place packed;      /* in the scratch */
    bool wanted;       /* from the loss */
    place by_scores;   /* in a workspace */
    row_sum by[PARAMETERS];

    /* What keeps its sums by a sparse X's features accurate, in the scratch. */
    size_t ledger, counts, accounts, holders, totals;
    place doubled; /* instead, if the model has doubled_parts */
} derivative;

/* The Hessian has a block for each pair of outputs that the loss couples: (k, k) alone, or (k, l)
 * for l <= k, which is number k (k + 1) / 2 + l. */
typedef struct hessian {
    view output;
    size_t pairs, order; /* of a block: the features, and the bias if there is one */
    place curvature;     /* in a workspace: a tile's second derivatives, for each pair */
    size_t unit;         /* in the scratch: a byte of 1, between as many zeros as outputs */
    home home;
    place sums; /* of the first block */
    size_t pair_stride;
} hessian;

typedef struct teacher {
    view x, weight, bias;
    place x_copy, scores; /* in a workspace */
} teacher;

typedef enum x_format { DENSE, CSR, CSC, COO } x_format;

typedef struct model {
    const loss_linear_job *job;
    const linear_kernels *kernels;
    int type;    /* of the arithmetic */
    size_t size; /* of a value */
    size_t rows, features, outputs;
    x_format format;
    view x, row_start, column, column_start, row, center;
    view column_x;        /* the values of X as CSC */
    bool sums_by_columns; /* derivatives by W are gathered from those, and not scattered */
    view offset, scores, prediction, x_gradient, curvature, known_curvature;
    derivative derivative[DERIVATIVES];
    hessian hessian;
    teacher teacher;
    plan loss;       /* without a function, only its threads are set */
    plan activation; /* for predictions */
    bool couples;    /* the loss has second derivatives across a row's outputs */

    /* A narrow model gives each thread a chunk of rows, which it takes through the whole pipeline a
     * tile at a time. A wide or sparse one has one tile at a time, and threads share each step. */
    bool wide;
    bool uses_gemm;
    bool skips_rows; /* tiles leave out the rows of weight 0 */
    bool stages_x;   /* tiles of X are always copied */
    bool x_by_column;
    size_t tile_rows, chunk_rows, workspaces;
    size_t doubled_parts; /* runs of a tile's rows, each with doubled sums of its own */

    /* Each chunk in flight has a workspace, which starts with its sums. */
    size_t sums_bytes, workspace_bytes, scratch_bytes;
    bool folds; /* there may be several chunks, whose sums go into `total` */
    size_t ones, center_copy, last_seen, total, excess, first_workspace; /* in the scratch */
    size_t product_space;                                                /* likewise */
    place x_copy;
    size_t row_list; /* in a workspace, as is x_copy */
    char *scratch;

    bool checks_only;     /* a pass that only looks for bad data */
    bool checks_columns;  /* tiles check a CSR matrix's columns, as they first read them */
    uint64_t caller_mode; /* of floating point, in which callbacks run */
} model;

static inline char *workspace_at(const model *m, size_t i)
{
    return m->scratch + m->first_workspace + i * m->workspace_bytes;
}

static inline view placed(const model *m, char *area, place p)
{
    return matrix_at(area + p.offset, p.row_stride, p.column_stride, m->type);
}

/* The weights as the products read them. */
static inline view weights_of(const model *m, const derivative *d)
{
    return d->packs ? placed(m, m->scratch, d->packed) : d->weight;
}

/* A sum so far, given a chunk's sums or their total. */
static inline view running_sum(const model *m, const row_sum *s, char *sums)
{
    return s->home == IN_OUTPUT ? s->output
                                : placed(m, s->home == IN_CHUNKS ? sums : m->scratch, s->place);
}

/* Whether the scores come from X, and not from a known curvature. */
static inline bool finds_scores(const model *m) { return !m->known_curvature.data; }

static inline bool has_teacher(const model *m) { return m->teacher.weight.data; }

/* What the products with an X of some type may round their operands to. */
static inline int rounding_for(const model *m, int x_type)
{
    const bool is_short = x_type == LOSS_BFLOAT16 || x_type == LOSS_FLOAT16;
    const bool is_head = m->format == DENSE && !m->center.data && m->outputs >= MANY_OUTPUTS;
    return is_short && is_head && m->type == LOSS_FLOAT32 ? x_type : 0;
}

/* ---- check.c ---- */

loss_status loss_linear_check(const loss_linear_job *job, const loss_options *options, model *m);

/* ---- teacher.c ---- */

loss_status loss_linear_check_teacher(const model *m);

/* ---- layout.c ---- */

/* Chooses tiles and chunks from the shape alone, and lays out the scratch. */
loss_status loss_linear_lay_out(model *m);

/* ---- share.c and wide.c ---- */

/* These are called in kernel mode, and leave it for the caller's callbacks. */
void loss_linear_share(const model *m, size_t count, loss_task task, void *context);
loss_status loss_linear_multiply(const model *m, const product *p);

/* ---- indices.c ---- */

/* Checks all indices of a sparse X but those that the tiles check. */
loss_status loss_linear_check_indices(const model *m);
/* Names the first bad column of a CSR matrix, if there is one. */
loss_status loss_linear_check_columns(const model *m);

/* ---- sums.c ---- */

/* Before the first tile and after the last. `unwritten`: no tile has written a dense sum that is
 * IN_OUTPUT, although it is not accumulated. */
void loss_linear_prepare(const model *m);
void loss_linear_deliver(const model *m, bool unwritten);

/* ---- chunk.c ---- */

typedef struct model_chunk {
    size_t next_row, end_row;
    char *sums, *workspace;
    bool overwrites; /* sums IN_OUTPUT have not been written yet, and are not accumulated */
    double sum;      /* of the weighted terms */
    loss_status status;
} model_chunk;

/* Takes a chunk's rows through the pipeline. A wide model's chunk ends after one tile. */
void loss_linear_run_chunk(const model *m, model_chunk *c);

#endif
