/* What the kernels of this folder share. */
#ifndef LOSS_KERNELS_PAIRS_PAIRS_H
#define LOSS_KERNELS_PAIRS_PAIRS_H

#include "kernels/io/whole_rows.h"
#include "kernels/pairs/table.h"
#include "simd/math.h"
#include "simd/sum.h"

#define gaussian_kernel VARIANT(gaussian_kernel)
#define cosine_kernel VARIANT(cosine_kernel)
#define triplet_kernel VARIANT(triplet_kernel)
#define embedding_scratch_bytes VARIANT(embedding_scratch_bytes)
#define run_embeddings VARIANT(run_embeddings)
#define zero_gradients VARIANT(zero_gradients)
#define for_each_row VARIANT(for_each_row)

kernel gaussian_kernel, cosine_kernel, triplet_kernel;

/* One row of each prediction, across the lanes; or a panel, with a row to a lane and a vector to a
 * class. What a row has one of is a vector too: a single row has it in every lane. */
typedef struct embeddings {
    size_t length;  /* in lanes */
    size_t spacing; /* of the vectors, in vectors */
    bool panel, wants_gradients;
    const real *x[MOST_PREDICTIONS];
    real *gradient[MOST_PREDICTIONS]; /* NULL if it is not wanted */
    mask counts;                      /* the rows whose weight is not 0 */
    vec sign;                         /* 1 or -1 */
    vec scale;                        /* of the gradients */
} embeddings;

/* Returns the rows' terms, and writes their gradients. */
typedef vec comparison(const void *job, const embeddings *e);

outcome run_embeddings(const plan *p, const chunk *c, comparison *compare);
size_t embedding_scratch_bytes(const plan *p);
void zero_gradients(const embeddings *e);

/* f(x, argument) for each row, for what no vector function computes. */
vec for_each_row(bool panel, double f(double, double), vec x, double argument);

INLINE vec items(const embeddings *e, const real *x, size_t i, size_t n)
{
    return load_some(x + i * e->spacing, n);
}

INLINE void put_gradient(const embeddings *e, int which, size_t i, size_t n, vec x)
{
    if (e->gradient[which])
        store_some(e->gradient[which] + i * e->spacing, x, n);
}

INLINE vec row_totals(const embeddings *e, const accumulator *a)
{
    return e->panel ? lane_totals(a) : splat(reduce_sum(lane_totals(a)));
}

INLINE vec row_maxima(const embeddings *e, vec x) { return e->panel ? x : splat(reduce_max(x)); }

/* Where a sum of squares may have lost to underflow, or leaves no room for what follows. */
INLINE mask is_extreme_square(vec sum)
{
    const double most = BY_TYPE(0x1p36, 0x1p300);
    return not_equal(clamp(sum, splat(1 / most), splat(most)), sum);
}

#endif
