/* The passes that every program on a softmax shares. With m a row's peak, e = exp(z - m) and
 * S = 1 + REST, the softmax is e / S and its complement ((1 - e) + REST) / S: exact where e is 1.
 */
#ifndef LOSS_KERNELS_ROWS_SOFTMAX_H
#define LOSS_KERNELS_ROWS_SOFTMAX_H

#include "kernels/rows/sheet.h"

enum {
    PEAK = SPARE_COLUMN, /* the MAXIMUM of the logits as softmax reads them, that is, capped */
    INVERSE_SUM,         /* 1 / S */
    CURVATURE,           /* the Hessian is CURVATURE (diag(s) - s s') + OUTER_CURVATURE s s' */
    OUTER_CURVATURE,
    DIRECTION_AT_PEAK,  /* the sum of e d over the classes where e is 1 */
    DIRECTION_OFF_PEAK, /* and over the others */
    SOFTMAX_SPARE_COLUMN
};

/* z - m, but 0 where both are the same infinity. */
INLINE vec below_peak(vec z, vec m) { return only(not_equal(z, m), z - m); }

/* REST, or NaN where the softmax has no limit: all classes are masked, or several are +inf. */
INLINE vec rest_if_defined(vec m, vec rest)
{
    const mask undefined =
        equal(m, splat(-INFINITY)) | (equal(m, splat(INFINITY)) & is_positive(rest));
    return choose(undefined, splat(NAN), rest);
}

#define SHORT_ROW (128 * LANES)

enum {
    EXPONENTIAL = SPARE_MATRIX,
    SLOPE, /* where the logits are a function of the prediction, its derivative */
    SOFTMAX_SPARE_MATRIX
};

/* The matrix that holds e between the sweeps. */
INLINE int exponential_matrix(const sheet *s)
{
    return s->matrix[EXPONENTIAL].data ? EXPONENTIAL
           : s->matrix[GRADIENT].data  ? GRADIENT
                                       : HESSIAN;
}

/* An output has room for e. But a load from a short row of it would wait for the store to the end
 * of the row before. */
INLINE unsigned softmax_matrices(const plan *p)
{
    const bool short_rows = !takes_panels(p) && p->classes <= SHORT_ROW;
    return short_rows || !(plan_has(p, GRADIENT) || plan_has(p, HESSIAN)) ? ROLE_BIT(EXPONENTIAL)
                                                                          : 0;
}

#define raise_two_to VARIANT(raise_two_to)
#define find_maxima VARIANT(find_maxima)
#define exponentiate VARIANT(exponentiate)
#define find_peak VARIANT(find_peak)
#define exponentiate_logits VARIANT(exponentiate_logits)
#define normalise VARIANT(normalise)
#define scan_direction VARIANT(scan_direction)
#define emit_hessian VARIANT(emit_hessian)

void find_maxima(sheet *s, int logits, int maximum);
/* In place, on exponents up to 0 that put_padded wrote. */
void raise_two_to(sheet *s, int exponents);
/* Writes e to the matrix `to`, and reports its `rest`. */
void exponentiate(sheet *s, int logits, int peak, int to, int rest);

/* The same two for the prediction, into PEAK, the exponential matrix and REST. */
pass find_peak, exponentiate_logits;

/* Turns an undefined `rest` into NaN, and sets `inverse_sum`. */
void normalise(sheet *s, int peak, int rest, int inverse_sum);

/* The Hessian's diagonal or, given a DIRECTION, its product with that, which scan_direction must
 * have summed. Both take any slope of the logits into account. */
pass scan_direction, emit_hessian;

#endif
