/* A model on its route, and where its work lies in the scratch. The scratch never shrinks as rows
 * are added: what serves a batch serves any smaller one. */
#ifndef LOSS_LINEAR_PIPELINE_H
#define LOSS_LINEAR_PIPELINE_H

#include "families/linear/route.h"

/* Chunks in flight at once, and so the most threads that a narrow model uses. */
#define MOST_WORKSPACES 64

typedef enum area {
    IN_CALLER,    /* the job's own array serves */
    IN_SCRATCH,   /* once for the call */
    IN_SUMS,      /* once for each chunk in flight, and then folded into a compensated total */
    IN_WORKSPACE, /* likewise, for the tile at hand */
    AREAS
} area;

/* A matrix in an area, in bytes. */
typedef struct place {
    area area;
    size_t offset, row_stride, column_stride;
} place;

typedef struct dense_layout {
    place x_copy, teacher_x, teacher_scores;
    place residue[DERIVATIVES]; /* what a result of 16 bits drops between tiles */
    size_t center, row_list;
} dense_layout;

/* A scatter's running_totals. */
typedef struct totals_layout {
    size_t used, counts, slots, indices, sums;
} totals_layout;

typedef struct sparse_layout {
    totals_layout totals[DERIVATIVES];
    place doubled[DERIVATIVES];
    place run_scores;
    size_t
        bias_sums; /* for each group of rows: a sum, its compensation, and the next rows' share */
    size_t sorted; /* entries of a scatter that threads share */
    size_t last_row;
} sparse_layout;

typedef struct hessian_layout {
    place sums; /* of the first block */
    size_t pair_stride;
    size_t units; /* a byte of 1, with a 0 on either side for each other output */
} hessian_layout;

typedef struct pipeline {
    const model *model;
    route route;
    char *scratch;
    size_t bytes[AREAS];
    size_t workspaces, first_workspace;
    size_t total, compensation; /* of the chunks' sums, if there are several */
    size_t ones, product_space, product_bytes;
    place weights[DERIVATIVES], scores[DERIVATIVES], sums[DERIVATIVES][PARAMETERS];
    place curvature; /* a tile's second derivatives, for each block of the Hessian */
    hessian_layout hessian;
    union {
        dense_layout dense;
        sparse_layout sparse;
    };
    bool checks_only; /* in a pass that only looks for bad data */
} pipeline;

/* An odd number of cache lines, so that a matrix's lines spread over the cache's sets. */
static inline size_t pitch_for(size_t bytes) { return round_up(bytes, CACHE_LINE) | CACHE_LINE; }

/* Takes the next `count` items of an area, whose size saturates. */
static inline size_t reserve(pipeline *p, area a, size_t count, size_t item_bytes)
{
    const size_t offset = p->bytes[a];
    size_t bytes;
    const bool overflows = __builtin_mul_overflow(count, item_bytes, &bytes) ||
                           bytes >= PTRDIFF_MAX - smaller(offset, PTRDIFF_MAX);
    p->bytes[a] = overflows ? PTRDIFF_MAX : offset + round_up(bytes, CACHE_LINE);
    return offset;
}

static inline place reserve_rows(pipeline *p, area a, size_t rows, size_t pitch)
{
    return (place){a, reserve(p, a, rows, pitch), pitch, p->model->size};
}

static inline place reserve_columns(pipeline *p, area a, size_t columns, size_t pitch)
{
    return (place){a, reserve(p, a, columns, pitch), p->model->size, pitch};
}

static inline size_t rows_in_a_tile(const pipeline *p)
{
    return within(p->model->rows, 1, p->route.tile_rows);
}

/* The i-th chunk in flight has its sums here, and then its workspace. */
static inline char *sums_at(const pipeline *p, size_t i)
{
    return p->scratch + p->first_workspace + i * (p->bytes[IN_SUMS] + p->bytes[IN_WORKSPACE]);
}

/* `own` is a chunk's sums or workspace, for a matrix that lies there. */
static inline view placed(const pipeline *p, char *own, place at)
{
    return matrix_at((at.area == IN_SCRATCH ? p->scratch : own) + at.offset, at.row_stride,
                     at.column_stride, p->model->type);
}

/* The weights as the products read them. */
static inline view weights_of(const pipeline *p, int which)
{
    const place at = p->weights[which];
    return at.area == IN_CALLER ? p->model->derivative[which].weight : placed(p, p->scratch, at);
}

/* A derivative so far, given a chunk's sums or their total. */
static inline view running_sum(const pipeline *p, int which, int by, char *sums)
{
    const place at = p->sums[which][by];
    return at.area == IN_CALLER ? p->model->derivative[which].by[by] : placed(p, sums, at);
}

/* ---- layout.c ---- */

/* Chooses the route and lays out the scratch. */
loss_status loss_linear_lay_out(const model *m, pipeline *p);

/* ---- sums.c ---- */

/* Before the first tile and after the last. `unwritten`: the caller's arrays are not accumulated,
 * and no tile has written to them. */
void loss_linear_prepare(const pipeline *p);
void loss_linear_deliver(const pipeline *p, bool unwritten);

/* ---- chunk.c ---- */

typedef struct model_chunk {
    size_t next_row, end_row;
    char *sums, *workspace;
    bool overwrites; /* the caller's arrays are still unwritten */
    double sum;      /* of the weighted terms */
    loss_status status;
} model_chunk;

/* Takes a chunk's rows through the pipeline. Unless the route is narrow, it ends after one tile. */
void loss_linear_run_chunk(const pipeline *p, model_chunk *c);

/* ---- multiply.c and gemm.c ---- */

#define THIN_ROWS ((size_t)24) /* up to which a product waits for memory */

/* A dense product on the route's terms: on this thread, on all, or on the caller's GEMM. */
loss_status loss_linear_multiply(const pipeline *p, const product *whole);
size_t loss_linear_product_bytes(const model *m);
bool loss_linear_suits_gemm(const model *m, const product *p);
loss_status loss_linear_call_gemm(const pipeline *p, const product *given);

#endif
