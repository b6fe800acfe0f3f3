#include "accuracy.h"
#include "reference/doubles.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* In epsilons. Errors grow steadily over long runs of floats, and smaller gains are not noted. */
#define RESOLUTION 1e-4

enum { ZERO = 1, ONE = 2 };

/* The targets that make a loss a function of one number. */
static unsigned targets_of(const objective *l)
{
    if (!sweeper_of[l->id])
        return 0;
    if (!l->function || has_row_terms(l) || needs_positive_targets(l))
        return ONE;
    return HAS_TRAIT(l, residual) ? ZERO : ZERO | ONE;
}

static loss_status evaluate(const objective *l, const float *z, const float *t,
                            float results[ORDERS][BLOCK])
{
    static const loss_options sum = {sizeof sum, .reduction = LOSS_SUM};
    const loss_input prediction = {z, LOSS_FLOAT32};
    if (!l->function)
        return loss_activate(&(loss_activation_job){sizeof(loss_activation_job), l->activation,
                                                    BLOCK, 1, 1, prediction,
                                                    .output = {results[1]}},
                             NULL);
    return loss_evaluate(&(loss_job){sizeof(loss_job), l->function, l->activation, .outer = BLOCK,
                                     .classes = 1, .prediction = prediction, .target = {t},
                                     .terms = {results[0]}, .gradient = {results[1]},
                                     .hessian = {results[2]}},
                         &sum);
}

/* Results beyond float's range may be infinite, and those that were below its normal range before
 * their last factor may be 0. If e^-|z| is below that range, the factors include |z|. */
static inline double distance(double result, double exact, double e)
{
    const double flushed =
        e < FLT_MIN ? 1024 * FLT_MIN : LAST_FACTOR * FLT_MIN * (1 + BOUND * FLT_EPSILON);
    const double error =
        fabs(most(least(result, FLT_MAX), -FLT_MAX) - most(least(exact, FLT_MAX), -FLT_MAX));
    return error - (fabs(exact) < flushed ? flushed : 0);
}

/* NaN must give NaN, though a Hessian that is constant may stay so. */
static inline bool exceeds(const block *b, const expectations *x, int order, const float *result,
                           size_t i, double error)
{
    const bool within = distance(result[i], x->value[order][i], b->e[i]) <=
                        (error + RESOLUTION) * FLT_EPSILON * x->size[order][i];
    const bool given_nan = b->z[i] != b->z[i];
    return (!given_nan & !within) | (given_nan & (order < 2) & (result[i] == result[i]));
}

static void note(const block *b, const expectations *x, int order, const float *result, int t,
                 worst *w)
{
    const double so_far = w->error;
    int worse = 0;
    for (size_t i = 0; i < BLOCK; i++)
        worse |= exceeds(b, x, order, result, i, so_far);
    w->measured = true;
    for (size_t i = 0; worse && i < BLOCK && w->error < INFINITY; i++) {
        if (!exceeds(b, x, order, result, i, w->error))
            continue;
        const double error =
            distance(result[i], x->value[order][i], b->e[i]) / (FLT_EPSILON * x->size[order][i]);
        w->error = isnan(error) || isnan(b->z[i]) ? INFINITY : error;
        (void)snprintf(w->where, sizeof w->where, "%s, z = %a, t = %d: %.9g for %.9g", loss_isa(),
                       b->z[i], t, result[i], x->value[order][i]);
    }
}

static void measure(const objective *l, const block *b, int t, size_t isas, record *r)
{
    static expectations exact;
    float target[BLOCK];
    float results[ORDERS][BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        target[i] = (float)t;
    sweeper_of[l->id](b, t, &exact);
    for (size_t isa = 0; isa < isas; isa++) {
        use_isa(isa);
        if (evaluate(l, b->z, target, results) != LOSS_OK) {
            note_refusal(r);
            return;
        }
        for (int order = 0; order < ORDERS; order++)
            if (has_output(l, measured_outputs[order]))
                note(b, &exact, order, results[order], t, &r->of[order]);
    }
}

static void measure_all(const block *b, size_t isas, record *records)
{
    const bool probabilities = !signbit(b->z[0]) && b->z[BLOCK - 1] <= 1;
    for (size_t i = 0; i < LOSS_COUNT; i++)
        for (int t = 0; t < 2; t++)
            if (targets_of(&losses[i]) >> t & 1 &&
                (probabilities || !takes_probabilities(&losses[i])))
                measure(&losses[i], b, t, isas, &records[i]);
}

void sweep(uint32_t stride, uint32_t thinning, record records[LOSS_COUNT])
{
    /* The bits of the last probability and of the last NaN. A block lies on one side of the first,
     * and is filled up with the end of its range. */
    static const uint32_t ends[] = {0x3f800000, 0x7fffffff};
    static block b;
    uint64_t next = 0;
    for (size_t count = 0, part = 0; part < COUNT(ends); count++) {
        for (size_t i = 0; i < BLOCK; i++, next += stride) {
            const uint32_t bits = next < ends[part] ? (uint32_t)next : ends[part];
            memcpy(&b.z[i], &bits, sizeof bits);
        }
        if (next - stride >= ends[part])
            next = (uint64_t)ends[part++] + 1;
        const size_t isas = count % thinning ? 1 : isa_count();
        prepare_block(&b);
        measure_all(&b, isas, records);
        for (size_t i = 0; i < BLOCK; i++)
            b.z[i] = -b.z[i];
        measure_all(&b, isas, records);
    }
}
