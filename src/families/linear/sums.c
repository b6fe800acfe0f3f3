/* What comes before the first tile and after the last: copies of W, and the sums over the rows,
 * which end in the caller's arrays with the penalty's derivatives. */
#include "families/linear/row_tile.h"

static view constant(double *value) { return matrix_at(value, 0, 0, LOSS_FLOAT64); }

void loss_linear_prepare(const pipeline *p)
{
    const model *m = p->model;
    if (m->rows == 0)
        return;
    m->kernels->transfer(transposed(ones(p)), constant(&(double){1}), 1,
                         smaller(m->rows, MOST_TILE_ROWS), 1, false);
    loss_linear_clear(m, p->scratch + p->total, p->first_workspace - p->total);
    for (int which = 0; which < DERIVATIVES && m->features > 0; which++)
        if (p->weights[which].area != IN_CALLER)
            loss_linear_transfer(m, (transfer){weights_of(p, which), m->derivative[which].weight,
                                               m->outputs, m->features, 1});
    if (m->format == DENSE && m->features > 0)
        loss_linear_prepare_dense(p);
    if (m->hessian.output.data)
        loss_linear_prepare_hessian(p);
}

static void deliver_sum(const pipeline *p, int which, int by, char *sums, bool unwritten)
{
    const model *m = p->model;
    transfer t = {m->derivative[which].by[by],       {0}, m->outputs,
                  by == BY_WEIGHT ? m->features : 1, 1,   m->job->accumulate};
    if (p->sums[which][by].area != IN_CALLER && m->rows > 0)
        t.from = running_sum(p, which, by, sums);
    if (t.from.data || unwritten)
        loss_linear_transfer(m, t);
}

void loss_linear_deliver(const pipeline *p, bool unwritten)
{
    const model *m = p->model;
    char *sums = p->route.most_chunks > 1 ? p->scratch + p->total : sums_at(p, 0);
    const double penalty = m->job->l2 * m->loss.parameters.gradient_scale;
    const bool penalises = m->job->l2 != 0 && m->features > 0;
    const view one = constant(&(double){1});
    for (int which = 0; which < DERIVATIVES; which++) {
        const derivative *d = &m->derivative[which];
        if (d->by[BY_BIAS].data)
            deliver_sum(p, which, BY_BIAS, sums, unwritten);
        if (!d->by[BY_WEIGHT].data || m->features == 0)
            continue;
        if (m->format != DENSE && m->rows > 0)
            loss_linear_finish_sparse(p, which);
        deliver_sum(p, which, BY_WEIGHT, sums, unwritten);
        const view penalised = which == DIAGONALS ? one : d->weight;
        if (penalises && penalised.data)
            loss_linear_transfer(
                m, (transfer){d->by[BY_WEIGHT], penalised, m->outputs, m->features, penalty, true});
    }
    view diagonal = m->hessian.output;
    diagonal.row_stride += diagonal.class_stride;
    if (diagonal.data)
        loss_linear_deliver_hessian(p, sums);
    if (diagonal.data && penalises)
        m->kernels->transfer(diagonal, one, m->outputs * m->features, 1, penalty, true);
}
