/* Gaussian NLL, cosine embedding and triplet margin by their definitions, in MPFR. */
#include "harness/trial.h"

typedef struct arrays {
    const grid *x[3], *gradient[3];
    size_t rows, length;
} arrays;

static arrays add_arrays(trial *t, size_t predictions, bool row_terms)
{
    const size_t *n = t->extent;
    arrays a = {.rows = n[0] * n[2], .length = n[1]};
    for (size_t k = 0; k < predictions; k++) {
        a.x[k] = add_input(t, t->type, n[0], n[1], n[2]);
        a.gradient[k] = add_output(t, n[0], n[1], n[2]);
    }
    add_terms(t, n[0], row_terms ? 1 : n[1], n[2]);
    return a;
}

/* The fields that the three jobs share. */
#define JOB_OF(type, t)                                                                            \
    {                                                                                              \
        sizeof(type), .outer = (t)->extent[0], .classes = (t)->extent[1], .inner = (t)->extent[2], \
                      .value = &(t)->totals[0], .sum = &(t)->totals[1],                            \
                      .total_weight = &(t)->totals[2], .terms = output_of((t)->terms)              \
    }

static real value_at(const arrays *a, int which, size_t row, size_t k)
{
    return number(grid_get(a->x[which], row * a->length + k));
}

/* Judges a derivative of the term `term`, given unweighted. */
static void judge_slope(trial *t, const arrays *a, int which, size_t term, size_t item, real exact,
                        long double allowance)
{
    const real scale = mul(weight_of(t, term), t->scale);
    judge_item(t, a->gradient[which], item, times(scale, exact),
               is_zero(scale) ? 0 : allowance * magnitude(scale));
}

/* The exponential of the trial's exponent, with room in the type for a few such numbers. */
static double swept_size(const trial *t)
{
    const type_traits *limits = traits(t->type);
    return fmin(fmax(exp(t->exponent), limits->smallest * 8), limits->largest / 32);
}

/* ---- Gaussian NLL ---- */

static loss_status call_gaussian(const void *job, const loss_options *options)
{
    return loss_gaussian_nll(job, options);
}

void gaussian_trial(trial *t)
{
    arrays a = add_arrays(t, 3, false);
    loss_gaussian_job job = JOB_OF(loss_gaussian_job, t);
    job.full = one_in(t, 2);
    job.variance_floor = one_in(t, 2) ? 0x1p-4 : 0;
    const double orders = t->type != LOSS_FLOAT16 && t->exponent == 0 && one_in(t, 3) ? 20 : 2;
    for (size_t i = 0; i < a.x[0]->count; i++) {
        const bool idle = is_zero(weight_of(t, i));
        const double sizes[] = {one_in(t, 2) ? swept_size(t) : 1, one_in(t, 2) ? swept_size(t) : 1};
        grid_set(a.x[0], i, idle ? NAN : uniform(t, -3, 3) * sizes[0]);
        grid_set(a.x[1], i,
                 grid_get(a.x[0], i) +
                     uniform(t, -1, 1) * exp(uniform(t, -orders, orders) / 2) * sizes[0]);
        grid_set(a.x[2], i,
                 idle ? -1
                 : job.variance_floor != 0 && one_in(t, 9)
                     ? 0
                     : exp(uniform(t, -orders, orders)) * sizes[1]);
    }
    job.mean = input_of(a.x[0]);
    job.target = input_of(a.x[1]);
    job.variance = input_of(a.x[2]);
    job.mean_gradient = output_of(a.gradient[0]);
    job.target_gradient = output_of(a.gradient[1]);
    job.variance_gradient = output_of(a.gradient[2]);
    if (!call_twice(t, call_gaussian, &job))
        return;

    const real half = number(0.5);
    const real two_pi = mul(number(2), apply(mpfr_acos, number(-1)));
    const real constant = job.full ? apply(mpfr_log, two_pi) : number(0);
    for (size_t i = 0; i < a.x[0]->count; i++) {
        const real r = exact(sub(number(grid_get(a.x[0], i)), number(grid_get(a.x[1], i))));
        const real v = number(fmax(grid_get(a.x[2], i), job.variance_floor));
        const real q = quotient(r, v);
        const real term = mul(half, add(add(apply(mpfr_log, v), mul(r, q)), constant));
        const real by_variance = mul(half, sub(quotient(number(1), v), mul(q, q)));
        judge_term(t, i, term, 8 * term.size);
        judge_slope(t, &a, 0, i, i, q, 8 * q.size);
        judge_slope(t, &a, 1, i, i, neg(q), 8 * q.size);
        judge_slope(t, &a, 2, i, i, by_variance, 8 * by_variance.size);
    }
    judge_totals(t);
}

/* ---- Embeddings ---- */

