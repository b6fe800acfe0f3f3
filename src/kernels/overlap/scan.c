/* The sums, on panels. */
#include "core/kahan.h"
#include "kernels/io/check.h"
#include "kernels/overlap/panel.h"

static void take_softmax(panel *s, bool entropy)
{
    const tile e = s->e;
    const size_t classes = s->part.classes;
    const bool keeps = state_of(s->plan)->keeps_activation;
    for (size_t k = 0; k < classes; k++)
        exponentiate_line(s, k, keeps);
    for (size_t i = 0; i < s->width; i += LANES) {
        const vec rest = rest_at(s, i);
        store(s->rest + i, rest);
        store(s->inverse_sum + i, 1 / (1 + rest));
        if (keeps && any(is_nan(rest))) /* the second pass will not see the peak */
            store(s->gradient.data + i, choose(is_nan(rest), rest, load(e.data + i)));
    }
    for (size_t i = 0; entropy && i < s->width; i += LANES)
        store(s->logarithm + i, vlog1p(load(s->rest + i)));
}

static void take_sigmoid(panel *s, size_t k, bool entropy)
{
    exponentiate_line(s, k, false);
    for (size_t i = 0; entropy && i < s->width; i += LANES)
        store(s->logarithm + i, vlog1p(load(row_of(s->e, k) + i)));
}

INLINE vec logit_at(form f, const panel *s, class_line one, size_t i)
{
    const vec z = load(one.z + i);
    return f.activation == LOSS_SOFTMAX ? below_peak(z, load(s->peak + i)) : z;
}

static bool has_false_positive(form f, const panel *s, class_line one)
{
    for (size_t i = 0; i < s->width; i += LANES)
        if (any(is_false_positive(target_at(f, s, one, i), logit_at(f, s, one, i))))
            return true;
    return false;
}

static void add_to_cell(double *sum, double *compensation, lane x)
{
    if (REAL_TYPE == LOSS_FLOAT32)
        *sum += x;
    else
        add_compensated(sum, compensation, x);
}

INLINE void scan_line(form f, panel *s, size_t k)
{
    const class_line one = line_at(s, k, (lane)(int)k);
    real *kept = row_of(state_of(s->plan)->keeps_activation ? s->gradient : s->e, k);
    vec sum[CELL_SUMS] = {0};
    mask outside = is_nan(splat(0));
    for (size_t i = 0; i < one.width; i += LANES) {
        const target t = target_at(f, s, one, i);
        const probability x = probability_at(f, s, one, i);
        add_overlap(f, t, x, sum);
        if (f.entropy)
            add_entropy(f, t, logit_at(f, s, one, i), load(s->logarithm + i), sum);
        if (!f.labelled)
            outside |= is_outside(t.t, RANGE_UNIT) & t.counts;
        else if (f.activation == LOSS_SIGMOID)
            outside |= t.has_one & t.has_zero;
        if (f.activation == LOSS_IDENTITY)
            outside |= is_outside(x.h, RANGE_UNIT) & t.counts;
        if (f.activation == LOSS_SIGMOID)
            store(kept + i, f.labelled ? choose(t.has_one, -x.slope,
                                                choose(t.counts, x.slope, splat(UNCOUNTED)))
                                       : packed_sigmoid(load(one.z + i), x));
    }
    s->bad_data |= any(outside);
    const size_t pitch = table_pitch(s->part.classes);
    double *sums = s->sums + k;
    double *compensations = (double *)s->spare + k * CELL_SUMS;
    if (f.activation != LOSS_IDENTITY && sums[FALSE_POSITIVES * pitch] == 0 &&
        !any(is_nonzero(all_overlap(sum))) && has_false_positive(f, s, one))
        sums[FALSE_POSITIVES * pitch] = REAL_MIN;
#pragma GCC unroll 8
    for (size_t j = 0; j < CELL_SUMS; j++)
        if (j < ENTROPY || f.entropy)
            add_to_cell(sums + j * pitch, compensations + j, reduce_sum(sum[j]));
}

INLINE void scan_panel(form f, panel *s)
{
    if (f.activation == LOSS_SOFTMAX)
        take_softmax(s, f.entropy);
    for (size_t k = 0; k < s->part.classes; k++) {
        if (f.activation == LOSS_SIGMOID)
            take_sigmoid(s, k, f.entropy);
        scan_line(f, s, k);
    }
}

outcome scan_panels(const plan *p, const chunk *c)
{
    const overlap_state *state = state_of(p);
    panel s;
    start_panels(&s, p, c, true);
    while (next_panel(&s)) {
        if (s.starts_group) {
            s.sums = state->scans_to_tables ? table_of(&s) : c->sums;
            memset(s.spare, 0, BY_TYPE(0, CELL_SUMS) * p->batch.classes * sizeof(double));
        }
        load_prediction(&s);
        with_form(scan_panel, &s);
        if (state->keeps_activation)
            store_gradient(&s);
    }
    return (outcome){0, s.bad_data};
}
