/* The passes that every program on a softmax shares. steps.h defines e, S and rest. */
#ifndef LOSS_KERNELS_SOFTMAX_SOFTMAX_H
#define LOSS_KERNELS_SOFTMAX_SOFTMAX_H

#include "kernels/rows/sheet.h"
#include "kernels/softmax/steps.h"

typedef struct softmax {
    int logits, exponentials; /* the matrices of z and of e */
    column peak, rest, inverse_sum;
    column sum; /* S, before its 1 is taken out */
} softmax;

INLINE vec to_base_2(const plan *p) { return splat(LOG2_E * p->parameters.inverse_temperature); }

#define SHORT_ROW (128 * LANES) /* has a matrix of its own for e: see softmax_matrices */

enum { EXPONENTIAL = SPARE_MATRIX, SOFTMAX_SPARE_MATRIX };

/* The softmax of the prediction, for a program that has asked for softmax_matrices. */
INLINE void start_softmax(const sheet *s, softmax *x)
{
    x->logits = PREDICTION;
    x->exponentials = s->matrix[EXPONENTIAL].data ? EXPONENTIAL : (int)first_output(s->plan);
}

/* Adds to a program's own matrices. An output has room for e, but a load from a short row of it
 * would wait for the store to the end of the row before. */
INLINE unsigned softmax_matrices(const plan *p, unsigned own)
{
    const bool short_rows = !takes_panels(p, own) && p->batch.classes <= SHORT_ROW;
    return own | (short_rows || !plan_has(p, first_output(p)) ? ROLE_BIT(EXPONENTIAL) : 0);
}

#define raise_two_to VARIANT(raise_two_to)
#define exponentiate_unshifted VARIANT(exponentiate_unshifted)
#define find_maxima VARIANT(find_maxima)
#define scale_rows VARIANT(scale_rows)
#define find_peak VARIANT(find_peak)
#define exponentiate VARIANT(exponentiate)
#define complete_rest VARIANT(complete_rest)
#define find_softmax VARIANT(find_softmax)
#define normalise VARIANT(normalise)

void find_maxima(sheet *s, int logits, real *maxima);
/* A row whose factor is 0 becomes 0, whatever it holds. */
void scale_rows(const sheet *s, int from, const real *factor, int to);
/* In place, on exponents up to 0. */
void raise_two_to(const sheet *s, int exponents);
void exponentiate_unshifted(const sheet *s, int logits, int to);

/* These take a softmax. The first reports its peak, and the second writes e and reports its rest.
 */
pass find_peak, exponentiate;

/* How `exponentiate` reports a rest: given each strip's sum of e, and then for the sheet. */
INLINE void report_exponentials(sheet *s, strip at, softmax *x, vec sum)
{
    const line e = line_of(s, at, x->exponentials);
    report_row_sum(s, at, x->sum, sum);
    report_row_sum(s, at, x->rest, any(less(sum, splat(2))) ? sum_line(at, e, true) : sum);
}

void complete_rest(const sheet *s, softmax *x);

/* Turns an undefined rest into NaN, and sets inverse_sum. */
void normalise(const sheet *s, softmax *x);

/* All three, for a softmax that has been started. */
void find_softmax(sheet *s, softmax *x, sweep_kind exponentials);

/* S (Q s - q) = (Q - q) e - q S (1 - s), given Q - q. This is S times the cross-entropy's gradient
 * for a target q of total Q, and does not cancel when a confident prediction is right. */
INLINE vec gradient_times_sum(vec e, vec rest, vec q, vec others)
{
    return mul_add(-q, (1 - e) + rest, times(e, others));
}

#endif
