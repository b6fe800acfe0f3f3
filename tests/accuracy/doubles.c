#include "doubles.h"

#include <float.h>
#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define LN_2 0.69314718055994531

/* So large that a formula gives its limit, and so small that its square is finite. */
#define FAR 1e100

void prepare_block(block *b)
{
    for (size_t i = 0; i < BLOCK; i++) {
        const double a = least(fabsf(b->z[i]), FAR);
        const double e = exp(-least(a, 200)); /* which float cannot tell from 0 */
        const double less_one = a < 1 ? expm1(-a) : e - 1;
        b->e[i] = a < 200 ? e : 1 / (FAR * FAR);
        b->softplus[i] = a < 40 ? log1p(e) : b->e[i];
        b->root[i] = sqrt(b->e[i]);
        b->log_cosh[i] = a < 20 ? log1p(less_one * less_one / (2 * e)) : a - LN_2;
        b->tanh[i] = -less_one * (1 + e) / (1 + e * e);
        b->log[i] = a <= 1 ? log(most(a, FLT_MIN)) : NAN;
        b->log_complement[i] = a < 1 ? log1p(-a) : (FLT_MIN_EXP - 1) * LN_2;
    }
}

typedef struct point {
    double z, t, e, softplus, root, log_cosh, tanh, log, log_complement;
} point;

typedef struct sized {
    double value, size;
} sized;

typedef struct term {
    sized loss, gradient, hessian;
} term;

INLINE sized plain(double x) { return (sized){x, fabs(x)}; }
INLINE sized sum(sized a, sized b) { return (sized){a.value + b.value, a.size + b.size}; }
INLINE sized scaled(double k, sized x) { return (sized){k * x.value, fabs(k) * x.size}; }
INLINE sized difference(double a, double b) { return sum(plain(a), plain(-b)); }
INLINE term plain_term(double loss, double gradient, double hessian)
{
    return (term){plain(loss), plain(gradient), plain(hessian)};
}

/* For an exponent a that is itself rounded, the bound is (8 + 2 |a|) epsilons. */
INLINE sized with_exponent(sized x, double a)
{
    return (sized){x.value, x.size * (1 + least(fabs(a), 1000) / 4)};
}

/* The probabilities that a logit gives to the target and against it, and minus their logarithms. */
typedef struct odds {
    double sign, hit, miss, entropy, miss_entropy;
} odds;

INLINE odds odds_of(point x)
{
    const double sign = 2 * x.t - 1;
    const double margin = sign * x.z;
    const double large = 1 / (1 + x.e);
    return (odds){sign, margin < 0 ? x.e * large : large, margin < 0 ? large : x.e * large,
                  x.softplus + most(-margin, 0), x.softplus + most(margin, 0)};
}

INLINE term sigmoid(point x) { return plain_term(0, odds_of(x).hit, 0); }

INLINE term logistic(point x)
{
    const odds s = odds_of(x);
    return plain_term(s.entropy, -s.sign * s.miss, s.hit * s.miss);
}

INLINE term sigmoid_half_squared(point x)
{
    const odds s = odds_of(x);
    const double slope = s.hit * s.miss;
    const sized bend = sum(plain(slope), scaled(s.miss, difference(s.hit, s.miss)));
    return (term){plain(s.miss * s.miss / 2), plain(-s.sign * s.miss * slope), scaled(slope, bend)};
}

INLINE term twice(term y)
{
    return (term){scaled(2, y.loss), scaled(2, y.gradient), scaled(2, y.hessian)};
}

INLINE term sigmoid_squared(point x) { return twice(sigmoid_half_squared(x)); }

INLINE term focal(point x)
{
    const odds s = odds_of(x);
    const double factor = s.miss * s.miss;
    const double exponent = 2 * s.miss_entropy;
    const sized bend = sum(scaled(2 * s.hit * s.entropy, difference(2 * s.hit, s.miss)),
                           plain(5 * s.hit * s.miss));
    return (term){
        with_exponent(plain(factor * s.entropy), exponent),
        with_exponent(plain(-s.sign * factor * (2 * s.hit * s.entropy + s.miss)), exponent),
        with_exponent(scaled(factor, bend), exponent)};
}

INLINE term on_probability(point x)
{
    const double over_h = 1 / most(x.t == 1 ? x.z : 1 - x.z, FLT_MIN);
    return plain_term(x.t == 1 ? -x.log : -x.log_complement, (1 - 2 * x.t) * over_h,
                      over_h * over_h);
}

