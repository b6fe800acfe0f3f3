/* The first pass. Every sum has terms of one sign, so none cancels however good the prediction. */
#include "core/kahan.h"
#include "kernels/io/check.h"
#include "kernels/overlap/panel.h"

static void take_softmax(panel *s, bool entropy)
{
    const tile e = s->e;
    const size_t classes = s->part.classes;
    const bool keeps = state_of(s->plan)->keeps_exponentials;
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
    exponentiate_line(s, k, state_of(s->plan)->keeps_exponentials);
    for (size_t i = 0; entropy && i < s->width; i += LANES)
        store(s->logarithm + i, vlog1p(load(row_of(s->e, k) + i)));
}

INLINE vec entropy_at(form f, const panel *s, class_line one, target t, size_t i)
{
    const vec z = load(one.z + i);
    const vec logarithm = load(s->logarithm + i);
    if (f.activation == LOSS_SOFTMAX)
        return times_one(f, t, logarithm - below_peak(z, load(s->peak + i)));
    return only(t.counts, logarithm) +
           choose(is_positive(z), times_zero(f, t, z), times_one(f, t, -z));
}

/* Whether a false positive's probability is above 0, though it may have underflowed. */
static bool has_false_positive(form f, const panel *s, class_line one)
{
    for (size_t i = 0; i < s->width; i += LANES) {
        const vec z = load(one.z + i);
        const vec x = f.activation == LOSS_SOFTMAX ? below_peak(z, load(s->peak + i)) : z;
        if (any(target_at(f, s, one, i).has_zero & less(splat(-INFINITY), x)))
            return true;
    }
    return false;
}

INLINE void scan_line(form f, panel *s, size_t k, double *sums, double *compensations)
{
    const class_line one = line_at(s, k, (lane)(int)k);
    vec sum[CLASS_SUMS] = {0};
    mask outside = is_nan(splat(0));
    for (size_t i = 0; i < s->width; i += LANES) {
        const target t = target_at(f, s, one, i);
        const probability x = probability_at(f, s, one, i);
        sum[INTERSECTION] += times_one(f, t, x.h);
        if (f.squared) {
            const vec miss = miss_of(f, t, x);
            sum[FALSE_POSITIVES] += times_zero(f, t, miss * miss);
            sum[FALSE_NEGATIVES] += times_one(f, t, miss * miss);
        } else {
            sum[FALSE_POSITIVES] += times_zero(f, t, x.h);
            sum[FALSE_NEGATIVES] += times_one(f, t, x.complement);
        }
        if (f.entropy)
            sum[ENTROPY] += entropy_at(f, s, one, t, i);
        if (f.entropy && f.activation == LOSS_SIGMOID)
            sum[ENTROPY_WEIGHT] += only(t.counts, splat(1));
        else if (f.entropy)
            sum[ENTROPY_WEIGHT] += times_one(f, t, splat(1));
        if (!f.labelled)
            outside |= is_outside(t.t, RANGE_UNIT) & t.counts;
        if (f.activation == LOSS_IDENTITY)
            outside |= is_outside(x.h, RANGE_UNIT) & t.counts;
    }
    s->bad_data |= any(outside);
    /* An absent class's term is 1 for any FP above 0, and 0 only for a true 0/0. */
    if (f.activation != LOSS_IDENTITY && sums[FALSE_POSITIVES] == 0 &&
        !any(is_nonzero(sum[INTERSECTION] + sum[FALSE_POSITIVES] + sum[FALSE_NEGATIVES])) &&
        has_false_positive(f, s, one))
        sums[FALSE_POSITIVES] = REAL_MIN;
    const int count = f.entropy ? CLASS_SUMS : ENTROPY;
#pragma GCC unroll 8
    for (int j = 0; j < count; j++)
        if (REAL_TYPE == LOSS_FLOAT32)
            sums[j] += reduce_sum(sum[j]);
        else
            add_compensated(sums + j, compensations + j, reduce_sum(sum[j]));
}

INLINE void scan_panel(form f, panel *s, double *sums)
{
    if (f.activation == LOSS_SOFTMAX)
        take_softmax(s, f.entropy);
    for (size_t k = 0; k < s->part.classes; k++) {
        if (f.activation == LOSS_SIGMOID)
            take_sigmoid(s, k, f.entropy);
        scan_line(f, s, k, sums + k * CLASS_SUMS, (double *)s->spare + k * CLASS_SUMS);
    }
}

outcome scan_overlap(const plan *p, const chunk *c)
{
    const overlap_state *state = state_of(p);
    const int activation = job_of(p)->activation;
    const size_t count = p->batch.classes * CLASS_SUMS;
    panel s;
    start_panels(&s, p, c, true);
    for (const double *last = NULL; next_panel(&s);) {
        double *sums = state->group_sums ? state->group_sums + group_of(&s) * count : c->sums;
        if (sums != last)
            memset(s.spare, 0, count * sizeof(double));
        last = sums;
        load_prediction(&s);
        if (activation == LOSS_SOFTMAX)
            WITH_FORM(f, LOSS_SOFTMAX, p, scan_panel(f, &s, sums))
        else if (activation == LOSS_SIGMOID)
            WITH_FORM(f, LOSS_SIGMOID, p, scan_panel(f, &s, sums))
        else
            WITH_FORM(f, LOSS_IDENTITY, p, scan_panel(f, &s, sums))
        if (state->keeps_exponentials)
            store_gradient(&s);
    }
    return (outcome){0, s.bad_data};
}
