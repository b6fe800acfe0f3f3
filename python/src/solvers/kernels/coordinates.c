/* Coordinate descent on a lasso. Its sweeps soon find which weights are 0, but are slow to finish
 * where columns are correlated. So they take turns with Newton steps among the other weights. */
#include <stdlib.h>

#include "solvers/kernels/quadratic.h"

lasso_solver VARIANT(solve_lasso);

enum {
    LEAST_SWEEPS = 2,   /* of the support, before a Newton step */
    MOST_SWEEPS = 30,   /* after which its signs are taken as they are */
    TINY_SUPPORT = 64,  /* whose factor costs no more than a few sweeps */
    SMALL_SUPPORT = 200 /* whose factor costs no more than the sweeps and gradients it spares */
};

#define QUICK 0.1            /* a sweep's fall over the last one's */
#define NEAR_THE_PENALTY 0.9 /* a slope this near to it may soon want a weight */
#define TIE 0x1p-36       /* so that the least penalty that zeroes every weight does so exactly */
#define SETTLED 64        /* weights for each sign that changes: a Newton step then holds */
#define GRADIENT_STEPS 10 /* more in each round, as the support settles */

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
    const double violation = (is_weight && p->positive ? pull : fabs(pull)) - l1 * (1 + TIE);
    double best = violation > 0 ? x - (g + copysign(l1, pull)) / h : 0;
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

/* Over the working set, or over the support alone. Either way it lists the new support. */
static double sweep(descent *s, bool all, size_t *changed)
{
    const lasso_problem *p = s->problem;
    const size_t count = all ? s->working : s->supported;
    double fall = 0;
    *changed = s->supported = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t j = all ? s->working_set[i] : s->support[i];
        fall += minimise(s, j, changed);
        if ((p->x[j] != 0 || j >= p->penalised) && s->diagonal[j] > 0)
            s->support[s->supported++] = j;
    }
    s->fall += fall;
    return fall;
}

static double diagonal_at(descent *s, size_t j)
{
    const lasso_problem *p = s->problem;
    if (p->matrix)
        return p->matrix[j * p->pitch + j];
    const column c = column_of(s, j);
    const double *own = p->diagonal + c.first;
    s->pass += 2 * (double)c.length;
    return (j < p->penalised ? p->l2 : 0) + gather_squares(c, own);
}

/* A matrix has all coordinates at hand. Of columns, those are left out whose weight is 0 and whose
 * gradient is well short of the penalty. The caller's next gradient shows if one was wanted. */
static bool choose_working_set(descent *s)
{
    const lasso_problem *p = s->problem;
    const double near = p->matrix ? -INFINITY : NEAR_THE_PENALTY * p->l1;
    bool is_convex = true;
    for (size_t j = 0; j < p->size; j++) {
        const double pull = p->positive ? -p->gradient[j] : fabs(p->gradient[j]);
        s->working_set[s->working] = j;
        s->working += (p->start[j] != 0) | (pull > near) | (j >= p->penalised);
    }
    s->pass = p->matrix ? (double)p->size * (double)p->size : 1;
    for (size_t i = 0; i < s->working; i++) {
        const size_t j = s->working_set[i];
        p->x[j] = p->start[j];
        is_convex &= (s->diagonal[j] = diagonal_at(s, j)) >= 0;
    }
    return is_convex;
}

/* Leaves the step in x, and finds its gain to first order. Where a weight keeps its sign, no digits
 * of a small step are lost in the penalty. */
static void report(const descent *s)
{
    lasso_problem *p = s->problem;
    p->gain = 0;
    for (size_t i = 0; i < s->working; i++) {
        const size_t j = s->working_set[i];
        const double from = p->start[j];
        const double d = p->x[j] - from;
        const double growth =
            from * p->x[j] > 0 ? copysign(1, from) * d : fabs(p->x[j]) - fabs(from);
        p->gain -= p->gradient[j] * d + (j < p->penalised ? p->l1 * growth : 0);
        p->x[j] = d;
    }
    p->passes = (size_t)(s->work / s->pass);
}

static double goal(const descent *s)
{
    return fmax(s->problem->enough, s->problem->share * s->fall);
}

static solver_status descend(descent *s)
{
    const lasso_problem *p = s->problem;
    if (!choose_working_set(s))
        return INDEFINITE;
    size_t changed = 0;
    for (size_t round = 0; round < p->most_passes; round++) {
        double fall = sweep(s, true, &changed);
        if (!isfinite(fall))
            return INDEFINITE;
        if (round > 0 && fall <= goal(s))
            return SOLVED;
        if (s->work > (double)p->most_passes * s->pass)
            break;
        /* Until all but a few signs have settled, or while a large support's sweeps are quick. */
        bool is_quick = s->supported > TINY_SUPPORT;
        for (size_t i = 0; i < MOST_SWEEPS && fall > goal(s); i++)
            if (i < LEAST_SWEEPS || is_quick || changed > s->supported / SETTLED) {
                const double last = fall;
                fall = sweep(s, false, &changed);
                is_quick &= fall < QUICK * last;
            }
        if (is_quick && fall <= goal(s) && s->fall > goal(s))
            continue;

        const double n = (double)s->supported;
        const bool factors = p->matrix && (n <= SMALL_SUPPORT || n * n * n / 6 < s->work);
        const solver_status status =
            factors ? solve_by_factor(s)
                    : solve_by_gradients(s, goal(s), GRADIENT_STEPS * (round + 2));
        if (status > UNFINISHED)
            return status;
    }
    return UNFINISHED;
}

static step carve_step(const lasso_problem *p, double *memory)
{
    return (step){memory, memory + image_size(p) - p->columns.length};
}

solver_status VARIANT(solve_lasso)(lasso_problem *p)
{
    /* Most of this is never touched, where the working set is small. */
    const size_t rows = p->columns.length;
    double *memory = malloc((2 * image_size(p) + 5 * p->size + rows + 1) * sizeof(double));
    descent s = {p, .support = malloc((2 * p->size + 1) * sizeof(size_t))};
    solver_status status = NO_MEMORY;
    if (memory && s.support) {
        s.working_set = s.support + p->size;
        s.moved = carve_step(p, memset(memory, 0, image_size(p) * sizeof(double)));
        s.trial = carve_step(p, memory + image_size(p));
        s.ones = memory + 2 * image_size(p);
        s.diagonal = s.ones + rows;
        s.room = s.diagonal + p->size;
        for (size_t i = 0; i < rows; i++)
            s.ones[i] = 1;
        status = descend(&s);
        report(&s);
    }
    free(s.support);
    free(memory);
    return status;
}