/* At times so large or small that the squares leave the type. */
static double choose_size(trial *t)
{
    if (t->exponent != 0)
        return one_in(t, 4) ? 1 : swept_size(t);
    const double most = t->type == LOSS_FLOAT64 ? 700 : t->type == LOSS_FLOAT16 ? 4 : 80;
    return exp2(one_in(t, 4) ? uniform(t, -most, most) : 0);
}

/* Makes a row `factor` times the first prediction's, plus noise that may be far smaller or 0. */
static void fill_near(trial *t, const arrays *a, int which, size_t row, double factor, double size)
{
    const double noise = one_in(t, 12) ? 0 : exp(one_in(t, 2) ? uniform(t, -18, 0) : 1);
    for (size_t k = 0; k < a->length; k++) {
        const double near = factor == 0 ? 0 : factor * to_double(value_at(a, 0, row, k));
        grid_set(a->x[which], row * a->length + k,
                 is_zero(weight_of(t, row))
                     ? NAN
                     : near + size * uniform(t, -1, 1) * (factor == 0 && noise > 0 ? 1 : noise));
    }
}

static real dot(const arrays *a, int first, int second, size_t row)
{
    real sum = number(0);
    for (size_t k = 0; k < a->length; k++)
        sum = add(sum, mul(value_at(a, first, row, k), value_at(a, second, row, k)));
    return sum;
}

static void judge_cosine(trial *t, const arrays *a, size_t row, double sign, double margin)
{
    const real squares[] = {dot(a, 0, 0, row), dot(a, 1, 1, row)};
    const real norms = apply(mpfr_sqrt, mul(squares[0], squares[1]));
    const real c = is_zero(norms) ? number(0) : quotient(dot(a, 0, 1, row), norms);
    const real violation = sign > 0 ? sub(number(1), c) : sub(c, number(margin));
    const bool active = sign > 0 || !is_less(violation, number(0));
    const long double allowance = sign > 0 ? 8 * magnitude(violation) + 8 * t->epsilon : 8;
    judge_term(t, row, active ? violation : number(0), allowance);
    if (sign < 0 && magnitude(violation) <= allowance * t->epsilon)
        return; /* either side of the kink will do */

    const long double sine = sqrtl(magnitude(sub(number(1), mul(c, c))));
    for (int which = 0; which < 2; which++)
        for (size_t k = 0; k < a->length; k++) {
            const real slope = sub(quotient(value_at(a, 1 - which, row, k), norms),
                                   quotient(mul(c, value_at(a, which, row, k)), squares[which]));
            const bool counts = active && !is_zero(norms);
            judge_slope(
                t, a, which, row, row * a->length + k,
                counts ? mul(number(-sign), slope) : number(0),
                counts ? 8 * (sine + t->epsilon) / magnitude(apply(mpfr_sqrt, squares[which])) : 0);
        }
}

static loss_status call_cosine(const void *job, const loss_options *options)
{
    return loss_cosine_embedding(job, options);
}

void cosine_trial(trial *t)
{
    arrays a = add_arrays(t, 2, true);
    loss_cosine_job job = JOB_OF(loss_cosine_job, t);
    job.margin = one_in(t, 2) ? uniform(t, -1, 1) : 0;
    const grid *signs =
        one_in(t, 4) ? NULL
                     : add_input(t, one_in(t, 2) ? t->type : LOSS_INT64, job.outer, 1, job.inner);
    for (size_t row = 0; row < a.rows; row++) {
        const double sizes[] = {choose_size(t), choose_size(t)};
        const double ratio = fabs(log2(sizes[1]) - log2(sizes[0])) < 900 ? sizes[1] / sizes[0] : 0;
        fill_near(t, &a, 0, row, 0, sizes[0]);
        fill_near(t, &a, 1, row, one_in(t, 4) ? 0 : ratio * (one_in(t, 4) ? -1 : 1), sizes[1]);
        if (signs)
            grid_set(signs, row, is_zero(weight_of(t, row)) ? 0 : one_in(t, 2) ? 1 : -1);
    }
    job.first = input_of(a.x[0]);
    job.second = input_of(a.x[1]);
    job.target = input_of(signs);
    job.first_gradient = output_of(a.gradient[0]);
    job.second_gradient = output_of(a.gradient[1]);
    if (!call_twice(t, call_cosine, &job))
        return;
    for (size_t row = 0; row < a.rows; row++)
        judge_cosine(t, &a, row, signs ? grid_get(signs, row) : 1, job.margin);
    judge_totals(t);
}

static real power(real x, real exponent)
{
    return is_zero(x) ? x : apply(mpfr_exp, mul(apply(mpfr_log, x), exponent));
}

/* Returns d(from, to), and writes its gradient by `from`, the largest item of which is `steepest`.
 */
