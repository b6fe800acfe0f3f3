/* Hands a tile's scores to the ordinary plans of the loss and the activation. It names no loss. */
#include "families/linear/row_tile.h"

#define MOST_GROUPS ((size_t)64) /* balance the threads */
#define GROUP_SCORES 4096        /* at least, to repay a plan */

/* Groups of rows, in which threads share a tile. */
typedef struct groups {
    const row_tile *tile;
    size_t rows; /* of a group */
    outcome outcomes[MOST_GROUPS];
    size_t last_run[MOST_GROUPS];
    atomic_bool x_is_finite;
} groups;

static void plan_run(const row_tile *t, const plan *whole, size_t i, size_t rows, plan *part)
{
    loss_plan_part(whole, row_number(t, i), rows, part);
    part->threads.parallel_for = NULL;
    plan_set(part, PREDICTION, corner(t->scores[GRADIENTS], i, 0));
}

static void copy_scores(const row_tile *t, size_t i, size_t rows, view to)
{
    const model *m = t->model;
    m->kernels->transfer(corner(to, row_number(t, i), 0), corner(t->scores[GRADIENTS], i, 0), rows,
                         m->outputs, 1, false);
}

static void predict(const row_tile *t, size_t i, size_t rows)
{
    const model *m = t->model;
    if (m->job->activation == LOSS_IDENTITY) {
        copy_scores(t, i, rows, m->prediction);
        return;
    }
    plan part;
    plan_run(t, &m->activation, i, rows, &part);
    (void)part.family->run(&part, &(outcome){0});
}

/* The loss's Hessian by the scores, times a direction; or, without one, its diagonal. */
static bool find_second(const plan *part, const view *direction, view result)
{
    plan second = *part;
    second.batch.roles &= ~ROLE_BIT(TERMS);
    second.reduction.wants_sum = false;
    if (direction)
        plan_set(&second, DIRECTION, *direction);
    plan_set(&second, HESSIAN, result);
    outcome found;
    (void)second.family->run(&second, &found);
    return !found.bad_data;
}

/* Column k of each row's Hessian is its product with a unit vector. The next column overwrites
 * what lies below its diagonal. */
static bool find_coupled_curvature(const row_tile *t, const plan *part, size_t i)
{
    const model *m = t->model;
    for (size_t k = 0; k < m->outputs; k++) {
        const view unit =
            matrix_at(t->pipeline->scratch + t->pipeline->hessian.units - k, 0, 1, LOSS_UINT8);
        if (!find_second(part, &unit, corner(t->curvature, i, k * (k + 1) / 2)))
            return false;
    }
    return true;
}

static bool scores_are_in_range(plan *part)
{
    plan checked = *part;
    checked.reduction.finds_divisor = checked.reduction.wants_total_weight = false;
    checked.reduction.divisor = 1;
    checked.batch.checks_first = true;
    if (checked.family->survey(&checked) != LOSS_OK)
        return false;
    part->unchecked = checked.unchecked;
    return true;
}

/* Gradients take the place of the scores, and products that of a direction's scores. */
static outcome evaluate(const row_tile *t, size_t i, size_t rows)
{
    const model *m = t->model;
    const outcome bad = {.bad_data = true};
    const bool multiplies = m->derivative[PRODUCTS].wanted;
    const bool has_diagonal = m->derivative[DIAGONALS].wanted;
    const view diagonal = corner(t->scores[DIAGONALS], i, 0);
    plan part;
    plan_run(t, &m->loss, i, rows, &part);
    if (has_teacher(m))
        plan_set(&part, TARGET, corner(t->target, i, 0));
    if (part.range[PREDICTION] != RANGE_ANY && !scores_are_in_range(&part))
        return bad;
    if (t->pipeline->checks_only)
        return (outcome){0};
    if (m->couples && m->hessian.output.data && !find_coupled_curvature(t, &part, i))
        return bad;
    if (has_diagonal && multiplies && !find_second(&part, NULL, diagonal))
        return bad;
    if (m->derivative[GRADIENTS].wanted)
        plan_set(&part, GRADIENT, part.batch.array[PREDICTION]);
    if (multiplies)
        plan_set(&part, DIRECTION, corner(t->scores[PRODUCTS], i, 0));
    if (multiplies || has_diagonal)
        plan_set(&part, HESSIAN, multiplies ? part.batch.array[DIRECTION] : diagonal);
    part.batch.in_place =
        part.batch.roles & (ROLE_BIT(GRADIENT) | (multiplies ? ROLE_BIT(HESSIAN) : 0));
    outcome result;
    (void)part.family->run(&part, &result);
    return result;
}

