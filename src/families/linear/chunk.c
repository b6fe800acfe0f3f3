/* Cuts a chunk of rows into tiles, and takes each through its steps while it is in the cache. */
#include "families/linear/row_tile.h"

static void clear_skipped_rows(const row_tile *t, size_t first_row, size_t rows)
{
    const model *m = t->model;
    const plan *p = &m->loss;
    if (rows == 0 || t->pipeline->checks_only)
        return;
    if (plan_has(p, TERMS))
        m->kernels->clear(&p->batch.array[TERMS],
                          &(block){first_row, rows, 0, has_row_terms(p) ? 1 : m->outputs});
    if (m->x_gradient.data && m->features && !m->job->accumulate)
        m->kernels->clear(&m->x_gradient, &(block){first_row, rows, 0, m->features});
}

static void choose_rows(row_tile *t, model_chunk *c)
{
    const model *m = t->model;
    const route *r = &t->pipeline->route;
    t->list = NULL;
    t->is_first = c->next_row == 0;
    t->first_row = c->next_row;
    if (!r->skips_rows) {
        t->rows = smaller(r->tile_rows, c->end_row - c->next_row);
        c->next_row += t->rows;
        return;
    }
    size_t *list = (size_t *)(void *)(c->workspace + t->pipeline->dense.row_list);
    size_t unseen = c->next_row;
    t->rows = m->kernels->list_rows(&m->loss, &c->next_row, c->end_row, r->tile_rows, list);
    for (size_t i = 0; i < t->rows; unseen = list[i++] + 1)
        clear_skipped_rows(t, unseen, list[i] - unseen);
    clear_skipped_rows(t, unseen, c->next_row - unseen);
    if (t->rows > 0 && list[t->rows - 1] - list[0] >= t->rows)
        t->list = list;
    else if (t->rows > 0)
        t->first_row = list[0];
}

/* Without a bias, with zeros. */
static void fill_with_bias(const row_tile *t, view scores, view bias)
{
    const model *m = t->model;
    if (t->pipeline->route.name != NARROW)
        loss_linear_transfer(
            m, (transfer){transposed(scores), transposed(bias), m->outputs, t->rows, 1});
    else if (bias.data)
        m->kernels->transfer(scores, bias, t->rows, m->outputs, 1, false);
    else
        m->kernels->clear(&scores, &(block){0, t->rows, 0, m->outputs});
}

static loss_status find_scores(row_tile *t, int which)
{
    const model *m = t->model;
    const derivative *d = &m->derivative[which];
    const bool multiplies = d->weight.data && m->features > 0;
    const bool offsets = which == GRADIENTS && m->offset.data;
    const bool started = d->bias.data || m->format != DENSE || !multiplies;
    if (started)
        fill_with_bias(t, t->scores[which], d->bias);
    if (offsets)
        loss_linear_read_rows((row_copy){t, t->scores[which], m->offset, m->outputs, started});
    if (!multiplies)
        return LOSS_OK;
    return m->format == DENSE ? loss_linear_dense_forward(t, which, started || offsets)
                              : loss_linear_sparse_forward(t, which);
}

static loss_status run_tile(row_tile *t, model_chunk *c)
{
    const model *m = t->model;
    const bool checks_only = t->pipeline->checks_only;
    if (m->format == DENSE)
        loss_linear_find_x(t);
    if (finds_scores(m))
        TRY(find_scores(t, GRADIENTS));
    if (m->derivative[PRODUCTS].wanted)
        TRY(find_scores(t, PRODUCTS));
    if (m->teacher.bias.data && !checks_only)
        fill_with_bias(t, t->target, m->teacher.bias);
    if (has_teacher(m) && !checks_only)
        TRY(loss_linear_teacher_forward(t));
    TRY(loss_linear_apply_loss(t, &c->sum));
    if (checks_only)
        return LOSS_OK;
    TRY(m->format == DENSE ? loss_linear_dense_backward(t) : loss_linear_sparse_backward(t));
    c->overwrites = false;
    return LOSS_OK;
}

void loss_linear_run_chunk(const pipeline *p, model_chunk *c)
{
    row_tile t = {p->model, p, c, .x = p->model->x, .upcoming = p->scratch};
    for (int which = 0; which < DERIVATIVES; which++)
        t.scores[which] = placed(p, c->workspace, p->scores[which]);
    t.curvature = placed(p, c->workspace, p->curvature);
    if (has_teacher(p->model))
        t.target = placed(p, c->workspace, p->dense.teacher_scores);
    if (p->route.name == NARROW)
        memset(c->sums, 0, p->bytes[IN_SUMS]);
    else
        loss_linear_clear(p->model, c->sums, p->bytes[IN_SUMS]);
    do {
        choose_rows(&t, c);
        c->status = t.rows ? run_tile(&t, c) : LOSS_OK;
    } while (c->status == LOSS_OK && c->next_row < c->end_row && p->route.name == NARROW);
}
