/* The features' means and variances. With d = x - origin,
 *
 *     mean = origin + E[d],    variance = E[d^2] - E[d]^2,
 *
 * which cancels at most one bit if the origin is within a standard deviation of the mean. Until it
 * is, each pass moves the origin to the mean that it found. */
#include "families/linear/moments.h"

#include "runtime/cpu.h"

/* The first leaves the origin some roundings from the mean, and the second at the nearest double.
 * No x is nearer, so E[d]^2 <= variance in the third, and a constant feature has d = 0. */
#define MOST_PASSES 3

/* A model of X alone whose residuals are all 1: its gradient is E[x], and its diagonal E[x^2]. */
static loss_linear_job averaging_job(const loss_linear_job *given)
{
    static const double zero;
    static const double minus_one = -1;
    const int32_t type = given->weight.type ? given->weight.type : LOSS_FLOAT64;
    return (loss_linear_job){.size = sizeof *given,
                             .function = LOSS_HALF_SQUARED_ERROR,
                             .rows = given->rows,
                             .features = given->features,
                             .outputs = 1,
                             .nonzeros = given->nonzeros,
                             .x = given->x,
                             .row_start = given->row_start,
                             .column = given->column,
                             .column_start = given->column_start,
                             .row = given->row,
                             .column_x = given->column_x,
                             .center = given->center,
                             .weight = {&zero, type, .strided = 1},
                             .target = {&minus_one, LOSS_FLOAT64, .strided = 1}};
}

/* A loss lets such a weight spread, but here it would be blamed on X. */
static loss_status check_weights(const plan *p)
{
    for (size_t i = 0; !isfinite(p->reduction.divisor) && i < p->batch.rows; i++)
        if (!isfinite(row_weight(p, i)))
            return REJECT("sample_weight", at_row(i), "is %g, but must be finite",
                          row_weight(p, i));
    return LOSS_OK;
}

static loss_status check_dense_cells(const model *m, const double *origin)
{
    for (size_t i = 0; i < m->rows; i++)
        for (size_t j = 0; j < m->features; j++)
            if (!isfinite(value_in(&m->x, i, j) - origin[j]) && row_weight(&m->loss, i) != 0)
                return reject_cell(i, j, value_in(&m->x, i, j));
    return LOSS_OK;
}

static loss_status dense_moments(const model *m, const loss_options *options, const moments *about)
{
    loss_linear_job job = *m->job;
    job.center = (loss_input){.data = about->origin, .type = LOSS_FLOAT64};
    job.weight_gradient = (loss_output){.data = about->first, .type = LOSS_FLOAT64};
    job.weight_diagonal = (loss_output){.data = about->second, .type = LOSS_FLOAT64};
    loss_cpu_restore_mode(m->caller_mode);
    const loss_status status = loss_linear(&job, options);
    loss_cpu_enter_kernel_mode();
    TRY(status);
    /* A cell that is not finite makes its row's score NaN, and with it every feature's mean. */
    return isfinite(about->first[0]) ? LOSS_OK : check_dense_cells(m, about->origin);
}

static bool origins_are_near(const moments *about, size_t features)
{
    for (size_t j = 0; j < features; j++)
        if (!(2 * about->first[j] * about->first[j] <= about->second[j]) || isinf(about->second[j]))
            return false;
    return true;
}

static double center_of(const model *m, size_t j)
{
    return m->center.data ? value_in(&m->center, 0, j) : 0;
}

static loss_status find_moments(const model *m, const loss_options *options, const moments *about)
{
    for (int pass = 1;; pass++) {
        TRY(m->format == DENSE ? dense_moments(m, options, about)
                               : loss_linear_sparse_moments(m, about));
        if (pass == MOST_PASSES || origins_are_near(about, m->features))
            return LOSS_OK;
        for (size_t j = 0; j < m->features; j++)
            about->origin[j] += about->first[j];
    }
}

static void deliver(const model *m, const moments *about, double *mean, double *variance)
{
    for (size_t j = 0; j < m->features; j++) {
        const double first = about->first[j];
        const double second = about->second[j];
        if (mean)
            mean[j] = (about->origin[j] - center_of(m, j)) + first;
        if (variance)
            variance[j] = isfinite(second) ? fmax(second - first * first, 0) : second;
    }
}

typedef struct moments_state {
    model model; /* first, as the steps of check.c need it */
    loss_options options;
    double *mean, *variance;
} moments_state;

static loss_status survey(plan *p)
{
    model *m = p->state;
    TRY(m->loss.family->survey(&m->loss));
    TRY(check_weights(&m->loss));
    return m->format == DENSE ? LOSS_OK : loss_linear_check_lines(m, lines_of(m));
}

static loss_status run(const plan *p, outcome *result)
{
    (void)result;
    moments_state *s = p->state;
    model *m = &s->model;
    if (m->features == 0)
        return LOSS_OK;
    double *values = calloc(m->features, 3 * sizeof *values);
    if (!values)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate the sums of %zu features",
                    m->features);
    const moments about = {values, values + m->features, values + 2 * m->features};
    const bool has_weight = m->rows > 0 && m->loss.reduction.divisor != 0;
    for (size_t j = 0; j < m->features && !has_weight; j++)
        about.origin[j] = center_of(m, j);
    m->caller_mode = loss_cpu_enter_kernel_mode();
    const loss_status status = has_weight ? find_moments(m, &s->options, &about) : LOSS_OK;
    if (status == LOSS_OK)
        deliver(m, &about, s->mean, s->variance);
    loss_cpu_restore_mode(m->caller_mode);
    free(values);
    return status;
}

loss_status loss_linear_moments(const loss_linear_job *job, double *mean, double *variance,
                                const loss_options *options)
{
    static const loss_entry entry = {.name = "the features' moments",
                                     .options = TAKES(sample_weight)};
    static const job_description averages = {JOB_SIZE(loss_linear_job), loss_linear_fields,
                                             .family = {survey, run}, loss_linear_check,
                                             loss_linear_prepare_model};
    job_call c;
    moments_state s;
    TRY(loss_read_call(&c, job, sizeof *job, options));
    TRY(loss_plan_options(&entry, c.options, &s.model.loss));
    const loss_linear_job averaging = averaging_job(c.job);
    s.options = *c.options;
    s.options.flags |= LOSS_DOUBLE_ARITHMETIC;
    s.mean = mean;
    s.variance = variance;
    return loss_run(&averages, &averaging, &s.options, &s);
}
