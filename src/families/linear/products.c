/* A tile's products: from X to the scores, and from their derivatives back to the model and X. */
#include "families/linear/row_tile.h"

static view x_copy(const row_tile *t)
{
    const model *m = t->model;
    return matrix_at(t->chunk->slot + m->x_copy, m->x_row, m->x_column, m->type);
}

static sparse_rows sparse_x(const row_tile *t)
{
    const model *m = t->model;
    return (sparse_rows){m->x, m->row_start, m->column, t->first_row, t->rows, m->outputs};
}

static void copy_x(row_tile *t)
{
    const model *m = t->model;
    t->x = x_copy(t);
    for (size_t i = 0, n; i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(t->x, i, 0), corner(m->x, row_number(t, i), 0), n, m->features,
                             1, false);
    }
}

static loss_status multiply(row_tile *t, product p)
{
    p.upcoming = t->upcoming;
    p.upcoming_bytes = t->share;
    t->upcoming += t->share;
    return loss_linear_multiply(t->model, &p);
}

/* ---- Forward ---- */

void loss_linear_find_x(row_tile *t)
{
    const model *m = t->model;
    t->upcoming = m->scratch;
    t->share = 0;
    if (m->sparse || m->features == 0)
        return;
    t->x = corner(m->x, t->first_row, 0);
    if (t->list || m->stages_x)
        copy_x(t);

    const size_t next = t->chunk->next_row;
    const bool is_compact = m->x.row_stride > 0 && m->x.class_stride >= 0 &&
                            (size_t)m->x.row_stride <= 2 * m->features * m->size &&
                            !view_is_class_major(&m->x);
    if (m->wide || !is_compact || next + m->tile_rows >= m->rows)
        return;
    size_t products = m->x_gradient.data ? 1 : 0;
    for (const side *s = m->side; s < m->side + SIDES; s++)
        products += (s->weight.data ? 1 : 0) + (s->by[BY_WEIGHT].output.data ? 1 : 0);
    t->upcoming = corner(m->x, next, 0).data;
    t->share = m->tile_rows * (size_t)m->x.row_stride / larger(products, 1);
}

loss_status loss_linear_find_scores(row_tile *t, int which_side)
{
    const model *m = t->model;
    const side *s = &m->side[which_side];
    const view z = t->scores[which_side];
    const bool multiplies = s->weight.data && m->features > 0;
    const bool offsets = which_side == PARAMETERS && m->offset.data;
    bool started = m->sparse || !multiplies;
    if (started) /* with the padding */
        memset(z.data, 0, m->score_bytes);
    if (s->bias.data)
        m->kernels->transfer(z, s->bias, t->rows, m->outputs, 1, false);
    started |= s->bias.data != NULL;
    for (size_t i = 0, n; offsets && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(z, i, 0), corner(m->offset, row_number(t, i), 0), n, m->outputs,
                             1, started);
    }
    const bool from_memory =
        which_side == PARAMETERS && m->x_by_column && t->x.data != x_copy(t).data;
    if (multiplies && !m->sparse)
        return multiply(t, (product){z, t->x, transposed(weights_of(m, s)), t->rows, m->outputs,
                                     m->features, .adds = started || offsets,
                                     .from_memory = from_memory});
    if (multiplies && m->job->nonzeros) {
        const sparse_rows x = sparse_x(t);
        m->kernels->multiply_sparse(&x, weights_of(m, s).data, m->score_row / m->size, z.data);
    }
    return LOSS_OK;
}

/* ---- Backward ---- */

static bool has_derivative(const row_tile *t, size_t row)
{
    const model *m = t->model;
    for (int which = 0; which < SIDES; which++)
        for (size_t k = 0; m->side[which].derives && k < m->outputs; k++)
            if (loss_read_value(corner(t->scores[which], row, k).data, m->type) != 0)
                return true;
    return false;
}

/* A row whose derivatives are all 0 must not bring 0 x NaN into the sums. */
static void clear_idle_rows(row_tile *t)
{
    for (size_t i = 0; i < t->rows; i++) {
        if (has_derivative(t, i))
            continue;
        if (t->x.data != x_copy(t).data)
            copy_x(t);
        t->model->kernels->clear(&t->x, &(block){i, 1, 0, t->model->features});
    }
}

static loss_status derive_by_weight(row_tile *t, const derivative *d, view g)
{
    const model *m = t->model;
    const view sum = derivative_in(m, d, t->chunk->sums);
    if (!m->sparse)
        return multiply(t, (product){sum, transposed(g), t->x, m->outputs, m->features, t->rows,
                                     .adds = !(d->direct && t->chunk->overwrites),
                                     .short_sums = !d->direct});
    if (m->job->nonzeros) {
        const sparse_rows x = sparse_x(t);
        m->kernels->scatter_sparse(&x, g.data, m->score_row / m->size, sum.data);
    }
    return LOSS_OK;
}

/* The bias is the weight of a feature that is always 1. */
static loss_status derive_by_bias(const row_tile *t, const derivative *d, view g)
{
    const model *m = t->model;
    const view ones = matrix_at(m->scratch + m->ones, m->size, 0, m->type);
    const view sum = derivative_in(m, d, t->chunk->sums);
    product p = {sum, transposed(g), ones,         m->outputs,
                 1,   t->rows,       .adds = true, .short_sums = true};
    if (!m->sparse)
        return loss_linear_multiply(m, &p);
    /* Sparse chunks are long, so here too the sum is compensated. */
    p.c.data = t->chunk->slot + m->x_copy;
    memset(p.c.data, 0, m->x_row);
    m->kernels->multiply(&p);
    m->kernels->fold(sum.data, sum.data + m->x_row, p.c.data, m->x_row);
    return LOSS_OK;
}

static loss_status derive_by_x(row_tile *t)
{
    const model *m = t->model;
    const bool accumulates = m->job->accumulate;
    const view result = t->list ? x_copy(t) : corner(m->x_gradient, t->first_row, 0);
    TRY(multiply(t, (product){result, t->scores[PARAMETERS], weights_of(m, &m->side[PARAMETERS]),
                              t->rows, m->features, m->outputs, .adds = accumulates && !t->list}));
    for (size_t i = 0, n; t->list && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(m->x_gradient, t->list[i], 0), corner(result, i, 0), n,
                             m->features, 1, accumulates);
    }
    return LOSS_OK;
}

loss_status loss_linear_derive(row_tile *t, bool x_is_finite)
{
    const model *m = t->model;
    if (!x_is_finite)
        clear_idle_rows(t);
    for (int which = 0; which < SIDES; which++) {
        const derivative *by = m->side[which].by;
        if (by[BY_WEIGHT].output.data)
            TRY(derive_by_weight(t, &by[BY_WEIGHT], t->scores[which]));
        if (by[BY_BIAS].output.data)
            TRY(derive_by_bias(t, &by[BY_BIAS], t->scores[which]));
    }
    return m->x_gradient.data && m->features ? derive_by_x(t) : LOSS_OK;
}