/* These are functions of the residual, for which the target 0 stands for all. */
INLINE double sign_of(double r) { return r > 0 ? 1 : r < 0 ? -1 : 0; }
INLINE term half_squared(point x) { return plain_term(x.z * x.z / 2, x.z, 1); }
INLINE term squared(point x) { return twice(half_squared(x)); }
INLINE term l1(point x) { return plain_term(fabs(x.z), sign_of(x.z), 0); }
INLINE term median(point x) { return plain_term(fabs(x.z) / 2, sign_of(x.z) / 2, 0); }

INLINE term huber(point x)
{
    const double a = fabs(x.z);
    return plain_term(a <= 1 ? a * a / 2 : a - 0.5, a <= 1 ? x.z : sign_of(x.z), a <= 1 ? 1 : 0);
}

INLINE term log_cosh(point x)
{
    const double sech = 2 * x.e / (1 + x.e * x.e);
    return (term){plain(x.log_cosh), plain(sign_of(x.z) * x.tanh),
                  with_exponent(plain(sech * sech), x.z)};
}

INLINE term poisson(point x)
{
    const double mean = x.z < 0 ? x.e : 1 / x.e;
    return (term){difference(mean, x.t * x.z), difference(mean, x.t), plain(mean)};
}

INLINE term gamma_deviance(point x)
{
    const double ratio = x.z < 0 ? 1 / x.e : x.e;
    return (term){difference(ratio, -x.z), difference(1, ratio), plain(ratio)};
}

INLINE term tweedie(point x)
{
    const double inverse = 1 / x.root;
    const sized a = with_exponent(plain(x.z < 0 ? x.root : inverse), x.z / 2);
    const sized b = with_exponent(plain(x.t * (x.z < 0 ? inverse : x.root)), x.z / 2);
    /* Half of an exponential that overflows is not promised. */
    const sized both = sum(a, b);
    return (term){scaled(2, both), sum(a, scaled(-1, b)),
                  (sized){both.value / 2, both.value > FLT_MAX / 2 ? FAR : both.size / 2}};
}

INLINE term hinge(point x)
{
    const double margin = most(1 - (2 * x.t - 1) * x.z, 0);
    return plain_term(margin, margin > 0 ? 1 - 2 * x.t : 0, 0);
}

INLINE term squared_hinge(point x)
{
    const double margin = hinge(x).loss.value;
    return plain_term(margin * margin, 2 * (1 - 2 * x.t) * margin, margin > 0 ? 2 : 0);
}

INLINE void put(expectations *out, int order, size_t i, sized x)
{
    out->value[order][i] = x.value;
    out->size[order][i] = x.size;
}

INLINE void tabulate(term (*f)(point), const block *restrict b, double t,
                     expectations *restrict out)
{
    for (size_t i = 0; i < BLOCK; i++) {
        const term y =
            f((point){most(least(b->z[i], FAR), -FAR), t, b->e[i], b->softplus[i], b->root[i],
                      b->log_cosh[i], b->tanh[i], b->log[i], b->log_complement[i]});
        put(out, 0, i, y.loss);
        put(out, 1, i, y.gradient);
        put(out, 2, i, y.hessian);
    }
}

void expect_block(const objective *l, const block *restrict b, double t, expectations *restrict out)
{
    const bool logits = l->activation == LOSS_SIGMOID;
    switch (l->function) {
    case LOSS_SQUARED_ERROR:
        logits ? tabulate(sigmoid_squared, b, t, out) : tabulate(squared, b, t, out);
        break;
    case LOSS_HALF_SQUARED_ERROR:
        logits ? tabulate(sigmoid_half_squared, b, t, out) : tabulate(half_squared, b, t, out);
        break;
    case LOSS_BINARY_CROSS_ENTROPY:
    case LOSS_CATEGORICAL_CROSS_ENTROPY:
        logits ? tabulate(logistic, b, t, out) : tabulate(on_probability, b, t, out);
        break;
    case LOSS_L1:
        tabulate(l1, b, t, out);
        break;
    case LOSS_HUBER:
        tabulate(huber, b, t, out);
        break;
    case LOSS_LOG_COSH:
        tabulate(log_cosh, b, t, out);
        break;
    case LOSS_QUANTILE:
        tabulate(median, b, t, out);
        break;
    case LOSS_POISSON:
        tabulate(poisson, b, t, out);
        break;
    case LOSS_GAMMA:
        tabulate(gamma_deviance, b, t, out);
        break;
    case LOSS_TWEEDIE:
        tabulate(tweedie, b, t, out);
        break;
    case LOSS_HINGE:
        tabulate(hinge, b, t, out);
        break;
    case LOSS_SQUARED_HINGE:
        tabulate(squared_hinge, b, t, out);
        break;
    case LOSS_SIGMOID_FOCAL:
        tabulate(focal, b, t, out);
        break;
    default:
        tabulate(sigmoid, b, t, out);
    }
}
