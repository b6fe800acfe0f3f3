/* Lays out the scratch: here what every route needs, and each step its own. */
#include "families/linear/row_tile.h"

#define ALL_WORKSPACES (64 * MB) /* which bounds the scratch on any number of threads */

/* Vectors run along a narrow tile's rows, and along any other's outputs. */
static place reserve_scores(pipeline *p, size_t columns)
{
    const model *m = p->model;
    const size_t rows = rows_in_a_tile(p);
    const size_t bytes = columns * m->size;
    place at = p->route.name == NARROW
                   ? reserve_columns(p, IN_WORKSPACE, columns, pitch_for(rows * m->size))
                   : reserve_rows(p, IN_WORKSPACE, rows,
                                  m->format == DENSE && columns > 1 ? pitch_for(bytes) : bytes);
    at.column_stride = columns > 1 ? at.column_stride : 0;
    return at;
}

static void reserve_workspaces(pipeline *p)
{
    const size_t each = p->bytes[IN_SUMS] + p->bytes[IN_WORKSPACE];
    const bool has_threads = p->route.name == NARROW && p->model->loss.threads.parallel_for;
    const size_t wanted = has_threads ? within(p->route.most_chunks, 1, MOST_WORKSPACES) : 1;
    const size_t bytes = each >= ALL_WORKSPACES ? each : smaller(wanted * each, ALL_WORKSPACES);
    const size_t fitting = bytes / each;
    p->workspaces =
        fitting < wanted && fitting > EVEN_CHUNKS ? fitting - fitting % EVEN_CHUNKS : fitting;
    p->first_workspace = reserve(p, IN_SCRATCH, 1, bytes);
}

loss_status loss_linear_lay_out(const model *m, pipeline *p)
{
    *p = (pipeline){m, loss_linear_route(m)};
    for (int which = 0; which < DERIVATIVES; which++)
        if (holds_scores(m, which))
            p->scores[which] = reserve_scores(p, m->outputs);
    p->curvature = m->couples && m->hessian.output.data ? reserve_scores(p, m->hessian.pairs)
                                                        : p->scores[DIAGONALS];
    (m->format == DENSE ? loss_linear_lay_out_dense : loss_linear_lay_out_sparse)(p);
    if (has_teacher(m))
        p->dense.teacher_scores = reserve_scores(p, m->outputs);
    if (m->hessian.output.data)
        loss_linear_lay_out_hessian(p);
    if (p->route.name != NARROW && (m->format == DENSE || m->x_gradient.data))
        p->product_bytes = loss_linear_product_bytes(m);
    p->product_space = reserve(p, IN_SCRATCH, 1, p->product_bytes);
    p->ones = reserve(p, IN_SCRATCH, smaller(m->rows, MOST_TILE_ROWS), m->size);
    p->total = reserve(p, IN_SCRATCH, p->route.most_chunks > 1, p->bytes[IN_SUMS]);
    p->compensation = reserve(p, IN_SCRATCH, p->route.most_chunks > 1, p->bytes[IN_SUMS]);
    reserve_workspaces(p);
    reserve(p, IN_SCRATCH, 1, CACHE_LINE); /* to align it */
    if (p->bytes[IN_SCRATCH] >= PTRDIFF_MAX)
        return REFUSE(NULL,
                      "a model of %zu outputs and %zu features is too large: its scratch overflows",
                      m->outputs, m->features);
    return LOSS_OK;
}
