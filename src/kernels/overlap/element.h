/* What an element adds to its cell's sums, and its gradient. Every sum has terms of one sign, so
 * none cancels however good the prediction.
 *
 * With u the gradient of the terms by p, q a class's weight in the cross-entropy and t its target,
 * the gradient by the logits is
 *
 *     under sigmoid   p (1 - p) u + q ((1 - t) p - t (1 - p)),
 *     under softmax   p (u - sum p u) + p (sum q t - q t) - q t (1 - p).
 *
 * Where a class has p > 1/2, u is taken relative to that class's, so that the row keeps its digits.
 */
#ifndef LOSS_KERNELS_OVERLAP_ELEMENT_H
#define LOSS_KERNELS_OVERLAP_ELEMENT_H

#include "kernels/overlap/table.h"
#include "kernels/softmax/steps.h"

_Static_assert(MOST_LANES % LANES == 0, "a table's lines are whole vectors");

INLINE const loss_dice_job *job_of(const plan *p) { return p->job; }
INLINE const overlap_state *state_of(const plan *p) { return p->state; }

/* At a time: an eighth of the input's bytes, so that the scratch is smaller than the input, unless
 * both are small. */
INLINE size_t most_rows_held(const plan *p)
{
    return larger(p->batch.rows / (8 * sizeof(real)) *
                      loss_type_size(p->batch.array[PREDICTION].type),
                  4096 / p->batch.classes);
}

/* The dense target that does not count, or NaN. */
INLINE lane ignored_target(const plan *p)
{
    return p->reduction.ignores ? (lane)p->reduction.ignore_label : NAN;
}

/* What a loop may be specialised for. */
typedef struct form {
    loss_activation activation;
    bool labelled; /* targets are 0 or 1: a softmax's labels, or a mask that gives signed slopes */
    bool entropy, squared;
} form;

typedef struct target {
    mask counts;
    mask has_one, has_zero; /* it counts, and t is not 0; and t is not 1 */
    vec t;                  /* if it is dense */
} target;

INLINE target dense_target(mask counts, vec t)
{
    return (target){counts, counts & is_nonzero(t), counts & not_equal(t, splat(1)), t};
}

/* t x and (1 - t) x, but exactly 0 where that factor is, or the element does not count. */
INLINE vec times_one(form f, target t, vec x) { return only(t.has_one, f.labelled ? x : t.t * x); }
INLINE vec times_zero(form f, target t, vec x)
{
    return only(t.has_zero, f.labelled ? x : (1 - t.t) * x);
}

/* p - t, which for a target of 0 or 1 does not cancel. */
INLINE vec miss_of(form f, target t, probability x)
{
    return times_zero(f, t, x.h) - times_one(f, t, x.complement);
}

/* A probability in one value, with the digits of both p and 1 - p: the smaller of them, negated if
 * that is 1 - p. */
INLINE vec packed(probability x) { return choose(less(x.complement, x.h), -x.complement, x.h); }

INLINE vec packed_sigmoid(vec z, probability x)
{
    return choose(is_positive(z), -x.rarer, x.rarer);
}

INLINE probability unpacked(vec x)
{
    typedef BY_TYPE(uint32_t, uint64_t) bits __attribute__((vector_size(sizeof(vec))));
    union {
        vec value;
        bits bits;
    } sign = {x}, one = {splat(1)};
    sign.bits |= one.bits; /* so that -0 compares as negative */
    const mask likely = less(sign.value, splat(0));
    const vec rarer = magnitude(x);
    return (probability){choose(likely, 1 - rarer, rarer), choose(likely, rarer, 1 - rarer), rarer,
                         rarer * (1 - rarer)};
}

/* ---- The sums ---- */

INLINE void add_overlap(form f, target t, probability x, vec sum[CELL_SUMS])
{
    sum[INTERSECTION] += times_one(f, t, x.h);
    if (f.squared) {
        const vec miss = miss_of(f, t, x);
        x.h = x.complement = miss * miss;
    }
    sum[FALSE_POSITIVES] += times_zero(f, t, x.h);
    sum[FALSE_NEGATIVES] += times_one(f, t, x.complement);
}

/* Under softmax, z is relative to the peak and `logarithm` is log(1 + rest). Under sigmoid that is
 * log(1 + exp(-|z|)). */
INLINE void add_entropy(form f, target t, vec z, vec logarithm, vec sum[CELL_SUMS])
{
    if (f.activation == LOSS_SOFTMAX) {
        sum[ENTROPY] += times_one(f, t, logarithm - z);
        sum[ENTROPY_WEIGHT] += times_one(f, t, splat(1));
    } else {
        sum[ENTROPY] += only(t.counts, logarithm) +
                        choose(is_positive(z), times_zero(f, t, z), times_one(f, t, -z));
        sum[ENTROPY_WEIGHT] += only(t.counts, splat(1));
    }
}

/* An absent class's term is 1 for any FP above 0, and 0 only for a true 0/0. So where its sums are
 * all 0, FP becomes REAL_MIN if an element is a false positive whose square or p has underflowed.
 */
INLINE vec all_overlap(const vec sum[CELL_SUMS])
{
    return sum[INTERSECTION] + sum[FALSE_POSITIVES] + sum[FALSE_NEGATIVES];
}

INLINE mask is_false_positive(target t, vec logit)
{
    return t.has_zero & less(splat(-INFINITY), logit);
}

/* ---- The gradient ---- */

typedef struct slopes {
    vec absent, present, entropy;
} slopes;

/* u. */
INLINE vec slope_at(form f, target t, probability x, slopes of)
{
    if (f.squared)
        return mul_add(miss_of(f, t, x), of.absent, times_one(f, t, of.present));
    return f.labelled ? choose(t.has_one, of.present, of.absent)
                      : mul_add(t.t, of.present, (1 - t.t) * of.absent);
}

/* Given u - sum p u, and the row's sum q t. */
INLINE vec by_softmax(form f, target t, probability x, slopes of, vec centred, vec mass)
{
    if (!f.entropy)
        return centred * x.h;
    const vec q = f.labelled ? only(t.has_one, mass) : t.t * of.entropy;
    return mul_add(centred + (mass - q), x.h, -q * x.complement);
}

INLINE vec by_element(form f, target t, probability x, slopes of)
{
    const vec u = slope_at(f, t, x, of);
    const vec g = f.activation == LOSS_SIGMOID ? u * x.slope : u;
    return f.entropy ? mul_add(miss_of(f, t, x), of.entropy, g) : g;
}

#endif
