/* The passes that every program on a softmax shares. With m a row's peak, e = exp(z - m) and
 * S = 1 + rest, the softmax is e / S and its complement ((1 - e) + rest) / S: exact where e is 1.
 */
#ifndef LOSS_KERNELS_SOFTMAX_SOFTMAX_H
#define LOSS_KERNELS_SOFTMAX_SOFTMAX_H

#include "kernels/rows/sheet.h"

typedef struct softmax {
    int logits, exponentials; /* the matrices of z and of e */
    column peak, rest, inverse_sum;
    column sum; /* S, before its 1 is taken out */
} softmax;

/* z - m, but 0 where both are the same infinity. */
INLINE vec below_peak(vec z, vec m) { return only(not_equal(z, m), z - m); }

/* The rest, or NaN where the softmax has no limit: all classes are masked, or several are +inf. */
INLINE vec rest_if_defined(vec m, vec rest)
{
    const mask undefined =
        equal(m, splat(-INFINITY)) | (equal(m, splat(INFINITY)) & is_positive(rest));
    return choose(undefined, splat(NAN), rest);
}

#define SHORT_ROW (128 * LANES)

enum { EXPONENTIAL = SPARE_MATRIX, SOFTMAX_SPARE_MATRIX };

/* The softmax of the prediction, for a program that has asked for softmax_matrices. */
INLINE void start_softmax(const sheet *s, softmax *x)
{
    x->logits = PREDICTION;
    x->exponentials = s->matrix[EXPONENTIAL].data ? EXPONENTIAL : (int)first_output(s->plan);
}

/* An output has room for e. But a load from a short row of it would wait for the store to the end
 * of the row before. */
INLINE unsigned softmax_matrices(const plan *p)
{
    const bool short_rows = !takes_panels(p) && p->batch.classes <= SHORT_ROW;
    return short_rows || !plan_has(p, first_output(p)) ? ROLE_BIT(EXPONENTIAL) : 0;
}

#define raise_two_to VARIANT(raise_two_to)
#define find_maxima VARIANT(find_maxima)
#define find_peak VARIANT(find_peak)
#define exponentiate VARIANT(exponentiate)
#define normalise VARIANT(normalise)

void find_maxima(sheet *s, int logits, real *maxima);
/* In place, on exponents up to 0 that put_padded wrote. */
void raise_two_to(sheet *s, int exponents);

/* These take a softmax. The first reports its peak, and the second writes e and reports its rest.
 */
pass find_peak, exponentiate;

/* Turns an undefined rest into NaN, and sets inverse_sum. */
void normalise(const sheet *s, softmax *x);

/* S (Q s - q) = (Q - q) e - q S (1 - s), given Q - q. This is S times the cross-entropy's gradient
 * for a target q of total Q, and does not cancel when a confident prediction is right. */
INLINE vec excess_over_target(vec e, vec rest, vec q, vec others)
{
    return mul_add(-q, (1 - e) + rest, times(e, others));
}

#endif
