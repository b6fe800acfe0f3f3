/* Coordinate descent on a lasso. Its sweeps soon find which weights are 0, but are slow to finish
 * where columns are correlated. So they take turns with Newton steps among the other weights. */
#include <stdlib.h>

#include "solvers/kernels/quadratic.h"

lasso_solver VARIANT(solve_lasso);

enum {
    LEAST_SWEEPS = 2, /* of the support, before a Newton step */
    MOST_SWEEPS = 30, /* after which its signs are taken as they are */
    SMALL_SUPPORT =
        200 /* whose factor costs no more than the sweeps and gradients that it spares */
};

/* Moves a coordinate to its minimum, and returns the fall. Counts it if its sign changes. */
INLINE double minimise(descent *s, size_t j, size_t *changed)
{
    const lasso_problem *p = s->problem;
    const bool is_weight = j < p->penalised;
    const double l1 = is_weight ? p->l1 : 0;
    const double x = p->x[j];
    const double h = s->diagonal[j];
    const double g = slope_at(s, j);
    const double pull = h * x - g;
    /* A tie stays at 0, so that the least penalty that zeroes every weight does so exactly. */
    const double excess = (is_weight && p->positive ? pull : fabs(pull)) - l1 * (1 + 0x1p-36);
    double best = excess > 0 ? x - (g + copysign(l1, pull)) / h : 0;
    if (h == 0) /* the model is flat, so only the penalty has a say */
        best = l1 > 0 && fabs(g) <= l1 ? 0 : x;
    if (best == x)
        return 0;
    *changed += is_weight && !(best * x > 0);
    move_to(s, j, best);
    const double change = best - x;
    return -change * (best * x > 0 ? g + copysign(l1, x) : g) - h * change * change / 2 -
           (best * x > 0 ? 0 : l1 * (fabs(best) - fabs(x)));
}

/* Over all coordinates, or over the support alone. Either way it lists the new support. */
static double sweep(descent *s, bool all, size_t *changed)
{
    const lasso_problem *p = s->problem;
    const size_t count = all ? p->size : s->supported;
    double fall = 0;
    *changed = s->supported = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t j = all ? i : s->support[i];
        fall += minimise(s, j, changed);
        if ((p->x[j] != 0 || j >= p->penalised) && s->diagonal[j] > 0)
            s->support[s->supported++] = j;
    }
    s->fall += fall;
    return fall;
}

static bool find_diagonal(descent *s)
{
    const lasso_problem *p = s->problem;
    bool is_convex = true;
    for (size_t j = 0; j < p->size; j++) {
        double sum = p->matrix ? p->matrix[j * p->pitch + j] : j < p->penalised ? p->l2 : 0;
        if (!p->matrix) {
            const column c = column_of(s, j);
            const double *curvature = p->curvature + c.first;
            FOR_ENTRIES(e, i, c,
                        sum += c.x[e] * c.x[e] * curvature[i] *
                               (p->probability ? 1 - p->probability[c.first + i] : 1));
        }
        s->diagonal[j] = sum;
        is_convex &= sum >= 0;
    }
    return is_convex;
}

/* In multiply-adds. */
static double pass_cost(const lasso_problem *p)
{
    const lines *c = &p->columns;
    const size_t entries = c->starts ? (size_t)c->starts[c->count] : c->count * c->length;
    return p->matrix ? (double)p->size * (double)p->size
                     : 2 * (double)(entries + c->length) * (double)p->outputs;
}

static double goal(const descent *s)
{
    return fmax(s->problem->enough, s->problem->share * s->fall);
}

static solver_status descend(descent *s)
{
    const lasso_problem *p = s->problem;
    if (!find_diagonal(s))
        return INDEFINITE;
    size_t changed = 0;
    for (size_t round = 0; round < p->most_passes; round++) {
        double fall = sweep(s, true, &changed);
        if (!isfinite(fall))
            return INDEFINITE;
        if (round > 0 && fall <= goal(s))
            return SOLVED;
        if (s->work > (double)p->most_passes * pass_cost(p))
            break;
        /* Until all but a few signs have settled. */
        for (size_t i = 0; i < MOST_SWEEPS && fall > goal(s); i++)
            if (i < LEAST_SWEEPS || changed > s->supported / 64)
                fall = sweep(s, false, &changed);

        const double n = (double)s->supported;
        const bool factors = p->matrix && (n <= SMALL_SUPPORT || n * n * n / 6 < s->work);
        const solver_status status =
            factors ? solve_by_factor(s) : solve_by_gradients(s, goal(s), 10 * (round + 2));
        if (status > UNFINISHED)
            return status;
    }
    return UNFINISHED;
}

static step carve_step(const lasso_problem *p, double *memory)
{
    return (step){memory, memory + p->size, memory + step_size(p) - p->columns.length};
}

solver_status VARIANT(solve_lasso)(lasso_problem *p)
{
    const size_t rows = p->columns.length;
    double *memory = calloc(2 * step_size(p) + 5 * p->size + rows + 1, sizeof(double));
    descent s = {p, .support = malloc((p->size + 1) * sizeof(size_t))};
    solver_status status = NO_MEMORY;
    if (memory && s.support) {
        s.moved = carve_step(p, memory);
        s.trial = carve_step(p, memory + step_size(p));
        s.diagonal = memory + 2 * step_size(p);
        s.room = s.diagonal + p->size;
        s.ones = s.room + 4 * p->size;
        for (size_t i = 0; i < rows; i++)
            s.ones[i] = 1;
        status = descend(&s);
        p->passes = (size_t)(s.work / (pass_cost(p) + 1));
    }
    free(s.support);
    free(memory);
    return status;
}
