/* The sigmoid by itself. Its result leaves as a gradient: that of softplus, or of t sigmoid(z). */
#include "kernels/sigmoid.h"

INLINE term forward(element x, const parameters *p UNUSED)
{
    return (term){.gradient = sigmoid(x).h};
}

INLINE term backward(element x, const parameters *p UNUSED)
{
    const probability s = sigmoid(x);
    return (term){.gradient = times(x.t, s.h * s.complement)};
}

void KERNEL(sigmoid)(elements *e)
{
    stage_odds(e);
    evaluate(e, forward, ARITHMETIC);
}

void KERNEL(sigmoid_backward)(elements *e)
{
    stage_odds(e);
    evaluate(e, backward, ARITHMETIC);
}