/* A curvature holds the second derivatives or, if those couple a row's outputs, the scores. */
static outcome evaluate_run(const row_tile *t, size_t i, size_t rows)
{
    const model *m = t->model;
    const size_t row = row_number(t, i);
    const view kept = corner(t->scores[m->couples ? GRADIENTS : DIAGONALS], i, 0);
    const bool writes = !t->pipeline->checks_only;
    const bool keeps = m->curvature.data && writes;
    if (!finds_scores(m))
        m->kernels->transfer(kept, corner(m->known_curvature, row, 0), rows, m->outputs, 1, false);
    if (!finds_scores(m) && !m->couples) {
        m->kernels->scale_by(corner(t->scores[PRODUCTS], i, 0), kept, rows, m->outputs);
        return (outcome){0};
    }
    if (m->scores.data && writes)
        copy_scores(t, i, rows, m->scores);
    if (m->prediction.data && writes)
        predict(t, i, rows);
    if (keeps && m->couples)
        m->kernels->transfer(corner(m->curvature, row, 0), kept, rows, m->outputs, 1, false);
    const outcome result = m->job->function ? evaluate(t, i, rows) : (outcome){0};
    if (keeps && !m->couples)
        m->kernels->transfer(corner(m->curvature, row, 0), kept, rows, m->outputs, 1, false);
    return result;
}

static size_t group_end(const groups *g, size_t group)
{
    return smaller((group + 1) * g->rows, g->tile->rows);
}

/* A feature that is not finite shows in every score of its row. */
static bool x_is_finite(const row_tile *t, size_t first, size_t end)
{
    const model *m = t->model;
    const int which = first_scores(m);
    return m->features == 0 ||
           (reads_weights(m, which) &&
            m->kernels->column_is_finite(corner(t->scores[which], first, 0), end - first));
}

static void evaluate_groups(void *context, size_t begin, size_t end)
{
    groups *g = context;
    const row_tile *t = g->tile;
    for (size_t group = begin; group < end; group++) {
        const size_t last = group_end(g, group);
        if (!x_is_finite(t, group * g->rows, last))
            g->x_is_finite = false;
        outcome total = {0};
        for (size_t i = group * g->rows, n; i < last && !total.bad_data; i += n) {
            n = run_from(t, i, last);
            g->last_run[group] = i;
            const outcome run = evaluate_run(t, i, n);
            total = (outcome){total.sum + run.sum, run.bad_data};
        }
        g->outcomes[group] = total;
    }
}

/* Scores are checked before anything overwrites them, so a bad one is still there. */
static loss_status diagnose(const groups *g, size_t group)
{
    const row_tile *t = g->tile;
    const size_t i = g->last_run[group];
    plan part;
    plan_run(t, &t->model->loss, i, run_from(t, i, group_end(g, group)), &part);
    return loss_diagnose(&part, row_number(t, i));
}

loss_status loss_linear_apply_loss(row_tile *t, double *sum)
{
    const model *m = t->model;
    groups g;
    g.tile = t;
    atomic_init(&g.x_is_finite, true);
    g.rows = t->pipeline->route.name == NARROW
                 ? t->rows
                 : larger(divide_up(t->rows, MOST_GROUPS), GROUP_SCORES / m->outputs);
    const size_t count = divide_up(t->rows, g.rows);
    loss_linear_parallel_for(m, count, evaluate_groups, &g);
    t->x_is_finite = g.x_is_finite;
    for (size_t group = 0; group < count; group++) {
        if (g.outcomes[group].bad_data)
            return diagnose(&g, group);
        *sum += g.outcomes[group].sum;
    }
    return LOSS_OK;
}
