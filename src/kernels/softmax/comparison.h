/* What the divergences between two softmaxes share. For distributions p and q, and r = log(q / p),
 *
 *     KL(p || q) = sum p (e^r - 1 - r),      by p's logits: -(diag(p) - p p') r / T.
 *
 * No item of this sum is negative, and an error that all r share enters it only squared. So close
 * distributions keep their digits, where sum p log(p / q) would cancel. */
#ifndef LOSS_KERNELS_SOFTMAX_COMPARISON_H
#define LOSS_KERNELS_SOFTMAX_COMPARISON_H

#include "kernels/softmax/curvature.h"

enum { TEACHER_EXPONENTIAL = SOFTMAX_SPARE_MATRIX };

/* A student or a teacher. */
typedef struct side {
    softmax softmax;
    int gradient; /* the matrix of that by its logits, which the sheet need not have */
    curvature curvature;
    column divergence; /* KL(this side || what it is compared with) */
    column scale;      /* all that multiplies the gradient */
} side;

typedef struct comparison {
    side student, teacher;
    side *p, *q;
    column peak_gap, peak_gap_error; /* q's peak less p's, in two parts */
    column log_sum_gap;              /* log(q's S / p's S) */
} comparison;

#define start_comparison VARIANT(start_comparison)
#define prepare_gradient VARIANT(prepare_gradient)

/* Finds both softmaxes, keeps their exponentials, and stores the student's entropy if it is wanted.
 * p is the teacher, unless `reversed`. If `spends_q`, p's gradient may be written over q's
 * exponentials. */
void start_comparison(sheet *s, comparison *c, bool reversed, bool spends_q);

/* For a side whose gradient matrix holds r. Its curvature then emits the gradient. */
void prepare_gradient(sheet *s, side *x);

INLINE bool wants_gradient(const sheet *s, const side *x) { return s->matrix[x->gradient].data; }

/* A strip of both sides. */
typedef struct pairing {
    line p_logit, q_logit, p_exponential, q_exponential, p_gradient, q_gradient;
    vec p_inverse_sum, q_inverse_sum, p_peak, q_peak;
    vec peak_gap, peak_gap_error, log_sum_gap, inverse_temperature;
} pairing;

INLINE pairing pairing_of(const sheet *s, const comparison *c, strip at)
{
    const softmax *p = &c->p->softmax;
    const softmax *q = &c->q->softmax;
    return (pairing){line_of(s, at, p->logits),
                     line_of(s, at, q->logits),
                     line_of(s, at, p->exponentials),
                     line_of(s, at, q->exponentials),
                     line_of(s, at, c->p->gradient),
                     line_of(s, at, c->q->gradient),
                     get_row(at, p->inverse_sum),
                     get_row(at, q->inverse_sum),
                     get_row(at, p->peak),
                     get_row(at, q->peak),
                     get_row(at, c->peak_gap),
                     get_row(at, c->peak_gap_error),
                     get_row(at, c->log_sum_gap),
                     splat(s->plan->parameters.inverse_temperature)};
}

INLINE vec p_at(const pairing *x, strip at, strip_vector j)
{
    return get(at, x->p_exponential, j) * x->p_inverse_sum;
}

INLINE vec q_at(const pairing *x, strip at, strip_vector j)
{
    return get(at, x->q_exponential, j) * x->q_inverse_sum;
}

/* What rounding took from a - b (Knuth's two-sum); NaN if that is not finite. */
INLINE vec error_of_difference(vec a, vec b)
{
    const vec difference = a - b;
    const vec minus_b = difference - a;
    return (a - (difference - minus_b)) - (b + minus_b);
}

/* r, without the roundings of the logits' distances from their peaks, which are larger than it. */
INLINE vec log_ratio_at(const pairing *x, strip at, strip_vector j)
{
    const vec p = in_register(get(at, x->p_logit, j));
    const vec q = in_register(get(at, x->q_logit, j));
    vec gap = ((q - p) - x->peak_gap) + (error_of_difference(q, p) - x->peak_gap_error);
    if (any(is_nan(gap)))
        gap = choose(is_nan(gap), below_peak(q, x->q_peak) - below_peak(p, x->p_peak), gap);
    return mul_add(gap, x->inverse_temperature, -x->log_sum_gap);
}

INLINE mask is_close(vec r) { return less(magnitude(r), splat(0.5)); }

/* e^r - 1 - r where that is_close, as Taylor's series; float needs its last seven terms. */
INLINE vec beyond_tangent(vec r)
{
    static const double series[] = {
        1 / 1307674368000.0, 1 / 87178291200.0, 1 / 6227020800.0, 1 / 479001600.0, 1 / 39916800.0,
        1 / 3628800.0,       1 / 362880.0,      1 / 40320.0,      1 / 5040.0,      1 / 720.0,
        1 / 120.0,           1 / 24.0,          1 / 6.0,          1 / 2.0};
    const size_t terms = BY_TYPE(7, 14);
    /* In two halves, whose chains of dependent instructions run side by side. */
    const size_t low = 4;
    const vec square = r * r;
    return square * mul_add(polynomial(r, series + 14 - terms, terms - low), square * square,
                            polynomial(r, series + 14 - low, low));
}

/* An item of KL(p || q). */
INLINE vec divergence_at(vec p, vec q, vec r)
{
    return choose(is_close(r), p * beyond_tangent(r), (q - p) - times(p, r));
}

#endif
