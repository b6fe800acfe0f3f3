/* A tile's products with a dense X: to the scores, and from their derivatives back to the model and
 * to X. */
#include "families/linear/row_tile.h"

#define ALIGNING_ROWS 256   /* repay a copy of W whose lines are aligned */
#define HESSIAN_PORTIONS 16 /* of a wide model, to balance the threads */

/* Sums too large to keep three times, or that a GEMM or a rounding product writes, are plain. */
static area area_of_weight_sums(const pipeline *p, int type)
{
    const model *m = p->model;
    const int rounding = rounding_for(m, m->x.type);
    const bool fits = m->outputs * m->features * m->size <= NARROW_WEIGHTS;
    if (p->route.name == NARROW || (p->route.name == WIDE && fits && !rounding))
        return IN_SUMS;
    return type == m->type || type == rounding ? IN_CALLER : IN_SCRATCH;
}

static void lay_out_derivative(pipeline *p, int which)
{
    const model *m = p->model;
    const derivative *d = &m->derivative[which];
    const size_t bytes = m->features * m->size;
    const area a = area_of_weight_sums(p, d->by[BY_WEIGHT].type);
    if (d->by[BY_WEIGHT].data && a != IN_CALLER)
        p->sums[which][BY_WEIGHT] =
            reserve_rows(p, a, m->outputs, bytes < CACHE_LINE ? bytes : pitch_for(bytes));
    if (a == IN_CALLER && d->by[BY_WEIGHT].type != m->type && p->route.most_chunks > 1)
        p->dense.residue[which] =
            reserve_rows(p, IN_SCRATCH, m->outputs, m->features * sizeof(uint16_t));
    if (d->by[BY_BIAS].data)
        p->sums[which][BY_BIAS] = reserve_rows(p, IN_SUMS, m->outputs, m->size);
    if (reads_weights(m, which) && p->route.name == NARROW &&
        (d->weight.type != m->type || m->rows >= ALIGNING_ROWS))
        p->weights[which] = reserve_rows(p, IN_SCRATCH, m->outputs, pitch_for(bytes));
}

void loss_linear_lay_out_dense(pipeline *p)
{
    const model *m = p->model;
    const size_t rows = rows_in_a_tile(p);
    const size_t listed = p->route.skips_rows ? rows : 0;
    const size_t columns = m->features + (m->hessian.output.data ? 1 : 0);
    p->dense.x_copy = p->route.x_by_column
                          ? reserve_columns(p, IN_WORKSPACE, columns, pitch_for(rows * m->size))
                          : reserve_rows(p, IN_WORKSPACE, rows, pitch_for(columns * m->size));
    p->dense.row_list = reserve(p, IN_WORKSPACE, listed, sizeof(size_t));
    p->dense.center = reserve(p, IN_SCRATCH, m->center.data ? m->features : 0, m->size);
    if (has_teacher(m))
        p->dense.teacher_x =
            reserve_rows(p, IN_WORKSPACE, listed, pitch_for(m->job->teacher_features * m->size));
    for (int which = 0; which < DERIVATIVES; which++)
        lay_out_derivative(p, which);
}

void loss_linear_prepare_dense(const pipeline *p)
{
    const model *m = p->model;
    if (m->center.data)
        m->kernels->transfer(matrix_at(p->scratch + p->dense.center, 0, m->size, m->type),
                             m->center, 1, m->features, 1, false);
    for (int which = 0; which < DERIVATIVES; which++)
        if (p->sums[which][BY_WEIGHT].area == IN_SCRATCH)
            loss_linear_transfer(m, (transfer){running_sum(p, which, BY_WEIGHT, p->scratch),
                                               .rows = m->outputs, .columns = m->features});
}

static view x_copy(const row_tile *t)
{
    return placed(t->pipeline, t->chunk->workspace, t->pipeline->dense.x_copy);
}

static bool x_is_copied(const row_tile *t) { return t->x.data == x_copy(t).data; }

static void copy_x(row_tile *t)
{
    const model *m = t->model;
    const pipeline *p = t->pipeline;
    t->x = x_copy(t);
    if (m->features > 0)
        loss_linear_read_rows(
            (row_copy){t, t->x, m->x, m->features,
                       .center = m->center.data ? p->scratch + p->dense.center : NULL});
    if (m->hessian.output.data) /* the bias is the weight of a feature that is always 1 */
        m->kernels->transfer(corner(t->x, 0, m->features), ones(p), t->rows, 1, 1, false);
}

static loss_status multiply(row_tile *t, product p)
{
    if (!t->model->hessian.output.data) { /* which has the time to fetch it all */
        p.upcoming = t->upcoming;
        p.upcoming_bytes = t->upcoming_bytes;
        t->upcoming += t->upcoming_bytes;
    }
    p.rounding = rounding_for(t->model, t->model->x.type);
    return loss_linear_multiply(t->pipeline, &p);
}

/* ---- Forward ---- */

