/* What the definitions of single terms, in losses/, are written with. */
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
    real by_teacher_log; /* the same by the log of a teacher's h */
} term;

/* What the rest of its row says of it. */
typedef struct context {
    real q;                 /* target_mass, for a loss with a term per row */
    probability s, teacher; /* after an activation; the second if the target holds logits */
    element labelled;       /* the row's element at its label, if it has one */
} context;

typedef term formula(const problem *p, const element *e, const context *c);
extern formula *formula_of[LOSS_COUNT];

/* Defines the term of the catalogue's loss of this name, as an expression in p, e and c. */
#define REFERENCE(name, ...)                                                         \
    static term formula_##name(const problem *p, const element *e, const context *c) \
    {                                                                                \
        (void)p, (void)e, (void)c;                                                   \
        return __VA_ARGS__;                                                          \
    }                                                                                \
    __attribute__((constructor)) static void define_##name(void)                     \
    {                                                                                \
        formula_of[ID_##name] = formula_##name;                                      \
    }                                                                                \
    extern formula *formula_of[] /* NOLINT: takes the semicolon */

term make(real loss, real gradient, real hessian);

real square(real x);
real scaled(double a, real x);
/* a - b, as if it were an input. */
real minus(double a, double b);
real absolute(real x);
real at_least(real x, double floor);

/* x, with the error that it may have outside the normal range of the problem's arithmetic. */
real in_range(const problem *p, real x);
/* e^a for an exact exponent. */
real exponential(const problem *p, real a);
/* e^a where the exponent is itself rounded. */
real rounded_exp(const problem *p, real a);
/* The derivative of tanh, 1 / cosh^2 x, where x is itself rounded. */
real tanh_slope(const problem *p, real x);
probability sigmoid(const problem *p, real z);

/* The coefficient q of a loss with a term per row, in which `unmasked` classes share smoothing. */
real target_mass(const problem *p, const element *e, size_t unmasked);

/* (1 - s) t + s / K */
real smoothed(const problem *p, real t, double classes);

/* A cross-entropy is -a log h - b log(1 - h). */
typedef struct coefficients {
    real a, b;
} coefficients;

real entropy(coefficients k, real log_h, real log_c);
/* Its derivatives by log h leave out b. */
term entropy_term(coefficients k, probability s);
/* total h - part, where total = part + rest. It is no difference when the rest is 0. */
real entropy_slope(probability s, real part, real rest);

#endif
