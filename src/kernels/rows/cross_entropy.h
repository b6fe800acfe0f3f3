/* Softmax cross-entropy is scan -> merge -> finish -> emit. A shard stops after the scan, and
 * resumes at the merge. */
#ifndef LOSS_KERNELS_ROWS_CROSS_ENTROPY_H
#define LOSS_KERNELS_ROWS_CROSS_ENTROPY_H

#include "kernels/hyperbolic.h"
#include "kernels/rows/softmax.h"

enum { CAPPED = SOFTMAX_SPARE_MATRIX };

#define scan_statistics VARIANT(scan_statistics)
#define scan_target_sums VARIANT(scan_target_sums)
#define pick_labelled VARIANT(pick_labelled)
#define cap_logits VARIANT(cap_logits)
#define save_statistics VARIANT(save_statistics)
#define merge_statistics VARIANT(merge_statistics)

/* Fills the columns of the statistics that the options need, PEAK, and if wanted the best classes.
 * The exponentials are kept. */
void scan_statistics(sheet *s, int64_t *best);

/* TARGET_MASS and TARGET_SUM of dense targets. */
pass scan_target_sums;

/* From here on, softmax reads the capped logits. */
void cap_logits(sheet *s);

void save_statistics(const sheet *s, const int64_t *best);

/* Fills the same columns from all shards' statistics. */
void merge_statistics(sheet *s, int64_t *best);

INLINE bool smooths(const plan *p) { return p->parameters.smoothing != 0; }

/* Whether a row's weight in the divisor depends on its dense target. */
INLINE bool weighs_targets(const plan *p)
{
    return plan_has(p, TARGET) && plan_has(p, CLASS_WEIGHT);
}

typedef struct capped {
    vec logit, slope;
} capped;

/* exp(-|z| / c) is 2 to this power. */
INLINE vec cap_exponent(vec z, double cap) { return magnitude(z) * splat(-LOG2_E / cap); }

/* c tanh(z / c) and its derivative, given that exponential. A masked class passes unchanged.
 *
 * Softmax magnifies this logit's error, so it is taken as a small correction to z or to c: with
 * a = |z| / c, tanh a = a - (a cosh a - sinh a) sech a = 1 - e sech a. */
INLINE capped soft_cap(vec z, vec e, double cap)
{
    /* (a cosh a - sinh a) / a^3 as Taylor's series in a^2; float needs its last five terms. */
    static const double series[] = {1 / 6758061133824000.0,
                                    1 / 22230464256000.0,
                                    1 / 93405312000.0,
                                    1 / 518918400.0,
                                    1 / 3991680.0,
                                    1 / 45360.0,
                                    1 / 840.0,
                                    1 / 30.0,
                                    1 / 3.0};
    const size_t terms = BY_TYPE(5, 9);
    const vec a = magnitude(z) * splat(1 / cap);
    const hyperbolic y = hyperbolic_of(a, e);
    const vec shortfall = choose(y.small, a * a * polynomial(a * a, series + 9 - terms, terms), e);
    const vec start = choose(y.small, z, with_sign_of(z, splat(cap)));
    const mask unmasked = is_unmasked(z);
    return (capped){choose(unmasked, mul_add(-start, shortfall * y.sech, start), z),
                    choose(unmasked, y.sech * y.sech, splat(1))};
}

INLINE vec peak_of(const plan *p, vec maximum)
{
    const double cap = p->parameters.softcap;
    return cap == 0 ? maximum
                    : soft_cap(maximum, exp2_nonpositive(cap_exponent(maximum, cap)), cap).logit;
}

/* Fills a column with each row's value at its label, where this segment has that. */
void pick_labelled(sheet *s, int from, int column);

INLINE mask has_label(const sheet *s, size_t i)
{
    const vec place = load(s->column[LABEL_PLACE] + i);
    return less_equal(splat(0), place) & less(place, splat((int)s->part.classes));
}

/* In a narrow panel, comparing every class with the labels beats reaching for each label. */
INLINE bool compares_labels(const sheet *s, strip at)
{
    return at.panel && s->part.classes <= 3 * LANES;
}

INLINE size_t rows_in(strip at) { return at.panel ? smaller(LANES, at.rows - at.row) : 1; }

/* Where the i-th row of a strip has its label; NULL if another segment has that. */
INLINE real *at_label_of(const sheet *s, strip at, line x, size_t i)
{
    const size_t place =
        (size_t)s->in.label[at.row + i] - (s->plan->first_class + s->part.first_class);
    return place < s->part.classes ? x.data + (ptrdiff_t)place * (at.panel ? x.step : 1) + i : NULL;
}

#endif
