/* The losses of one float, worked out in double: MPFR would need days for all floats. A block of
 * predictions shares its calls to libm between all losses, and the rest is vectorised. */
#ifndef TESTS_DOUBLES_H
#define TESTS_DOUBLES_H

#include "reference/problem.h"

enum { BLOCK = 512, ORDERS = 3 }; /* a term and its two derivatives */

typedef struct block {
    float z[BLOCK];
    /* Of a = |z|: e^-a, that less 1, log(1 + e^-a), e^(-a/2); if a <= 1, log a, log(1 - a). */
    double e[BLOCK], less_one[BLOCK], softplus[BLOCK], root[BLOCK];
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

/* For a target of 0 or 1 and default options. NULL for a loss that is no function of one float. */
typedef void sweeper(const block *restrict b, double t, expectations *restrict out);
extern sweeper *sweeper_of[LOSS_COUNT];

/* ---- What the definitions in losses/ are written with ---- */

#define SWEPT static inline __attribute__((always_inline))

/* So large that a formula gives its limit, and so small that its square is finite. */
#define FAR 1e100

typedef struct point {
    double z, t, e, less_one, softplus, root, log, log_complement;
} point;

typedef struct sized {
    double value, size;
} sized;

typedef struct estimate {
    sized loss, gradient, hessian;
} estimate;

SWEPT sized plain(double x) { return (sized){x, fabs(x)}; }
SWEPT sized total(sized a, sized b) { return (sized){a.value + b.value, a.size + b.size}; }
SWEPT sized multiple(double k, sized x) { return (sized){k * x.value, fabs(k) * x.size}; }
SWEPT sized difference(double a, double b) { return total(plain(a), plain(-b)); }
SWEPT estimate plain_estimate(double loss, double gradient, double hessian)
{
    return (estimate){plain(loss), plain(gradient), plain(hessian)};
}

/* For an exponent a that is itself rounded, the bound is (8 + 2 |a|) epsilons. */
SWEPT sized of_exponent(sized x, double a)
{
    return (sized){x.value, x.size * (1 + least(fabs(a), 1000) / 4)};
}

/* The probabilities that a logit gives to the target and against it, and minus their logarithms. */
typedef struct odds {
    double sign, hit, miss, entropy, miss_entropy;
} odds;

SWEPT odds odds_of(point x)
{
    const double sign = 2 * x.t - 1;
    const double margin = sign * x.z;
    const double large = 1 / (1 + x.e);
    return (odds){sign, margin < 0 ? x.e * large : large, margin < 0 ? large : x.e * large,
                  x.softplus + most(-margin, 0), x.softplus + most(margin, 0)};
}

SWEPT void put(expectations *out, int order, size_t i, sized x)
{
    out->value[order][i] = x.value;
    out->size[order][i] = x.size;
}

SWEPT void tabulate(estimate (*f)(point), const block *restrict b, double t,
                    expectations *restrict out)
{
    for (size_t i = 0; i < BLOCK; i++) {
        const estimate y = f((point){most(least(b->z[i], FAR), -FAR), t, b->e[i], b->less_one[i],
                                     b->softplus[i], b->root[i], b->log[i], b->log_complement[i]});
        put(out, 0, i, y.loss);
        put(out, 1, i, y.gradient);
        put(out, 2, i, y.hessian);
    }
}

/* Defines the catalogue's loss of this name, as an expression in the point x. */
#define SWEEP(name, ...)                                                                    \
    SWEPT estimate estimate_##name(point x) { return __VA_ARGS__; }                         \
    static void sweep_##name(const block *restrict b, double t, expectations *restrict out) \
    {                                                                                       \
        tabulate(estimate_##name, b, t, out);                                               \
    }                                                                                       \
    __attribute__((constructor)) static void add_sweep_##name(void)                         \
    {                                                                                       \
        sweeper_of[ID_##name] = sweep_##name;                                               \
    }                                                                                       \
    extern sweeper *sweeper_of[] /* NOLINT: takes the semicolon */

#endif
