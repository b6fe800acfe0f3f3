/* A tile's products: from X to the scores, and from their derivatives back to the model and X. */
#include "families/linear/row_tile.h"
#include "families/linear/wide.h"

static view x_copy(const row_tile *t)
{
    return placed(t->model, t->chunk->workspace, t->model->x_copy);
}
static bool x_is_copied(const row_tile *t) { return t->x.data == x_copy(t).data; }

static view ones(const model *m) { return matrix_at(m->scratch + m->ones, m->size, 0, m->type); }

static void copy_x(row_tile *t)
{
    const model *m = t->model;
    t->x = x_copy(t);
    for (size_t i = 0, n; m->features > 0 && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        const view rows = corner(m->x, row_number(t, i), 0);
        if (m->center.data)
            m->kernels->subtract_row(corner(t->x, i, 0), rows, m->scratch + m->center_copy, n,
                                     m->features);
        else
            m->kernels->transfer(corner(t->x, i, 0), rows, n, m->features, 1, false);
    }
    if (m->hessian.output.data) /* the bias is the weight of a feature that is always 1 */
        m->kernels->transfer(corner(t->x, 0, m->features), ones(m), t->rows, 1, 1, false);
}

static loss_status multiply(row_tile *t, product p)
{
    if (!t->model->hessian.output.data) { /* which has the time to fetch it all */
        p.upcoming = t->upcoming;
        p.upcoming_bytes = t->share;
        t->upcoming += t->share;
    }
    p.rounding = rounding_for(t->model, t->model->x.type);
    return loss_linear_multiply(t->model, &p);
}

/* ---- Forward ---- */

static size_t count_products(const model *m)
{
    size_t count = (m->x_gradient.data ? 1 : 0) - (finds_scores(m) ? 0 : 1);
    for (const derivative *d = m->derivative; d < m->derivative + DERIVATIVES; d++)
        count += (d->weight.data ? 1 : 0) + (d->by[BY_WEIGHT].output.data ? 1 : 0);
    return m->hessian.output.data ? 1 : larger(count, 1);
}

void loss_linear_find_x(row_tile *t)
{
    const model *m = t->model;
    t->upcoming = m->scratch;
    t->share = 0;
    if (m->format != DENSE)
        return;
    if (t->list || m->stages_x)
        copy_x(t);
    else if (m->features > 0)
        t->x = corner(m->x, t->first_row, 0);

    const size_t next = t->chunk->next_row;
    const bool is_compact =
        m->x.row_stride > 0 && m->x.class_stride >= 0 &&
        (size_t)m->x.row_stride <= 2 * m->features * loss_type_size(m->x.type) &&
        !view_is_class_major(&m->x);
    if (m->wide || !is_compact || next + m->tile_rows >= m->rows)
        return;
    t->upcoming = corner(m->x, next, 0).data;
    t->share = m->tile_rows * (size_t)m->x.row_stride / count_products(m);
}

loss_status loss_linear_find_scores(row_tile *t, int which)
{
    const model *m = t->model;
    const derivative *d = &m->derivative[which];
    const view z = t->scores[which];
    const bool multiplies = d->weight.data && m->features > 0;
    const bool offsets = which == GRADIENTS && m->offset.data;
    const bool started = d->bias.data || m->format != DENSE || !multiplies;
    if (d->bias.data)
        loss_linear_transfer(m, z, d->bias, t->rows, m->outputs, false);
    else if (started)
        m->kernels->clear(&z, &(block){0, t->rows, 0, m->outputs});
    for (size_t i = 0, n; offsets && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(z, i, 0), corner(m->offset, row_number(t, i), 0), n, m->outputs,
                             1, started);
    }
    if (!multiplies)
        return LOSS_OK;
    if (m->format != DENSE)
        return loss_linear_sparse_forward(t, which);
    const bool is_first = which == GRADIENTS || !finds_scores(m);
    return multiply(t, (product){z, t->x, transposed(weights_of(m, d)), t->rows, m->outputs,
                                 m->features, .adds = started || offsets,
                                 .from_memory = is_first && m->x_by_column && !x_is_copied(t)});
}

/* ---- Backward ---- */

