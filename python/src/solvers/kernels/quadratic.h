/* A lasso's quadratic model, seen a coordinate at a time, whichever way its Hessian H is given. */
#ifndef LIBLOSS_QUADRATIC_H
#define LIBLOSS_QUADRATIC_H

#include "simd/vec.h"
#include "solvers/solvers.h"

/* A step d, in the form that gives any item of H d quickly: for a matrix, H d itself. For columns,
 * it is c (X d) by output and row, and for a softmax also p'(X d) by row. */
typedef struct step {
    double *image, *mean;
} step;

typedef struct descent {
    lasso_problem *problem;
    step moved, trial; /* from the start to the present x; and scratch */
    double *diagonal, *ones;
    size_t *working_set, working; /* the coordinates that may move */
    size_t *support, supported;   /* of those, the biases and the weights that are not 0 */
    double *room;                 /* four vectors over the support */
    double pass, work; /* in multiply-adds: a pass over the working set, and all so far */
    double fall;
} descent;

#define solve_by_factor VARIANT(solve_by_factor)
#define solve_by_gradients VARIANT(solve_by_gradients)

/* Once the signs are fixed, the minimum on the support solves a linear system. Each of these moves
 * towards it, and leaves at 0 the weights that would change sign. */
solver_status solve_by_factor(descent *s);
solver_status solve_by_gradients(descent *s, double enough, size_t most_products);

INLINE double dot(const double *a, const double *b, size_t n)
{
    vec sum[4] = {0};
    size_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
#pragma GCC unroll 4
        for (size_t j = 0; j < 4; j++)
            sum[j] = mul_add(load(a + i + j * LANES), load(b + i + j * LANES), sum[j]);
    for (; i + LANES <= n; i += LANES)
        sum[0] = mul_add(load(a + i), load(b + i), sum[0]);
    sum[1] = mul_add(load_partial(a + i, n - i), load_partial(b + i, n - i), sum[1]);
    return reduce_sum((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

/* y += a x */
INLINE void add_multiple(double *restrict y, double a, const double *restrict x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        y[i] += a * x[i];
}

/* A coordinate's column, and its output's part of the rows' arrays. */
typedef struct column {
    const double *x;
    const int32_t *row; /* NULL if it is dense */
    size_t length, first;
} column;

INLINE column column_of(const descent *s, size_t j)
{
    const lines *c = &s->problem->columns;
    const size_t outputs = s->problem->outputs;
    const size_t feature = outputs == 1 ? j : j / outputs;
    const size_t first = (j - feature * outputs) * c->length;
    if (feature == c->count || !c->starts)
        return (column){feature == c->count ? s->ones : c->values + feature * c->length, NULL,
                        c->length, first};
    const int64_t start = c->starts[feature];
    return (column){c->values + start, c->indices + start, (size_t)(c->starts[feature + 1] - start),
                    first};
}

/* A sum over a column's entries: of x y, times z if that is given, or of x x y if `squares`. */
INLINE double sum_entries(column c, const double *y, const double *z, bool squares)
{
    vec lanes[2] = {0};
    double sum[4] = {0};
    size_t e = 0;
    for (; !c.row && e + 2 * LANES <= c.length; e += 2 * LANES)
#pragma GCC unroll 2
        for (size_t j = 0; j < 2 * LANES; j += LANES) {
            const vec x = load(c.x + e + j);
            const vec factor = squares ? x * x : z ? x * load(z + e + j) : x;
            lanes[j / LANES] = mul_add(factor, load(y + e + j), lanes[j / LANES]);
        }
    for (; c.row && e + 4 <= c.length; e += 4)
#pragma GCC unroll 4
        for (size_t j = 0; j < 4; j++) {
            const size_t i = (size_t)c.row[e + j];
            sum[j] += c.x[e + j] * (squares ? c.x[e + j] : z ? z[i] : 1) * y[i];
        }
    for (; e < c.length; e++) {
        const size_t i = c.row ? (size_t)c.row[e] : e;
        sum[0] += c.x[e] * (squares ? c.x[e] : z ? z[i] : 1) * y[i];
    }
    return (sum[0] + sum[1]) + (sum[2] + sum[3]) + (c.row ? 0 : reduce_sum(lanes[0] + lanes[1]));
}

INLINE double gather(column c, const double *y) { return sum_entries(c, y, NULL, false); }
INLINE double gather_squares(column c, const double *y) { return sum_entries(c, y, NULL, true); }

/* y += a x z over a column's entries. */
INLINE void scatter(column c, double *restrict y, double a, const double *restrict z)
{
    if (c.row)
        for (size_t e = 0; e < c.length; e++)
            y[c.row[e]] += a * c.x[e] * z[c.row[e]];
    else
        for (size_t i = 0; i < c.length; i++)
            y[i] += a * c.x[i] * z[i];
}

/* (H d)[j], given d[j]. */
INLINE double product_at(descent *s, const step *by, size_t j, double d)
{
    const lasso_problem *p = s->problem;
    if (p->matrix)
        return by->image[j];
    const column c = column_of(s, j);
    double sum = gather(c, by->image + c.first);
    if (p->probability)
        sum -= sum_entries(c, by->mean, p->curvature + c.first, false);
    s->work += (double)c.length;
    return j < p->penalised ? sum + p->l2 * d : sum;
}

/* d[j] += change */
INLINE void extend(descent *s, const step *by, size_t j, double change)
{
    const lasso_problem *p = s->problem;
    if (p->matrix) {
        add_multiple(by->image, change, p->matrix + j * p->pitch, p->size);
        s->work += (double)p->size;
        return;
    }
    const column c = column_of(s, j);
    scatter(c, by->image + c.first, change, p->curvature + c.first);
    if (p->probability)
        scatter(c, by->mean, change, p->probability + c.first);
    s->work += (double)c.length;
}

INLINE size_t image_size(const lasso_problem *p)
{
    return p->matrix ? p->size : (p->outputs + (p->probability != NULL)) * p->columns.length;
}

/* Of the smooth part, at the present x. */
INLINE double slope_at(descent *s, size_t j)
{
    const lasso_problem *p = s->problem;
    return p->gradient[j] + product_at(s, &s->moved, j, p->x[j] - p->start[j]);
}

INLINE void move_to(descent *s, size_t j, double x)
{
    const double change = x - s->problem->x[j];
    s->problem->x[j] = x;
    if (change != 0)
        extend(s, &s->moved, j, change);
}

#endif
