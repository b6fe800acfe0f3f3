/* The matrix a (diag(s) - s s') + b s s' of a softmax s: its diagonal, or its product with a
 * direction. It is the Hessian of every loss that is linear in log s, and softmax's own Jacobian.
 */
#ifndef LOSS_KERNELS_SOFTMAX_CURVATURE_H
#define LOSS_KERNELS_SOFTMAX_CURVATURE_H

#include "kernels/softmax/softmax.h"

typedef struct curvature {
    const softmax *softmax;
    int direction, product; /* matrices; without the first, the second takes the diagonal */
    int slope; /* where the logits are a function of the prediction, its derivative; else negative
                */
    column inner, outer;      /* a and b, which the program sets */
    column at_peak, off_peak; /* the sums of e d where e is 1, and elsewhere */
} curvature;

INLINE void start_jacobian(const softmax *x, int direction, int product, curvature *c)
{
    c->softmax = x;
    c->direction = direction;
    c->product = product;
    c->slope = -1;
}

INLINE void start_hessian(const softmax *x, curvature *c)
{
    start_jacobian(x, DIRECTION, HESSIAN, c);
}

#define scan_direction VARIANT(scan_direction)
#define emit_curvature VARIANT(emit_curvature)

/* These take a curvature. Given a direction, the first must precede the second. */
pass scan_direction, emit_curvature;

#endif
