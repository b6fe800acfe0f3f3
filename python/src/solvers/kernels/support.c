/* Newton steps on a lasso's support, where the penalty is linear while no sign changes. */
#include <stdlib.h>

#include "solvers/kernels/quadratic.h"

/* Added to a Hessian of unit diagonal, so that collinear columns factor. The step along them is
 * then long, and ends where a weight reaches 0. */
#define LEAST_JITTER 1e-13
#define MOST_JITTER 1e-8  /* beyond which the Hessian is indefinite, and not merely rounded */
#define JITTER_GROWTH 100 /* between tries, each of which costs a factorisation */

#define STEP_CUT 4 /* divides a step that does not fall, so that few products find one */
#define SAFETY 4   /* divides `enough`, since the residual only estimates what is left to gain */

/* Minus the gradient, penalty included, by the i-th coordinate of the support. */
static double force_at(descent *s, size_t i)
{
    const lasso_problem *p = s->problem;
    const size_t j = s->support[i];
    return -slope_at(s, j) - (j < p->penalised ? copysign(p->l1, p->x[j]) : 0);
}

/* The length of the step d at which the i-th coordinate reaches 0; infinite if it never does. */
static double crossing_of(const descent *s, const double *d, size_t i)
{
    const size_t j = s->support[i];
    const double x = s->problem->x[j];
    return j < s->problem->penalised && x * d[i] < 0 ? -x / d[i] : INFINITY;
}

static size_t first_crossing(const descent *s, const double *d)
{
    size_t first = 0;
    double least = INFINITY;
    for (size_t i = 0; i < s->supported; i++)
        if (crossing_of(s, d, i) < least)
            least = crossing_of(s, d, first = i);
    return first;
}

/* ---- By a Cholesky factor, which follows the support as it shrinks ---- */

typedef struct factor {
    double **row;          /* of a lower triangle, whose diagonal holds reciprocals */
    double *scale, *force; /* these and the next are over the support */
    double *origin;        /* the x that the image still stands for */
} factor;

static bool decompose(descent *s, const factor *f, double jitter)
{
    const lasso_problem *p = s->problem;
    for (size_t i = 0; i < s->supported; i++) {
        const double *h = p->matrix + s->support[i] * p->pitch;
        double *row = f->row[i];
        for (size_t k = 0; k < i; k++)
            row[k] = (h[s->support[k]] * f->scale[i] * f->scale[k] - dot(row, f->row[k], k)) *
                     f->row[k][k];
        const double pivot = 1 + jitter - dot(row, row, i);
        if (!(pivot > 0))
            return false;
        row[i] = 1 / sqrt(pivot);
    }
    return true;
}

static void divide(const factor *f, size_t n, double *d)
{
    for (size_t i = 0; i < n; i++)
        d[i] = (f->force[i] * f->scale[i] - dot(f->row[i], d, i)) * f->row[i][i];
    for (size_t i = n; i--;) {
        d[i] *= f->row[i][i];
        add_multiple(d, -d[i], f->row[i], i);
    }
    for (size_t i = 0; i < n; i++)
        d[i] *= f->scale[i];
}

/* Without its k-th row, the factor has one item too many in each later row. Givens' rotations of
 * neighbouring columns take those out. */
static void drop(descent *s, const factor *f, size_t k)
{
    const size_t n = --s->supported;
    for (size_t i = k; i < n; i++) {
        s->support[i] = s->support[i + 1];
        f->scale[i] = f->scale[i + 1];
        f->force[i] = f->force[i + 1];
        f->origin[i] = f->origin[i + 1];
        f->row[i] = f->row[i + 1];
        f->row[i][i + 1] = 1 / f->row[i][i + 1];
    }
    for (size_t j = k; j < n; j++) {
        double *own = f->row[j] + j;
        const double inverse = 1 / sqrt(own[0] * own[0] + own[1] * own[1]);
        const double cosine = own[0] * inverse;
        const double sine = own[1] * inverse;
        own[0] = inverse;
        for (size_t i = j + 1; i < n; i++) {
            double *pair = f->row[i] + j;
            const double left = pair[0];
            pair[0] = cosine * left + sine * pair[1];
            pair[1] = cosine * pair[1] - sine * left;
        }
    }
}

static void settle(descent *s, const factor *f, size_t i)
{
    extend(s, &s->moved, s->support[i], s->problem->x[s->support[i]] - f->origin[i]);
}

