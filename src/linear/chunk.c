/* The pipeline of a tile of rows: product, loss, product. It names no loss. */
#include "linear/model.h"

#define MOST_GROUPS ((size_t)64)
#define GROUP_SCORES 16384 /* at least */

typedef struct row_tile {
    const model *model;
    const chunk *chunk;
    size_t first_row, rows;
    const size_t *list; /* the rows' numbers, if some between them are left out */
    view x, scores[SIDES];
    const char *upcoming; /* the next tile of X, of which each product fetches a share */
    size_t share;

    /* Groups of rows, in which threads share a wide model's loss. */
    size_t group_rows;
    outcome outcomes[MOST_GROUPS];
    size_t last_run[MOST_GROUPS];
} row_tile;

static size_t row_number(const row_tile *t, size_t i)
{
    return t->list ? t->list[i] : t->first_row + i;
}

/* How many of the tile's rows, from the i-th on and before `end`, are consecutive in the batch. */
static size_t run_from(const row_tile *t, size_t i, size_t end)
{
    size_t n = t->list ? 1 : end - i;
    while (i + n < end && t->list[i + n] == t->list[i] + n)
        n++;
    return n;
}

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

static void clear_skipped_rows(const model *m, size_t first_row, size_t rows)
{
    const plan *p = &m->loss;
    if (rows == 0 || m->checks_only)
        return;
    if (plan_has(p, TERMS))
        m->kernels->clear(&p->array[TERMS],
                          &(block){first_row, rows, 0, p->term_per_row ? 1 : m->outputs});
    if (m->x_gradient.data && m->features && !m->job->accumulate)
        m->kernels->clear(&m->x_gradient, &(block){first_row, rows, 0, m->features});
}

