/* Cuts a chunk of rows into tiles, and takes each through its steps while it is in the cache. */
#include "families/linear/row_tile.h"

#define FETCHED_BYTES 2048

static void clear_skipped_rows(const model *m, size_t first_row, size_t rows)
{
    const plan *p = &m->loss;
    if (rows == 0 || m->checks_only)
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
    t->list = NULL;
    t->is_first = c->next_row == 0;
    t->first_row = c->next_row;
    if (!m->skips_rows) {
        t->rows = smaller(m->tile_rows, c->end_row - c->next_row);
        c->next_row += t->rows;
        return;
    }
    size_t *list = (size_t *)(void *)(c->workspace + m->row_list);
    size_t unseen = c->next_row;
    t->rows = m->kernels->list_rows(&m->loss, &c->next_row, c->end_row, m->tile_rows, list);
    for (size_t i = 0; i < t->rows; unseen = list[i++] + 1)
        clear_skipped_rows(m, unseen, list[i] - unseen);
    clear_skipped_rows(m, unseen, c->next_row - unseen);
    if (t->rows > 0 && list[t->rows - 1] - list[0] >= t->rows)
        t->list = list;
    else if (t->rows > 0)
        t->first_row = list[0];
}

/* The start of the loss's arrays arrives while the scores are found. */
static void fetch_targets(const row_tile *t)
{
    const plan *p = &t->model->loss;
    const unsigned per_row = ROLE_BIT(TARGET) | ROLE_BIT(LABEL) | ROLE_BIT(SAMPLE_WEIGHT);
    for (unsigned roles = p->batch.roles & per_row; roles;) {
        const view *v = &p->batch.array[take_role(&roles)];
        const ptrdiff_t bytes = (ptrdiff_t)(t->rows - 1) * v->row_stride;
        for (ptrdiff_t i = 0; i <= bytes && i < FETCHED_BYTES; i += 64)
            __builtin_prefetch(view_at(v, t->first_row, 0) + i);
    }
}

static loss_status run_tile(row_tile *t, model_chunk *c)
{
    const model *m = t->model;
    fetch_targets(t);
    loss_linear_find_x(t);
    if (finds_scores(m))
        TRY(loss_linear_find_scores(t, GRADIENTS));
    if (m->derivative[PRODUCTS].wanted)
        TRY(loss_linear_find_scores(t, PRODUCTS));
    if (has_teacher(m) && !m->checks_only)
        TRY(loss_linear_find_targets(t));
    /* A feature that is not finite shows in every score of its row. */
    const int witness = finds_scores(m) ? GRADIENTS : PRODUCTS;
    t->x_is_finite =
        m->features == 0 || (m->derivative[witness].weight.data &&
                             m->kernels->column_is_finite(t->scores[witness], t->rows));
    TRY(loss_linear_apply_loss(t, &c->sum));
    if (m->checks_only)
        return LOSS_OK;
    TRY(loss_linear_derive(t));
    c->overwrites = false;
    return LOSS_OK;
}

void loss_linear_run_chunk(const model *m, model_chunk *c)
{
    row_tile t = {.model = m, .chunk = c, .x = m->x};
    for (int which = 0; which < DERIVATIVES; which++)
        t.scores[which] = placed(m, c->workspace, m->derivative[which].by_scores);
    t.curvature = placed(m, c->workspace, m->hessian.curvature);
    memset(c->sums, 0, m->sums_bytes);
    do {
        choose_rows(&t, c);
        c->status = t.rows ? run_tile(&t, c) : LOSS_OK;
    } while (c->status == LOSS_OK && c->next_row < c->end_row && !m->wide);
}
