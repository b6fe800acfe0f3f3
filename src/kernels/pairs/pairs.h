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

kernel gaussian_kernel, cosine_kernel, triplet_kernel;

/* One row of each prediction. */
typedef struct embeddings {
    size_t length;
    const real *x[MOST_PREDICTIONS];
    real *gradient[MOST_PREDICTIONS]; /* NULL if it is not wanted */
    lane sign;                        /* 1 or -1 */
    double scale;                     /* of the gradients */
    bool wants_gradients;
} embeddings;

/* Returns the row's term, and writes its gradients. */
typedef double comparison(const void *job, const embeddings *e);

outcome run_embeddings(const plan *p, const chunk *c, comparison *compare);
size_t embedding_scratch_bytes(const plan *p);

INLINE void put_gradient(const embeddings *e, int which, size_t i, size_t n, vec x)
{
    if (e->gradient[which])
        store_some(e->gradient[which] + i, x, n);
}

INLINE void zero_gradients(const embeddings *e)
{
    for (int k = 0; k < MOST_PREDICTIONS; k++)
        if (e->gradient[k])
            fill(e->gradient[k], e->length, splat(0));
}

INLINE double row_total(const accumulator *a) { return reduce_sum(lane_totals(a)); }

/* Whether a sum of squares has lost nothing to underflow, and leaves room for what follows. */
INLINE bool is_moderate_square(double sum)
{
    return sum >= BY_TYPE(0x1p-36, 0x1p-300) && sum <= BY_TYPE(0x1p36, 0x1p300);
}

#endif
