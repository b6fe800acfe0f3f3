/* The features' moments about an origin, from which their means and variances follow. */
#ifndef LOSS_LINEAR_MOMENTS_H
#define LOSS_LINEAR_MOMENTS_H

#include "families/linear/model.h"

/* A value for each feature. */
typedef struct moments {
    double *origin;
    double *first, *second; /* the weighted means of x - origin, and of its square */
} moments;

static inline double value_in(const view *v, size_t row, size_t column)
{
    return loss_read_value(corner(*v, row, column).data, v->type);
}

/* On the scale of the plan's divisor. */
static inline double row_weight(const plan *p, size_t row)
{
    const view *weights = &p->batch.array[SAMPLE_WEIGHT];
    return plan_has(p, SAMPLE_WEIGHT) ? ldexp(value_in(weights, row, 0), weights->shift) : 1;
}

/* For a cell whose distance from the origin is not finite. */
static inline loss_status reject_cell(size_t row, size_t column, double value)
{
    const location cell = {(int64_t)row, (int64_t)column, 0};
    return REJECT("x", cell, "is %g, but %smust be finite", isnan(value) ? NAN : value,
                  isfinite(value) ? "its distance from the feature's mean " : "");
}

/* The form of a sparse X that is read. */
static inline const sparse_lines *lines_of(const model *m)
{
    return m->format == CSC ? &m->x_columns : &m->x_rows;
}

/* One pass over a sparse X whose indices are checked, and whose rows have some weight. */
loss_status loss_linear_sparse_moments(const model *m, const moments *about);

#endif
