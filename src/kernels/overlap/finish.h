/* From sums to terms and slopes, a cell to a lane. With N = I + smooth / 2, E = alpha FP + beta FN
 * and D = N + E, a term is E / D, and its gradient by p is ((1 - t) alpha N - t (beta N + E)) /
 * D^2. If the errors are squared, it is (2 alpha N (p - t) - t E) / D^2. */
#ifndef LOSS_KERNELS_OVERLAP_FINISH_H
#define LOSS_KERNELS_OVERLAP_FINISH_H

#include "core/kahan.h"
#include "kernels/overlap/element.h"
#include "simd/sum.h"

/* What the cells of a table share, and their parts of the means so far. */
typedef struct finishing {
    vec alpha, beta, half_smooth, by_absent, by_present;
    bool skips_absent, has_entropy;
    double per_term, per_entropy; /* of the gradient, if the divisors are known */
    accumulator parts[MEAN_PARTS];
} finishing;

/* A mean is 0 if its weights are. */
INLINE double reciprocal(double divisor) { return divisor == 0 ? 0 : fmin(1 / divisor, DBL_MAX); }

INLINE finishing start_finishing(const plan *p, const double *whole)
{
    const loss_dice_job *job = job_of(p);
    const double scale = p->parameters.gradient_scale;
    return (finishing){splat(job->alpha),
                       splat(job->beta),
                       splat(job->smooth / 2),
                       splat(job->squared ? 2 * job->alpha : job->alpha),
                       splat(job->squared ? 0 : job->beta),
                       job->skip_absent,
                       job->ce_weight != 0,
                       whole ? reciprocal(whole[TERMS_DIVISOR]) * scale : 0,
                       whole ? reciprocal(whole[ENTROPY_DIVISOR]) * job->ce_weight * scale : 0};
}

typedef struct quotient {
    vec n, e, d;
    mask occurs; /* the class, among the targets */
} quotient;

INLINE quotient quotient_of(const finishing *f, const vec sum[CELL_SUMS])
{
    const vec n = sum[INTERSECTION] + f->half_smooth;
    const vec e = f->alpha * sum[FALSE_POSITIVES] + f->beta * sum[FALSE_NEGATIVES];
    return (quotient){n, e, n + e, is_nonzero(sum[INTERSECTION] + sum[FALSE_NEGATIVES])};
}

/* Adds the k-th vector of cells to the means, and returns their terms' weights. The first
 * `excluded` lanes have no term. */
INLINE vec add_cells(finishing *f, quotient q, vec term, const vec sum[CELL_SUMS], vec class_weight,
                     size_t excluded, size_t k)
{
    vec weight = f->skips_absent ? only(q.occurs, class_weight) : class_weight;
    if (excluded)
        weight = choose(first_lanes(excluded), splat(0), weight);
    add(&f->parts[TERMS_SUM], times(weight, term), k);
    add(&f->parts[TERMS_DIVISOR], weight, k);
    if (f->has_entropy) {
        const vec mass = times(class_weight, sum[ENTROPY_WEIGHT]);
        add(&f->parts[ENTROPY_SUM], only(is_nonzero(mass), class_weight * sum[ENTROPY]), k);
        add(&f->parts[ENTROPY_DIVISOR], mass, k);
    }
    return weight;
}

/* The sizes of a term's slopes, given 1 / D. The one where the class is present is negative. */
INLINE slopes slopes_of(const finishing *f, quotient q, vec term, vec inverse)
{
    const vec overlap = q.n * inverse;
    return (slopes){f->by_absent * overlap * inverse,
                    only(q.occurs, (f->by_present * overlap + term) * inverse)};
}

INLINE void end_finishing(const finishing *f, means *to)
{
#pragma GCC unroll 4
    for (int j = 0; j < MEAN_PARTS; j++)
        if (j < ENTROPY_SUM || f->has_entropy)
            add_compensated(to->part + j, to->compensation + j, grand_total(&f->parts[j]));
}

#endif
