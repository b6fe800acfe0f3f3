/* The reference's definition of a single term. */
#ifndef TESTS_FORMULAS_H
#define TESTS_FORMULAS_H

#include "reference/problem.h"
#include "reference/real.h"

/* An activation's output h, its complement c = 1 - h, and their logarithms. */
typedef struct probability {
    real h, c, log_h, log_c;
} probability;

/* What the problem says of one element. */
typedef struct element {
    double z, t, direction, sample_weight, class_weight, pos_weight, level;
} element;

/* A term, its first two derivatives by z (by the logit of h, under softmax), and, for the functions
 * that combine with softmax, those by log h. */
typedef struct term {
    real loss, gradient, hessian;
    real by_log, by_log2;
} term;

/* x, with the error that it may have outside the normal range of the problem's arithmetic. */
real in_range(const problem *p, real x);
/* e^a where the exponent is itself rounded. */
real rounded_exp(const problem *p, real a);
/* The derivative of tanh, 1 / cosh^2 x, where x is itself rounded. */
real tanh_slope(const problem *p, real x);
probability sigmoid(const problem *p, real z);

/* The coefficient q of a loss with a term per row, in which `unmasked` classes share smoothing. */
real target_mass(const problem *p, const element *e, size_t unmasked);

/* Squared errors and cross-entropies of an activation's output. */
term activated_term(const problem *p, const element *e, real q, probability s);
/* Any function without an activation. */
term plain_term(const problem *p, const element *e, real q);

#endif