static bool is_zero(const view *v, size_t row, size_t columns)
{
    for (size_t k = 0; k < columns; k++)
        if (loss_read_value(corner(*v, row, k).data, v->type) != 0)
            return false;
    return true;
}

/* A row whose derivatives are all 0 must not bring 0 x NaN into the sums. */
static void clear_idle_rows(row_tile *t)
{
    const model *m = t->model;
    for (size_t i = 0; i < t->rows; i++) {
        bool idle = !m->hessian.output.data || is_zero(&t->curvature, i, m->hessian.pairs);
        for (int which = 0; idle && which < DERIVATIVES; which++)
            idle = !m->derivative[which].wanted || is_zero(&t->scores[which], i, m->outputs);
        if (idle && !x_is_copied(t))
            copy_x(t);
        if (idle)
            m->kernels->clear(&t->x, &(block){i, 1, 0, m->features});
    }
}

static loss_status derive_by_weight(row_tile *t, int which)
{
    const model *m = t->model;
    const row_sum *s = &m->derivative[which].by[BY_WEIGHT];
    if (m->format != DENSE) {
        loss_linear_sparse_backward(t, which);
        return LOSS_OK;
    }
    if (which == DIAGONALS && !x_is_copied(t))
        copy_x(t);
    if (which == DIAGONALS) /* which is the last to read X */
        m->kernels->scale_by(t->x, t->x, t->rows, m->features);
    char *residue = s->keeps_residue ? m->scratch + s->place.offset : NULL;
    return multiply(t, (product){running_sum(m, s, t->chunk->sums), transposed(t->scores[which]),
                                 t->x, m->outputs, m->features, t->rows,
                                 .adds = !(s->home == IN_OUTPUT && t->chunk->overwrites),
                                 .short_sums = s->home == IN_CHUNKS,
                                 .residue_before = t->is_first ? NULL : residue,
                                 .residue_after = t->chunk->next_row < m->rows ? residue : NULL});
}

static loss_status derive_by_bias(const row_tile *t, int which)
{
    const model *m = t->model;
    const view sum = running_sum(m, &m->derivative[which].by[BY_BIAS], t->chunk->sums);
    product p = {sum,
                 transposed(t->scores[which]),
                 ones(m),
                 m->outputs,
                 1,
                 t->rows,
                 .adds = true,
                 .short_sums = true};
    if (m->format == DENSE)
        return loss_linear_multiply(m, &p);
    /* A sparse tile is long. Its sum is followed by an excess, and by the next rows' share. */
    p.c = corner(sum, 0, 2);
    p.adds = false;
    for (size_t i = 0; i < t->rows; i += MOST_ONES) {
        p.a = transposed(corner(t->scores[which], i, 0));
        p.k = smaller(MOST_ONES, t->rows - i);
        m->kernels->multiply(&p);
        m->kernels->fold(sum.data, corner(sum, 0, 1).data, p.c.data, (size_t)sum.class_stride);
    }
    return LOSS_OK;
}

static loss_status derive_by_x(row_tile *t)
{
    const model *m = t->model;
    const bool accumulates = m->job->accumulate;
    const bool copies = t->list || m->x_gradient.type != m->type;
    const view result = copies ? x_copy(t) : corner(m->x_gradient, t->first_row, 0);
    TRY(multiply(t,
                 (product){result, t->scores[GRADIENTS], weights_of(m, &m->derivative[GRADIENTS]),
                           t->rows, m->features, m->outputs, .adds = accumulates && !copies}));
    for (size_t i = 0, n; copies && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(m->x_gradient, row_number(t, i), 0), corner(result, i, 0), n,
                             m->features, 1, accumulates);
    }
    return LOSS_OK;
}

loss_status loss_linear_derive(row_tile *t)
{
    const model *m = t->model;
    if (!t->x_is_finite && m->format == DENSE)
        clear_idle_rows(t);
    if (m->hessian.output.data)
        loss_linear_add_to_hessian(t);
    for (int which = 0; which < DERIVATIVES; which++) {
        const row_sum *by = m->derivative[which].by;
        if (by[BY_WEIGHT].output.data && m->features > 0)
            TRY(derive_by_weight(t, which));
        if (by[BY_BIAS].output.data)
            TRY(derive_by_bias(t, which));
    }
    return m->x_gradient.data && m->features ? derive_by_x(t) : LOSS_OK;
}
