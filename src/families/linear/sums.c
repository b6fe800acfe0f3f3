/* What comes before the first tile and after the last: copies of W, and the sums over the rows,
 * which end in the caller's arrays with the penalty's derivatives. */
#include "families/linear/row_tile.h"

#define PIECE_VALUES ((size_t)16384) /* which stay in the cache through a transpose */

typedef struct move {
    const model *model;
    view to, from; /* without data, `to` is cleared */
    size_t columns;
    double scale;
    bool adds;
} move;

static size_t piece_columns(const model *m)
{
    return round_up(divide_up(PIECE_VALUES, m->outputs), 64);
}

static void move_columns(const move *job, size_t first, size_t count)
{
    const model *m = job->model;
    if (job->from.data)
        m->kernels->transfer(corner(job->to, 0, first), corner(job->from, 0, first), m->outputs,
                             count, job->scale, job->adds);
    else
        m->kernels->clear(&job->to, &(block){0, m->outputs, first, count});
}

static void move_pieces(void *context, size_t begin, size_t end)
{
    const move *job = context;
    for (size_t width = piece_columns(job->model), i = begin; i < end; i++)
        move_columns(job, i * width, smaller(width, job->columns - i * width));
}

/* A transfer of a matrix with a row for each output, which threads share if it is large. */
static void share_move(move job)
{
    if (job.columns * job.model->outputs < 8 * PIECE_VALUES)
        move_columns(&job, 0, job.columns);
    else
        loss_linear_share(job.model, divide_up(job.columns, piece_columns(job.model)), move_pieces,
                          &job);
}

static view constant(double *value) { return matrix_at(value, 0, 0, LOSS_FLOAT64); }

/* This waits for the first scores, whose pass over X would push the sums out of the cache. */
void loss_linear_open_ledger(const model *m, const derivative *d)
{
    const row_sum *s = &d->by[BY_WEIGHT];
    if (s->home == IN_SCRATCH || !m->job->accumulate)
        share_move((move){m, running_sum(m, s, NULL), .columns = m->features});
    if (m->sums_by_columns || m->doubled_parts)
        return;
    ledger *l = (ledger *)(void *)(m->scratch + d->ledger);
    *l = (ledger){(uint8_t *)m->scratch + d->counts, (size_t *)(void *)(m->scratch + d->accounts),
                  (size_t *)(void *)(m->scratch + d->holders), m->scratch + d->totals};
    if (m->job->nonzeros >= m->features / 256) {
        memset(l->counts, 0, m->features);
        return;
    }
    for (size_t i = 0; i < m->job->nonzeros; i++) /* of which only those that occur are read */
        l->counts[smaller(index_in(&m->column, i), m->features - 1)] = 0;
}

static void prepare_derivative(const model *m, const derivative *d)
{
    const row_sum *s = &d->by[BY_WEIGHT];
    const bool is_sparse = m->format != DENSE;
    if (d->packs && m->rows > 0 && m->features > 0)
        share_move((move){m, weights_of(m, d), d->weight, m->features, 1});
    if (!s->output.data || m->features == 0)
        return;
    if (!is_sparse && s->home == IN_SCRATCH)
        share_move((move){m, running_sum(m, s, NULL), .columns = m->features});
    if (is_sparse && (m->rows == 0 || m->job->nonzeros == 0)) /* no tile will */
        loss_linear_open_ledger(m, d);
}

void loss_linear_prepare(const model *m)
{
    const hessian *h = &m->hessian;
    if (m->rows > 0)
        m->kernels->transfer(matrix_at(m->scratch + m->ones, 0, m->size, m->type),
                             constant(&(double){1}), 1, smaller(m->rows, MOST_ONES), 1, false);
    if (m->center.data && m->features > 0)
        m->kernels->transfer(matrix_at(m->scratch + m->center_copy, 0, m->size, m->type), m->center,
                             1, m->features, 1, false);
    memset(m->scratch + m->total, 0, m->first_workspace - m->total);
    for (const derivative *d = m->derivative; d < m->derivative + DERIVATIVES; d++)
        prepare_derivative(m, d);
    if (!h->output.data)
        return;
    char *units = m->scratch + h->unit - (m->outputs - 1);
    memset(units, 0, 2 * m->outputs);
    m->scratch[h->unit] = 1;
    if (h->home == IN_SCRATCH) /* just before the units */
        memset(m->scratch + h->sums.offset, 0, (size_t)(units - m->scratch) - h->sums.offset);
}

static void deliver_sum(const model *m, const row_sum *s, char *sums, bool unwritten)
{
    const bool accumulates = m->job->accumulate;
    if (s->home == IN_OUTPUT ? unwritten && m->format == DENSE : m->rows == 0 && !accumulates)
        share_move((move){m, s->output, .columns = s->columns});
    else if (s->home != IN_OUTPUT && m->rows > 0)
        share_move((move){m, s->output, running_sum(m, s, sums), s->columns, 1, accumulates});
}

void loss_linear_deliver(const model *m, bool unwritten)
{
    char *sums = m->folds ? m->scratch + m->total : workspace_at(m, 0);
    const double penalty = m->job->l2 * m->loss.parameters.gradient_scale;
    const bool penalises = m->job->l2 != 0 && m->features > 0;
    const view one = constant(&(double){1});
    for (int which = 0; which < DERIVATIVES; which++) {
        const derivative *d = &m->derivative[which];
        const row_sum *s = &d->by[BY_WEIGHT];
        if (d->by[BY_BIAS].output.data)
            deliver_sum(m, &d->by[BY_BIAS], sums, unwritten);
        if (!s->output.data || m->features == 0)
            continue;
        if (m->format != DENSE)
            loss_linear_close_ledger(m, d);
        deliver_sum(m, s, sums, unwritten);
        const view penalised = which == DIAGONALS ? one : d->weight;
        if (penalises && penalised.data)
            share_move((move){m, s->output, penalised, m->features, penalty, true});
    }
    view diagonal = m->hessian.output;
    diagonal.row_stride += diagonal.class_stride;
    if (diagonal.data)
        loss_linear_deliver_hessian(m, sums);
    if (diagonal.data && penalises)
        m->kernels->transfer(diagonal, one, m->outputs * m->features, 1, penalty, true);
}
