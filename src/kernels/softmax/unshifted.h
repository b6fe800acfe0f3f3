/* Softmax cross-entropy's scan for moderate logits with labels, which needs no maximum: e is the
 * exponential of the logit itself, and the label stands in for the peak. Its rest is then the other
 * classes' sum over its own e, so a confident row keeps its digits, and no exponent is rounded. */
#ifndef LOSS_KERNELS_SOFTMAX_UNSHIFTED_H
#define LOSS_KERNELS_SOFTMAX_UNSHIFTED_H

#include "kernels/softmax/statistics.h"

/* Fills the statistics of a plan that has labels and needs only e. Off the labels, `unit` times the
 * exponentials is exp(z - peak). Returns false, with the logits as they were, if the sheet or any
 * row is unsuitable. */
#define try_unshifted_scan VARIANT(try_unshifted_scan)
bool try_unshifted_scan(sheet *s, statistics *x, real *unit);

#endif
