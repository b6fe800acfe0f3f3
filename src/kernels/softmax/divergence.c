/* KL(p || s), with p the softmax of a teacher's logits t and s that of a student's z:
 *
 *     sum p ((t - m_t) - (z - m_z)) / T  +  log S_z - log S_t,      gradient (s - p) / T. */
#include "kernels/rows/programs.h"
#include "kernels/softmax/curvature.h"

enum { TEACHER_EXPONENTIAL = SOFTMAX_SPARE_MATRIX };

typedef struct divergence {
    softmax student, teacher;
    curvature hessian;
    column lead, scale;
} divergence;

static void find_peaks(sheet *s, void *columns)
{
    divergence *d = columns;
    find_peak(s, &d->student);
    find_peak(s, &d->teacher);
}

static void scan_lead(sheet *s, void *columns)
{
    divergence *d = columns;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line t = line_of(s, at, TARGET);
        const line e = line_of(s, at, TEACHER_EXPONENTIAL);
        const vec z_peak = get_row(at, d->student.peak);
        const vec t_peak = get_row(at, d->teacher.peak);
        accumulator sum = {0};
        FOR_VECTORS (j, at) {
            const vec lead = below_peak(get(at, t, j), t_peak) - below_peak(get(at, z, j), z_peak);
            add(&sum, times(get(at, e, j), lead), j);
        }
        report_sum(s, at, d->lead, &sum);
    }
}

static void emit(sheet *s, void *columns)
{
    divergence *d = columns;
    if (plan_has(s->plan, HESSIAN))
        emit_curvature(s, &d->hessian);
    if (!plan_has(s->plan, GRADIENT))
        return;
    FOR_STRIPS (at, s) {
        const line e = line_of(s, at, d->student.exponentials);
        const line out = line_of(s, at, GRADIENT);
        const line teacher = line_of(s, at, TEACHER_EXPONENTIAL);
        const vec inverse = get_row(at, d->student.inverse_sum);
        const vec teacher_inverse = get_row(at, d->teacher.inverse_sum);
        const vec scale = get_row(at, d->scale);
        FOR_VECTORS (j, at)
            put(at, out, j,
                times(scale, get(at, e, j) * inverse - get(at, teacher, j) * teacher_inverse));
    }
}

static void diverge(sheet *s)
{
    const plan *p = s->plan;
    divergence columns;
    divergence *d = &columns;
    start_softmax(s, &d->student);
    start_hessian(&d->student, &d->hessian);
    d->teacher.logits = TARGET;
    d->teacher.exponentials = TEACHER_EXPONENTIAL;
    sweep(s, find_peaks, d, SCAN);
    sweep(s, exponentiate, &d->student, KEEP);
    sweep(s, exponentiate, &d->teacher, KEEP);
    normalise(s, &d->student);
    normalise(s, &d->teacher);
    if (wants_terms(p))
        sweep(s, scan_lead, d, SCAN);
    if (plan_has(p, DIRECTION))
        sweep(s, scan_direction, &d->hessian, SCAN);

    const vec inverse_temperature = splat(p->parameters.inverse_temperature);
    FOR_ROWS (i, s) {
        if (wants_terms(p)) {
            const vec lead = get_column(s, d->lead, i) * get_column(s, d->teacher.inverse_sum, i) *
                             inverse_temperature;
            const vec logs = vlog1p(get_column(s, d->student.rest, i)) -
                             vlog1p(get_column(s, d->teacher.rest, i));
            /* The two cancel between close distributions, and must not round to below 0. */
            put_column(s->term, i, times(load(s->in.weight + i), max(lead + logs, splat(0))));
        }
        const vec scale = derivative_scale(s, i) * inverse_temperature;
        put_column(d->scale, i, scale);
        put_column(d->hessian.inner, i, scale * inverse_temperature);
        put_column(d->hessian.outer, i, splat(0));
    }
    if (s->outputs)
        sweep(s, emit, d, EMIT);
}

outcome ROW_KERNEL(kl_divergence_with_logits)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, diverge, softmax_matrices(p, ROLE_BIT(TEACHER_EXPONENTIAL)));
}
