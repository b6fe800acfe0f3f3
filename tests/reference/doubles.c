#include "reference/doubles.h"

sweeper *sweeper_of[LOSS_COUNT];

void prepare_block(block *b)
{
    for (size_t i = 0; i < BLOCK; i++) {
        const double a = least(fabsf(b->z[i]), FAR);
        const double e = exp(-least(a, 200)); /* which float cannot tell from 0 */
        b->less_one[i] = a < 1 ? expm1(-a) : e - 1;
        b->e[i] = a < 200 ? e : 1 / (FAR * FAR);
        b->softplus[i] = a < 40 ? log1p(e) : b->e[i];
        b->root[i] = sqrt(b->e[i]);
        b->log[i] = a <= 1 ? log(most(a, FLT_MIN)) : NAN;
        b->log_complement[i] = a < 1 ? log1p(-a) : (FLT_MIN_EXP - 1) * log(2);
    }
}