static void follow_factor(descent *s, const factor *f)
{
    double *x = s->problem->x;
    double *d = s->room;
    for (size_t i = 0; i < s->supported; i++) {
        f->force[i] = force_at(s, i);
        f->origin[i] = x[s->support[i]];
    }
    for (double length = 0; s->supported && length < 1;) {
        divide(f, s->supported, d);
        length = fmin(crossing_of(s, d, first_crossing(s, d)), 1);
        s->fall += length * (1 - length / 2) * dot(f->force, d, s->supported);
        for (size_t i = s->supported; i--;) {
            const bool crosses = crossing_of(s, d, i) <= length;
            x[s->support[i]] = crosses ? 0 : x[s->support[i]] + length * d[i];
            f->force[i] *= 1 - length;
            if (crosses) {
                settle(s, f, i);
                drop(s, f, i);
            }
        }
    }
    for (size_t i = 0; i < s->supported; i++)
        settle(s, f, i);
}

solver_status solve_by_factor(descent *s)
{
    const size_t n = s->supported;
    double *triangle = malloc((n * (n + 1) / 2 + 1) * sizeof(double));
    const factor f = {malloc((n + 1) * sizeof(double *)), s->room + n, s->room + 2 * n,
                      s->room + 3 * n};
    solver_status status = triangle && f.row ? INDEFINITE : NO_MEMORY;
    for (size_t i = 0; status == INDEFINITE && i < n; i++) {
        f.row[i] = triangle + i * (i + 1) / 2;
        f.scale[i] = 1 / sqrt(s->diagonal[s->support[i]]);
    }
    for (double jitter = LEAST_JITTER; status == INDEFINITE && jitter < MOST_JITTER;
         jitter *= JITTER_GROWTH)
        status = decompose(s, &f, jitter) ? SOLVED : INDEFINITE;
    if (status == SOLVED)
        follow_factor(s, &f);
    free((void *)f.row);
    free(triangle);
    return status;
}

/* ---- By conjugate gradients ---- */

/* Writes H d, and returns d' H d. */
static double multiply(descent *s, const double *d, double *product)
{
    memset(s->trial.image, 0, image_size(s->problem) * sizeof(double));
    for (size_t i = 0; i < s->supported; i++)
        extend(s, &s->trial, s->support[i], d[i]);
    for (size_t i = 0; i < s->supported; i++)
        product[i] = product_at(s, &s->trial, s->support[i], d[i]);
    return dot(d, product, s->supported);
}

/* Takes the longest of some parts of the step d that is a gain, once its crossings stop at 0. */
static void search(descent *s, const double *d, double *force, double *trial, double *product)
{
    const double *x = s->problem->x;
    const size_t n = s->supported;
    const double safe = fmin(crossing_of(s, d, first_crossing(s, d)), 1);
    for (size_t i = 0; i < n; i++)
        force[i] = force_at(s, i);
    for (double length = 1;; length = fmax(length / STEP_CUT, safe)) {
        for (size_t i = 0; i < n; i++)
            trial[i] = crossing_of(s, d, i) <= length ? -x[s->support[i]] : length * d[i];
        const double fall = dot(force, trial, n) - multiply(s, trial, product) / 2;
        if (fall > 0) {
            s->fall += fall;
            for (size_t i = 0; i < n; i++)
                s->problem->x[s->support[i]] += trial[i];
            add_multiple(s->moved.image, 1, s->trial.image, image_size(s->problem));
        }
        if (fall > 0 || length <= safe)
            return;
    }
}

solver_status solve_by_gradients(descent *s, double enough, size_t most_products)
{
    const size_t n = s->supported;
    double *residual = s->room;
    double *d = residual + n;
    double *direction = d + n;
    double *product = direction + n;
    for (size_t i = 0; i < n; i++) {
        residual[i] = force_at(s, i);
        d[i] = direction[i] = 0;
    }
    double last = 1;
    for (size_t count = 0; count < most_products; count++) {
        double size = 0;
        for (size_t i = 0; i < n; i++) {
            product[i] = residual[i] / s->diagonal[s->support[i]];
            size += product[i] * residual[i];
        }
        if (size <= enough / SAFETY)
            break;
        for (size_t i = 0; i < n; i++)
            direction[i] = product[i] + size / last * direction[i];
        last = size;
        const double bend = multiply(s, direction, product);
        if (!(bend > 0))
            break;
        add_multiple(d, size / bend, direction, n);
        add_multiple(residual, -size / bend, product, n);
    }
    if (n > 0 && dot(d, d, n) > 0)
        search(s, d, residual, direction, product);
    return UNFINISHED;
}
