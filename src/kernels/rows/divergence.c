/* KL(p || s), with p the softmax of a teacher's logits t and s that of a student's z:
 *
 *     sum p ((t - m_t) - (z - m_z)) / T  +  log S_z - log S_t,      gradient (s - p) / T. */
#include "kernels/rows/softmax.h"

enum { TEACHER_EXPONENTIAL = SOFTMAX_SPARE_MATRIX };
enum { TEACHER_PEAK = SOFTMAX_SPARE_COLUMN, TEACHER_REST, TEACHER_INVERSE_SUM, LEAD, SCALE };

static void find_peaks(sheet *s)
{
    find_peak(s);
    find_maxima(s, TARGET, TEACHER_PEAK);
}

static void exponentiate_teacher(sheet *s)
{
    exponentiate(s, TARGET, TEACHER_PEAK, TEACHER_EXPONENTIAL, TEACHER_REST);
}

static void scan_lead(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line t = line_of(s, at, TARGET);
        const line e = line_of(s, at, TEACHER_EXPONENTIAL);
        const vec z_peak = get_row(at, s->column[PEAK]);
        const vec t_peak = get_row(at, s->column[TEACHER_PEAK]);
        accumulator sum = {0};
        FOR_VECTORS (j, at) {
            const vec lead = below_peak(get(at, t, j), t_peak) - below_peak(get(at, z, j), z_peak);
            add(&sum, times(get(at, e, j), lead), j);
        }
        report_sum(s, at, LEAD, &sum);
    }
}

static void emit(sheet *s)
{
    if (plan_has(s->plan, HESSIAN))
        emit_hessian(s);
    if (!plan_has(s->plan, GRADIENT))
        return;
    FOR_STRIPS (at, s) {
        const line e = line_of(s, at, exponential_matrix(s));
        const line out = line_of(s, at, GRADIENT);
        const line teacher = line_of(s, at, TEACHER_EXPONENTIAL);
        const vec inverse = get_row(at, s->column[INVERSE_SUM]);
        const vec teacher_inverse = get_row(at, s->column[TEACHER_INVERSE_SUM]);
        const vec scale = get_row(at, s->column[SCALE]);
        FOR_VECTORS (j, at)
            put(at, out, j,
                times(scale, get(at, e, j) * inverse - get(at, teacher, j) * teacher_inverse));
    }
}

static void divergence(sheet *s)
{
    const plan *p = s->plan;
    sweep(s, find_peaks, SCAN);
    sweep(s, exponentiate_logits, KEEP);
    sweep(s, exponentiate_teacher, KEEP);
    normalise(s, PEAK, REST, INVERSE_SUM);
    normalise(s, TEACHER_PEAK, TEACHER_REST, TEACHER_INVERSE_SUM);
    if (wants_terms(p))
        sweep(s, scan_lead, SCAN);
    if (plan_has(p, DIRECTION))
        sweep(s, scan_direction, SCAN);

    const vec inverse_temperature = splat(p->parameters.inverse_temperature);
    FOR_ROWS (i, s) {
        if (wants_terms(p)) {
            const vec lead = get_column(s, LEAD, i) * get_column(s, TEACHER_INVERSE_SUM, i) *
                             inverse_temperature;
            const vec logs =
                vlog1p(get_column(s, REST, i)) - vlog1p(get_column(s, TEACHER_REST, i));
            put_column(s, ROW_TERM, i, times(load(s->in.weight + i), lead + logs));
        }
        const vec scale = derivative_scale(s, i) * inverse_temperature;
        put_column(s, SCALE, i, scale);
        put_column(s, CURVATURE, i, scale * inverse_temperature);
        put_column(s, OUTER_CURVATURE, i, splat(0));
    }
    if (s->outputs)
        sweep(s, emit, EMIT);
}

row_program divergence_program(const plan *p)
{
    return (row_program){divergence, softmax_matrices(p) | ROLE_BIT(TEACHER_EXPONENTIAL)};
}