static void choose_rows(row_tile *t, chunk *c)
{
    const model *m = t->model;
    t->list = NULL;
    t->first_row = c->next_row;
    if (!m->skips_rows) {
        t->rows = smaller(m->tile_rows, c->end_row - c->next_row);
        c->next_row += t->rows;
        return;
    }
    size_t *list = (size_t *)(void *)(c->slot + m->row_list);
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

static void find_x(row_tile *t)
{
    const model *m = t->model;
    t->upcoming = t->chunk->slot;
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

static loss_status find_scores(row_tile *t, int which)
{
    const model *m = t->model;
    const side *s = &m->side[which];
    const view z = t->scores[which];
    const bool multiplies = s->weight.data && m->features > 0;
    const bool offsets = which == PARAMETERS && m->offset.data;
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
    if (multiplies && !m->sparse)
        return multiply(t, (product){z, t->x, transposed(s->weight), t->rows, m->outputs,
                                     m->features, .adds = started || offsets});
    if (multiplies && m->job->nonzeros) {
        const sparse_rows x = sparse_x(t);
        m->kernels->multiply_sparse(&x, s->packs ? m->scratch + s->packed_weight : s->weight.data,
                                    m->score_row / m->size, z.data);
    }
    return LOSS_OK;
}

/* ---- The loss ---- */

static void plan_run(const row_tile *t, const plan *whole, size_t i, size_t rows, plan *part)
{
    loss_plan_part(whole, row_number(t, i), rows, part);
    part->parallel_for = NULL;
    plan_set(part, PREDICTION, corner(t->scores[PARAMETERS], i, 0));
}

static void predict(const row_tile *t, size_t i, size_t rows)
{
    const model *m = t->model;
    if (m->job->activation == LOSS_IDENTITY) {
        m->kernels->transfer(corner(m->prediction, row_number(t, i), 0),
                             corner(t->scores[PARAMETERS], i, 0), rows, m->outputs, 1, false);
        return;
    }
    plan part;
    plan_run(t, &m->activation, i, rows, &part);
    loss_run(&part);
}

/* Derivatives take the place of the scores. */
static outcome evaluate(const row_tile *t, size_t i, size_t rows)
{
    const model *m = t->model;
    plan part;
    plan_run(t, &m->loss, i, rows, &part);
    if (part.range[PREDICTION] != ANY) {
        part.finds_divisor = part.wants_total_weight = false;
        part.keeps_outputs = true;
        if (loss_survey(&part) != LOSS_OK)
            return (outcome){.bad_data = true};
    }
    if (m->checks_only)
        return (outcome){0};
    if (m->side[PARAMETERS].derives)
        plan_set(&part, GRADIENT, part.array[PREDICTION]);
    if (m->side[DIRECTIONS].used) {
        plan_set(&part, DIRECTION, corner(t->scores[DIRECTIONS], i, 0));
        plan_set(&part, HESSIAN, part.array[DIRECTION]);
    }
    part.in_place = part.roles & (ROLE_BIT(GRADIENT) | ROLE_BIT(HESSIAN));
    return loss_run(&part);
}

static size_t group_end(const row_tile *t, size_t group)
{
    return smaller((group + 1) * t->group_rows, t->rows);
}

static void evaluate_groups(void *context, size_t begin, size_t end)
{
    row_tile *t = context;
    const model *m = t->model;
    for (size_t group = begin; group < end; group++) {
        const size_t last = group_end(t, group);
        outcome total = {0};
        for (size_t i = group * t->group_rows, n; i < last && !total.bad_data; i += n) {
            n = run_from(t, i, last);
            t->last_run[group] = i;
            if (m->prediction.data && !m->checks_only)
                predict(t, i, n);
            const outcome run = m->job->function ? evaluate(t, i, n) : (outcome){0};
            total = (outcome){total.sum + run.sum, run.bad_data};
        }
        t->outcomes[group] = total;
    }
}

/* Scores are checked before anything overwrites them, so a bad one is still there. */
static loss_status diagnose(const row_tile *t, size_t group)
{
    const size_t i = t->last_run[group];
    plan part;
    plan_run(t, &t->model->loss, i, run_from(t, i, group_end(t, group)), &part);
    return loss_diagnose(&part, row_number(t, i));
}

static loss_status apply_loss(row_tile *t, chunk *c)
{
    const model *m = t->model;
    t->group_rows =
        m->wide ? larger(divide_up(t->rows, MOST_GROUPS), GROUP_SCORES / m->outputs) : t->rows;
    const size_t groups = divide_up(t->rows, t->group_rows);
    loss_linear_share(m, groups, evaluate_groups, t);
    for (size_t group = 0; group < groups; group++) {
        if (t->outcomes[group].bad_data)
            return diagnose(t, group);
        c->sum += t->outcomes[group].sum;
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

static loss_status derive_by_parameters(row_tile *t, int which, bool is_first)
{
    const model *m = t->model;
    const derivative *by_weight = &m->side[which].by[BY_WEIGHT];
    const derivative *by_bias = &m->side[which].by[BY_BIAS];
    const view g = transposed(t->scores[which]);
    char *sums = t->chunk->sums;
    if (by_weight->output.data && m->sparse && m->job->nonzeros) {
        const sparse_rows x = sparse_x(t);
        m->kernels->scatter_sparse(&x, g.data, m->score_row / m->size, sums + by_weight->offset);
    } else if (by_weight->output.data && !m->sparse) {
        TRY(multiply(t, (product){derivative_in(m, by_weight, sums), g, t->x, m->outputs,
                                  m->features, t->rows, .adds = !(by_weight->direct && is_first),
                                  .short_sums = !by_weight->direct}));
    }
    if (!by_bias->output.data)
        return LOSS_OK;
    /* The bias is the weight of a feature that is always 1. */
    const view ones = matrix_at(m->scratch + m->ones, m->size, 0, m->type);
    const view sum = derivative_in(m, by_bias, sums);
    product p = {sum, g, ones, m->outputs, 1, t->rows, .adds = true, .short_sums = true};
    if (!m->sparse)
        return loss_linear_multiply(m, &p);
    /* Sparse chunks are long, so here too the sum is compensated. */
    p.c.data = t->chunk->slot + m->x_copy;
    p.adds = false;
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
    TRY(multiply(t, (product){result, t->scores[PARAMETERS], m->side[PARAMETERS].weight, t->rows,
                              m->features, m->outputs, .adds = accumulates && !t->list}));
    for (size_t i = 0, n; t->list && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(m->x_gradient, t->list[i], 0), corner(result, i, 0), n,
                             m->features, 1, accumulates);
    }
    return LOSS_OK;
}

/* ---- A chunk ---- */

static loss_status run_tile(row_tile *t, chunk *c)
{
    const model *m = t->model;
    find_x(t);
    TRY(find_scores(t, PARAMETERS));
    if (m->side[DIRECTIONS].used && !m->checks_only)
        TRY(find_scores(t, DIRECTIONS));
    /* A feature that is not finite shows in every score of its row. */
    const bool x_is_finite = m->sparse || m->features == 0 ||
                             m->kernels->column_is_finite(t->scores[PARAMETERS], t->rows);
    TRY(apply_loss(t, c));
    if (m->checks_only)
        return LOSS_OK;
    if (!x_is_finite)
        clear_idle_rows(t);
    for (int which = 0; which < SIDES; which++)
        TRY(derive_by_parameters(t, which, c->overwrites));
    c->overwrites = false;
    return m->x_gradient.data && m->features ? derive_by_x(t) : LOSS_OK;
}

static void start_tile(const model *m, const chunk *c, row_tile *t)
{
    t->model = m;
    t->chunk = c;
    t->x = m->x;
    for (int which = 0; which < SIDES; which++)
        t->scores[which] = matrix_at(c->slot + m->side[which].scores, m->score_row,
                                     m->outputs > 1 ? m->score_column : 0, m->type);
}

void loss_linear_run_chunk(const model *m, chunk *c)
{
    row_tile t;
    start_tile(m, c, &t);
    memset(c->sums, 0, m->sums_bytes);
    do {
        choose_rows(&t, c);
        c->status = t.rows ? run_tile(&t, c) : LOSS_OK;
    } while (c->status == LOSS_OK && c->next_row < c->end_row && !m->wide);
}