static real measure(const arrays *a, const loss_triplet_job *job, size_t row, int from, int to,
                    real *slope, long double *steepest)
{
    const real p = number(job->p == 0 ? 2 : job->p);
    real d = number(0);
    for (size_t k = 0; k < a->length; k++) {
        slope[k] = add(sub(value_at(a, from, row, k), value_at(a, to, row, k)), number(job->eps));
        const real size = apply(mpfr_abs, slope[k]);
        d = job->p == 0     ? add(d, mul(size, size))
            : isinf(job->p) ? (is_less(d, size) ? size : d)
                            : add(d, power(size, p));
    }
    d = isinf(job->p) ? d : power(d, quotient(number(1), p));
    double ties = 0;
    for (size_t k = 0; k < a->length; k++)
        ties += !is_less(apply(mpfr_abs, slope[k]), d);
    *steepest = 0;
    for (size_t k = 0; k < a->length; k++) {
        const real u = is_zero(slope[k]) ? slope[k] : quotient(apply(mpfr_abs, slope[k]), d);
        const real size =
            job->p == 0 ? u
            : isinf(job->p)
                ? quotient(number(!is_zero(d) && !is_less(apply(mpfr_abs, slope[k]), d)),
                           number(ties))
                : power(u, sub(p, number(1)));
        slope[k] = is_less(slope[k], number(0)) ? neg(size) : size;
        *steepest = fmaxl(*steepest, magnitude(size));
    }
    return d;
}

static void judge_triplet(trial *t, const arrays *a, const loss_triplet_job *job, size_t row)
{
    static const int ends[][2] = {{0, 1}, {0, 2}, {1, 2}};
    real *slopes = allocate(3 * a->length, sizeof(real));
    real d[3];
    long double steepest[3];
    for (size_t j = 0; j < 3; j++)
        d[j] = measure(a, job, row, ends[j][0], ends[j][1], slopes + j * a->length, &steepest[j]);
    const double swapped = !job->swap || is_less(d[1], d[2]) ? 0 : is_less(d[2], d[1]) ? 1 : 0.5;
    const real violation = add(sub(d[0], d[swapped == 1 ? 2 : 1]), number(job->margin));
    const bool active = !is_less(violation, number(0));
    const double units = 8 * (job->p == 0 || isinf(job->p) ? 1 : fmax(job->p, 1 / job->p / job->p));
    const long double allowance = units * (magnitude(d[0]) + magnitude(d[1]) + job->margin);
    judge_term(t, row, active ? violation : number(0), allowance);

    const bool at_kink = magnitude(violation) <= allowance * t->epsilon ||
                         (job->swap && magnitude(sub(d[1], d[2])) <= allowance * t->epsilon);
    const double share[] = {active, active * (swapped - 1), active * -swapped};
    for (int which = 0; which < 3 && !at_kink; which++)
        for (size_t k = 0; k < a->length; k++) {
            real g = number(0);
            long double size = 0;
            for (size_t j = 0; j < 3; j++) {
                const double factor = share[j] * ((ends[j][0] == which) - (ends[j][1] == which));
                g = add(g, mul(number(factor), slopes[j * a->length + k]));
                size += fabs(factor) * steepest[j];
            }
            judge_slope(t, a, which, row, row * a->length + k, g, units * size);
        }
}

static loss_status call_triplet(const void *job, const loss_options *options)
{
    return loss_triplet_margin(job, options);
}

void triplet_trial(trial *t)
{
    static const double norms[] = {0, 0, 0, 0, 1, INFINITY, 0.5, 1.5, 3, 40};
    arrays a = add_arrays(t, 3, true);
    loss_triplet_job job = JOB_OF(loss_triplet_job, t);
    job.swap = one_in(t, 2);
    job.p = PICK(t, norms);
    job.margin = one_in(t, 4) ? 0 : uniform(t, 0, 3);
    job.eps = job.p == 0 && one_in(t, 2) ? 0x1p-20 : 0;
    for (size_t row = 0; row < a.rows; row++) {
        const double size = job.eps == 0 ? choose_size(t) : 1;
        for (int which = 0; which < 3; which++)
            fill_near(t, &a, which, row, which > 0, size);
    }
    job.anchor = input_of(a.x[0]);
    job.positive = input_of(a.x[1]);
    job.negative = input_of(a.x[2]);
    job.anchor_gradient = output_of(a.gradient[0]);
    job.positive_gradient = output_of(a.gradient[1]);
    job.negative_gradient = output_of(a.gradient[2]);
    if (!call_twice(t, call_triplet, &job))
        return;
    for (size_t row = 0; row < a.rows; row++)
        judge_triplet(t, &a, &job, row);
    judge_totals(t);
}
