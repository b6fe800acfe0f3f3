/* Hands a tile's scores to the ordinary plans of the loss and the activation. It names no loss. */
#include "families/linear/row_tile.h"

#define MOST_GROUPS ((size_t)64)
#define GROUP_SCORES 16384 /* at least */

/* Groups of rows, in which threads share a wide model's tile. */
typedef struct groups {
    const row_tile *tile;
    size_t rows; /* of a group */
    outcome outcomes[MOST_GROUPS];
    size_t last_run[MOST_GROUPS];
} groups;

static void plan_run(const row_tile *t, const plan *whole, size_t i, size_t rows, plan *part)
{
    loss_plan_part(whole, row_number(t, i), rows, part);
    part->threads.parallel_for = NULL;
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
    (void)part.family->run(&part, &(outcome){0});
}

/* Derivatives take the place of the scores. */
static outcome evaluate(const row_tile *t, size_t i, size_t rows)
{
    const model *m = t->model;
    plan part;
    plan_run(t, &m->loss, i, rows, &part);
    if (part.range[PREDICTION] != RANGE_ANY) {
        plan checked = part;
        checked.reduction.finds_divisor = checked.reduction.wants_total_weight = false;
        checked.reduction.divisor = 1;
        checked.batch.checks_first = true;
        if (checked.family->survey(&checked) != LOSS_OK)
            return (outcome){.bad_data = true};
        part.unchecked = checked.unchecked;
    }
    if (m->checks_only)
        return (outcome){0};
    if (m->side[PARAMETERS].derives)
        plan_set(&part, GRADIENT, part.batch.array[PREDICTION]);
    if (m->side[DIRECTIONS].used) {
        plan_set(&part, DIRECTION, corner(t->scores[DIRECTIONS], i, 0));
        plan_set(&part, HESSIAN, part.batch.array[DIRECTION]);
    }
    part.batch.in_place = part.batch.roles & (ROLE_BIT(GRADIENT) | ROLE_BIT(HESSIAN));
    outcome result;
    (void)part.family->run(&part, &result);
    return result;
}

static size_t group_end(const groups *g, size_t group)
{
    return smaller((group + 1) * g->rows, g->tile->rows);
}

static void evaluate_groups(void *context, size_t begin, size_t end)
{
    groups *g = context;
    const row_tile *t = g->tile;
    const model *m = t->model;
    for (size_t group = begin; group < end; group++) {
        const size_t last = group_end(g, group);
        outcome total = {0};
        for (size_t i = group * g->rows, n; i < last && !total.bad_data; i += n) {
            n = run_from(t, i, last);
            g->last_run[group] = i;
            if (m->prediction.data && !m->checks_only)
                predict(t, i, n);
            const outcome run = m->job->function ? evaluate(t, i, n) : (outcome){0};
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

loss_status loss_linear_apply_loss(const row_tile *t, double *sum)
{
    const model *m = t->model;
    groups g;
    g.tile = t;
    g.rows = m->wide ? larger(divide_up(t->rows, MOST_GROUPS), GROUP_SCORES / m->outputs) : t->rows;
    const size_t count = divide_up(t->rows, g.rows);
    loss_linear_share(m, count, evaluate_groups, &g);
    for (size_t group = 0; group < count; group++) {
        if (g.outcomes[group].bad_data)
            return diagnose(&g, group);
        *sum += g.outcomes[group].sum;
    }
    return LOSS_OK;
}
