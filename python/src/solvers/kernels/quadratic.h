/* A lasso's quadratic model, seen a coordinate at a time, whichever way its Hessian H is given. */
#ifndef LIBLOSS_QUADRATIC_H
#define LIBLOSS_QUADRATIC_H

#include "simd/vec.h"
#include "solvers/solvers.h"

/* A step d, in the form that gives any item of H d quickly: for a matrix, H d itself. For columns,
 * it is c (X d) by output and row, and for a softmax also p'(X d) by row. */
typedef struct step {
    double *d, *image, *mean;
} step;

typedef struct descent {
    lasso_problem *problem;
    step moved, trial; /* from the first x to the present one; and scratch */
    double *diagonal, *ones;
    size_t *support, supported; /* the biases, and the weights that are not 0 */
    double *room;               /* four vectors over the support */
    double work, fall;          /* so far, in multiply-adds and in the objective */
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

/* Runs its body for each entry `e` of a column, which lies in the row `i`. */
#define FOR_ENTRIES(e, i, c, body)                                                 \
    do {                                                                           \
        for (size_t e = 0; (c).row && (e) < (c).length; (e)++) {                   \
            const size_t i = (size_t)(c).row[e];                                   \
            body;                                                                  \
        }                                                                          \
        for (size_t e = 0, dense = (c).row ? 0 : (c).length; (e) < dense; (e)++) { \
            const size_t i = e;                                                    \
            body;                                                                  \
        }                                                                          \
    } while (0)

/* The sum of x y over a column's entries. */
INLINE double gather(column c, const double *y)
{
    if (!c.row)
        return dot(c.x, y, c.length);
    double sum[4] = {0};
    size_t e = 0;
    for (; e + 4 <= c.length; e += 4)
#pragma GCC unroll 4
        for (size_t j = 0; j < 4; j++)
            sum[j] += c.x[e + j] * y[c.row[e + j]];
    for (; e < c.length; e++)
        sum[0] += c.x[e] * y[c.row[e]];
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/* (H d)[j] */
INLINE double product_at(descent *s, const step *by, size_t j)
{
    const lasso_problem *p = s->problem;
    if (p->matrix)
        return by->image[j];
    const column c = column_of(s, j);
    double sum = gather(c, by->image + c.first);
    if (p->probability)
        FOR_ENTRIES(e, i, c, sum -= c.x[e] * p->curvature[c.first + i] * by->mean[i]);
    s->work += (double)c.length;
    return j < p->penalised ? sum + p->l2 * by->d[j] : sum;
}

/* d[j] += change */
INLINE void extend(descent *s, const step *by, size_t j, double change)
{
    const lasso_problem *p = s->problem;
    by->d[j] += change;
    if (p->matrix) {
        add_multiple(by->image, change, p->matrix + j * p->pitch, p->size);
        s->work += (double)p->size;
        return;
    }
    const column c = column_of(s, j);
    double *restrict image = by->image + c.first;
    double *restrict mean = by->mean;
    const double *restrict curvature = p->curvature + c.first;
    FOR_ENTRIES(e, i, c, image[i] += change * c.x[e] * curvature[i]);
    if (p->probability)
        FOR_ENTRIES(e, i, c, mean[i] += change * c.x[e] * p->probability[c.first + i]);
    s->work += (double)c.length;
}

INLINE size_t step_size(const lasso_problem *p)
{
    return p->size + (p->matrix ? p->size : (p->outputs + 1) * p->columns.length);
}

/* Of the smooth part, at the present x. */
INLINE double slope_at(descent *s, size_t j)
{
    return s->problem->gradient[j] + product_at(s, &s->moved, j);
}

INLINE void move_to(descent *s, size_t j, double x)
{
    const double change = x - s->problem->x[j];
    s->problem->x[j] = x;
    if (change != 0)
        extend(s, &s->moved, j, change);
}

#endif
