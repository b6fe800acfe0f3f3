/* The losses of one float, worked out in double: MPFR would need days for all floats. A block of
 * predictions shares its calls to libm between all losses, and the rest is vectorised. */
#ifndef TESTS_DOUBLES_H
#define TESTS_DOUBLES_H

#include "reference/problem.h"

enum { BLOCK = 512, ORDERS = 3 }; /* a term and its two derivatives */

typedef struct block {
    float z[BLOCK];
    /* Of a = |z|: e^-a, log(1 + e^-a), e^(-a/2), log cosh a, tanh a; if a <= 1, log a, log(1 - a).
     */
    double e[BLOCK], softplus[BLOCK], root[BLOCK], log_cosh[BLOCK], tanh[BLOCK];
    double log[BLOCK], log_complement[BLOCK];
} block;

/* As in real.h, a result may be off by BOUND epsilons of its size. */
typedef struct expectations {
    double value[ORDERS][BLOCK], size[ORDERS][BLOCK];
} expectations;

/* Unlike fmin and fmax, these vectorise, and keep a NaN in their first argument. */
static inline double least(double a, double b) { return a > b ? b : a; }
static inline double most(double a, double b) { return a < b ? b : a; }

/* Fills in all but z. Changing the signs of z does not affect it. */
void prepare_block(block *b);
/* For a target of 0 or 1 and default options. */
void expect_block(const objective *l, const block *b, double t, expectations *out);

#endif
