/* The entropy of a softmax s at temperature T. With d = m - z and its mean D under s,
 *
 *     entropy = log S + D / T,      gradient s (d - D) / T^2.
 *
 * Neither part of the first is negative, so a confident row keeps its digits. */
#ifndef LOSS_KERNELS_SOFTMAX_ENTROPY_H
#define LOSS_KERNELS_SOFTMAX_ENTROPY_H

#include "kernels/softmax/softmax.h"

typedef struct entropy {
    const softmax *softmax; /* normalised, with its exponentials kept */
    column value, mean_distance;
    column scale; /* multiplies the gradient; the program sets it */
} entropy;

#define find_entropy VARIANT(find_entropy)
#define add_entropy_gradient VARIANT(add_entropy_gradient)

void find_entropy(sheet *s, const softmax *x, entropy *h);

/* Takes an entropy, and adds to the GRADIENT matrix. */
pass add_entropy_gradient;

#endif