static size_t count_products(const model *m)
{
    size_t count = (m->x_gradient.data ? 1 : 0) - (finds_scores(m) ? 0 : 1);
    for (const derivative *d = m->derivative; d < m->derivative + DERIVATIVES; d++)
        count += (d->weight.data ? 1 : 0) + (d->by[BY_WEIGHT].data ? 1 : 0);
    return m->hessian.output.data ? 1 : larger(count, 1);
}

void loss_linear_find_x(row_tile *t)
{
    const model *m = t->model;
    const route *r = &t->pipeline->route;
    t->upcoming_bytes = 0;
    if (t->list || r->copies_x)
        copy_x(t);
    else if (m->features > 0)
        t->x = corner(m->x, t->first_row, 0);

    const size_t next = t->chunk->next_row;
    const bool is_compact =
        m->x.row_stride > 0 && m->x.class_stride >= 0 &&
        (size_t)m->x.row_stride <= 2 * m->features * loss_type_size(m->x.type) &&
        !view_is_class_major(&m->x);
    if (r->name != NARROW || !is_compact || next + r->tile_rows >= m->rows)
        return;
    t->upcoming = corner(m->x, next, 0).data;
    t->upcoming_bytes = r->tile_rows * (size_t)m->x.row_stride / count_products(m);
}

loss_status loss_linear_dense_forward(row_tile *t, int which, bool adds)
{
    const model *m = t->model;
    const bool from_memory =
        which == first_scores(m) && t->pipeline->route.x_by_column && !x_is_copied(t);
    return multiply(t,
                    (product){t->scores[which], t->x, transposed(weights_of(t->pipeline, which)),
                              t->rows, m->outputs, m->features, adds, .from_memory = from_memory});
}

loss_status loss_linear_teacher_forward(const row_tile *t)
{
    const model *m = t->model;
    const teacher *given = &m->teacher;
    const size_t features = m->job->teacher_features;
    view x = corner(given->x, t->first_row, 0);
    if (t->list) {
        x = placed(t->pipeline, t->chunk->workspace, t->pipeline->dense.teacher_x);
        loss_linear_read_rows((row_copy){t, x, given->x, features});
    }
    return loss_linear_multiply(t->pipeline,
                                &(product){t->target, x, transposed(given->weight), t->rows,
                                           m->outputs, features, .adds = given->bias.data,
                                           .rounding = rounding_for(m, given->x.type)});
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
    const pipeline *p = t->pipeline;
    const area a = p->sums[which][BY_WEIGHT].area;
    if (which == DIAGONALS && !x_is_copied(t))
        copy_x(t);
    if (which == DIAGONALS) /* which is the last to read X */
        m->kernels->scale_by(t->x, t->x, t->rows, m->features);
    const place kept = p->dense.residue[which];
    char *residue = kept.area == IN_SCRATCH ? p->scratch + kept.offset : NULL;
    return multiply(t, (product){running_sum(p, which, BY_WEIGHT, t->chunk->sums),
                                 transposed(t->scores[which]), t->x, m->outputs, m->features,
                                 t->rows, .adds = !(a == IN_CALLER && t->chunk->overwrites),
                                 .short_sums = a == IN_SUMS,
                                 .residue_before = t->is_first ? NULL : residue,
                                 .residue_after = t->chunk->next_row < m->rows ? residue : NULL});
}

static loss_status derive_by_bias(const row_tile *t, int which)
{
    const pipeline *p = t->pipeline;
    return loss_linear_multiply(
        p, &(product){running_sum(p, which, BY_BIAS, t->chunk->sums), transposed(t->scores[which]),
                      ones(p), t->model->outputs, 1, t->rows, .adds = true, .short_sums = true});
}

static loss_status derive_by_x(row_tile *t)
{
    const model *m = t->model;
    const bool accumulates = m->job->accumulate;
    const bool copies = t->list || m->x_gradient.type != m->type;
    const view result = copies ? x_copy(t) : corner(m->x_gradient, t->first_row, 0);
    TRY(multiply(t, (product){result, t->scores[GRADIENTS], weights_of(t->pipeline, GRADIENTS),
                              t->rows, m->features, m->outputs, .adds = accumulates && !copies}));
    for (size_t i = 0, n; copies && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(m->x_gradient, row_number(t, i), 0), corner(result, i, 0), n,
                             m->features, 1, accumulates);
    }
    return LOSS_OK;
}

loss_status loss_linear_dense_backward(row_tile *t)
{
    const model *m = t->model;
    if (!t->x_is_finite)
        clear_idle_rows(t);
    if (m->hessian.output.data)
        loss_linear_add_to_hessian(t, (sparse_lines){0},
                                   t->pipeline->route.name == NARROW ? 1 : HESSIAN_PORTIONS);
    for (int which = 0; which < DERIVATIVES; which++) {
        const view *by = m->derivative[which].by;
        if (by[BY_WEIGHT].data && m->features > 0)
            TRY(derive_by_weight(t, which));
        if (by[BY_BIAS].data)
            TRY(derive_by_bias(t, which));
    }
    return m->x_gradient.data && m->features ? derive_by_x(t) : LOSS_OK;
}
