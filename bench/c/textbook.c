/* The loops that a C programmer would write, for -O3 -march=native -ffast-math to vectorise. */
#include <tgmath.h>

#include "baselines.h"

#define INLINE static inline __attribute__((always_inline))

static const real half = 0.5F;

typedef struct term {
    real loss, gradient;
} term;

typedef term (*formula)(real z, real t);

/* ---- Formulas -------------------------------------------------------------------------------- */

INLINE real logistic(real z) { return 1 / (1 + exp(-z)); }
INLINE real sign(real x) { return x > 0 ? 1 : -1; }

INLINE term squared(real h, real t) { return (term){(h - t) * (h - t), 2 * (h - t)}; }
INLINE term half_squared_term(real h, real t) { return (term){half * (h - t) * (h - t), h - t}; }
INLINE term categorical(real h, real t) { return (term){-t * log(h), -t / h}; }
INLINE term absolute(real h, real t) { return (term){fabs(h - t), sign(h - t)}; }
INLINE term median(real h, real t) { return (term){half * fabs(h - t), half * sign(h - t)}; }
INLINE term log_cosh_term(real h, real t) { return (term){log(cosh(h - t)), tanh(h - t)}; }
INLINE term poisson_term(real z, real t) { return (term){exp(z) - t * z, exp(z) - t}; }
INLINE term gamma_term(real z, real t) { return (term){z + t * exp(-z), 1 - t * exp(-z)}; }
INLINE term kl_term(real h, real t) { return (term){t * (log(t) - h), -t}; }
INLINE term sigmoid_output(real z, real t) { return (term){0 * t, logistic(z)}; }
INLINE term upstream(real h, real t) { return (term){0 * h, t}; }
INLINE term negated(real h, real t) { return (term){-t * h, -t}; }

INLINE term bernoulli(real h, real t)
{
    return (term){-t * log(h) - (1 - t) * log(1 - h), (h - t) / (h * (1 - h))};
}

INLINE term bernoulli_logit(real z, real t)
{
    const real e = exp(-fabs(z));
    return (term){fmax(z, (real)0) - t * z + log(1 + e), (z > 0 ? 1 : e) / (1 + e) - t};
}

INLINE term huber_term(real h, real t)
{
    const real c = fmin(fmax(h - t, (real)-1), (real)1);
    return (term){c * (h - t - half * c), c};
}

INLINE term tweedie_term(real z, real t)
{
    const real up = exp(half * z), down = t * exp(-half * z);
    return (term){2 * (up + down), up - down};
}

INLINE term hinge_term(real h, real t)
{
    const real gap = 1 - sign(t) * h;
    return (term){fmax(gap, (real)0), gap > 0 ? -sign(t) : 0};
}

INLINE term squared_hinge_term(real h, real t)
{
    const real gap = fmax(1 - sign(t) * h, (real)0);
    return (term){gap * gap, -2 * sign(t) * gap};
}

INLINE term focal_term(real z, real t)
{
    const term ce = bernoulli_logit(z, t);
    const real s = ce.gradient + t, miss = s * (1 - t) + (1 - s) * t;
    return (term){miss * miss * ce.loss,
                  miss * (miss * ce.gradient + 2 * (1 - 2 * t) * s * (1 - s) * ce.loss)};
}

/* ---- Loops ----------------------------------------------------------------------------------- */

/* The sum of f(z, t), or of f(sigmoid(z), t), over all elements, divided by `terms`. */
INLINE double sum_over(const batch *b, formula f, int through_sigmoid, size_t terms)
{
    const real *restrict z = b->prediction, *restrict t = b->target ? b->target : z;
    real *restrict g = b->gradient;
    const real scale = 1 / (real)terms;
    real sum = 0;
    for (size_t i = 0, n = b->rows * b->classes; i < n; i++) {
        const real h = through_sigmoid ? logistic(z[i]) : z[i];
        const term y = f(h, t[i]);
        sum += y.loss;
        g[i] = scale * y.gradient * (through_sigmoid ? h * (1 - h) : 1);
    }
    return sum * scale;
}

INLINE double mean(const batch *b, formula f) { return sum_over(b, f, 0, b->rows * b->classes); }

INLINE real maximum(const real *z, size_t n)
{
    real top = z[0];
    for (size_t k = 0; k < n; k++)
        top = z[k] > top ? z[k] : top;
    return top;
}

/* Writes scale * softmax(z) and returns logsumexp(z). */
INLINE real softmax_row(const real *restrict z, real *restrict s, size_t n, real scale)
{
    const real top = maximum(z, n);
    real sum = 0;
    for (size_t k = 0; k < n; k++) {
        s[k] = exp(z[k] - top);
        sum += s[k];
    }
    for (size_t k = 0; k < n; k++)
        s[k] *= scale / sum;
    return top + log(sum);
}

/* The sum of f(softmax(z), t) over all elements, divided by `terms`. */
INLINE double through_softmax(const batch *b, formula f, size_t terms)
{
    const size_t n = b->classes;
    const real *restrict z = b->prediction, *restrict t = b->target;
    real *restrict g = b->gradient;
    const real scale = 1 / (real)terms;
    real sum = 0;
    for (size_t i = 0; i < b->rows; i++, z += n, t += n, g += n) {
        real inner = 0;
        softmax_row(z, g, n, 1);
        for (size_t k = 0; k < n; k++) {
            const term y = f(g[k], t[k]);
            sum += y.loss;
            inner += g[k] * y.gradient;
        }
        for (size_t k = 0; k < n; k++)
            g[k] *= scale * (f(g[k], t[k]).gradient - inner);
    }
    return sum * scale;
}

/* The mean over rows of f(h, 1) at the label. */
INLINE double at_labels(const batch *b, formula f)
{
    const real *restrict h = b->prediction;
    real *restrict g = b->gradient;
    const real scale = 1 / (real)b->rows;
    real sum = 0;
    for (size_t i = 0, n = b->rows * b->classes; i < n; i++)
        g[i] = 0;
    for (size_t i = 0; i < b->rows; i++) {
        const size_t at = i * b->classes + (size_t)b->label[i];
        const term y = f(h[at], 1);
        sum += y.loss;
        g[at] = scale * y.gradient;
    }
    return sum * scale;
}

typedef struct row {
    const real *restrict z, *restrict t;
    real *restrict g, *restrict scratch;
    size_t n, label;
    real scale;
} row;

/* The mean of f over the rows. */
INLINE double by_row(const batch *b, real (*f)(row r))
{
    const size_t n = b->classes;
    const real *z = b->prediction, *t = b->target ? b->target : z;
    const real scale = 1 / (real)b->rows;
    real *g = b->gradient, sum = 0;
    for (size_t i = 0; i < b->rows; i++)
        sum += f((row){z + i * n, t + i * n, g + i * n, b->scratch, n, b->label ? b->label[i] : 0,
                       scale});
    return sum * scale;
}

/* ---- Rows ------------------------------------------------------------------------------------ */

INLINE real label_row(row r)
{
    const real log_sum = softmax_row(r.z, r.g, r.n, r.scale);
    r.g[r.label] -= r.scale;
    return log_sum - r.z[r.label];
}

INLINE real dense_row(row r)
{
    const real log_sum = softmax_row(r.z, r.g, r.n, r.scale);
    real loss = 0;
    for (size_t k = 0; k < r.n; k++) {
        loss += r.t[k] * (log_sum - r.z[k]);
        r.g[k] -= r.scale * r.t[k];
    }
    return loss;
}

INLINE real distillation_row(row r)
{
    const real teacher_log_sum = softmax_row(r.t, r.g, r.n, 1), top = maximum(r.z, r.n);
    real *restrict student = r.scratch, sum = 0, loss = 0;
    for (size_t k = 0; k < r.n; k++) {
        student[k] = exp(r.z[k] - top);
        sum += student[k];
    }
    for (size_t k = 0; k < r.n; k++) {
        loss += r.g[k] * (r.t[k] - r.z[k]);
        r.g[k] = r.scale * (student[k] / sum - r.g[k]);
    }
    return loss + top + log(sum) - teacher_log_sum;
}

INLINE real softmax_output_row(row r)
{
    softmax_row(r.z, r.g, r.n, 1);
    return 0;
}

INLINE real log_softmax_row(row r)
{
    const real top = maximum(r.z, r.n);
    real sum = 0;
    for (size_t k = 0; k < r.n; k++)
        sum += exp(r.z[k] - top);
    for (size_t k = 0; k < r.n; k++)
        r.g[k] = r.z[k] - top - log(sum);
    return 0;
}

INLINE real log_softmax_backward_row(row r)
{
    real sum = 0;
    for (size_t k = 0; k < r.n; k++)
        sum += r.t[k];
    softmax_row(r.z, r.g, r.n, sum);
    for (size_t k = 0; k < r.n; k++)
        r.g[k] = r.t[k] - r.g[k];
    return 0;
}

/* ---- The list -------------------------------------------------------------------------------- */

INLINE size_t elements(const batch *b) { return b->rows * b->classes; }

static double mse(const batch *b) { return mean(b, squared); }
static double half_squared(const batch *b) { return mean(b, half_squared_term); }
static double bce(const batch *b) { return mean(b, bernoulli); }
static double bce_logits(const batch *b) { return mean(b, bernoulli_logit); }
static double l1(const batch *b) { return mean(b, absolute); }
static double huber(const batch *b) { return mean(b, huber_term); }
static double log_cosh(const batch *b) { return mean(b, log_cosh_term); }
static double quantile(const batch *b) { return mean(b, median); }
static double poisson(const batch *b) { return mean(b, poisson_term); }
static double gamma_loss(const batch *b) { return mean(b, gamma_term); }
static double tweedie(const batch *b) { return mean(b, tweedie_term); }
static double hinge(const batch *b) { return mean(b, hinge_term); }
static double squared_hinge(const batch *b) { return mean(b, squared_hinge_term); }
static double focal(const batch *b) { return mean(b, focal_term); }
static double cce(const batch *b) { return at_labels(b, categorical); }
static double cce_dense(const batch *b) { return sum_over(b, categorical, 0, b->rows); }
static double nll_dense(const batch *b) { return sum_over(b, negated, 0, b->rows); }
static double nll(const batch *b) { return at_labels(b, negated); }
static double kl(const batch *b) { return sum_over(b, kl_term, 0, b->rows); }
static double kl_logits(const batch *b) { return by_row(b, distillation_row); }
static double softmax_ce(const batch *b) { return by_row(b, label_row); }
static double softmax_ce_dense(const batch *b) { return by_row(b, dense_row); }
static double sigmoid_mse(const batch *b) { return sum_over(b, squared, 1, elements(b)); }
static double sigmoid_half(const batch *b)
{
    return sum_over(b, half_squared_term, 1, elements(b));
}
static double sigmoid_cce(const batch *b) { return at_labels(b, bernoulli_logit); }
static double sigmoid_cce_dense(const batch *b) { return sum_over(b, categorical, 1, b->rows); }
static double softmax_half(const batch *b)
{
    return through_softmax(b, half_squared_term, elements(b));
}
static double softmax_mse(const batch *b) { return through_softmax(b, squared, elements(b)); }
static double softmax_bce(const batch *b) { return through_softmax(b, bernoulli, elements(b)); }
static double sigmoid(const batch *b) { return sum_over(b, sigmoid_output, 0, 1); }
static double sigmoid_backward(const batch *b) { return sum_over(b, upstream, 1, 1); }
static double softmax(const batch *b) { return by_row(b, softmax_output_row); }
static double softmax_backward(const batch *b) { return through_softmax(b, upstream, 1); }
static double log_softmax(const batch *b) { return by_row(b, log_softmax_row); }
static double log_softmax_backward(const batch *b) { return by_row(b, log_softmax_backward_row); }

const textbook_loop TEXTBOOK[LOSS_COUNT][TARGET_KINDS] = {
    [ID_mse] = {{mse}},
    [ID_sigmoid_mse] = {{sigmoid_mse, {.exp = 1}}},
    [ID_softmax_mse] = {{softmax_mse, {.exp2 = 1}}},
    [ID_half_squared_error] = {{half_squared}},
    [ID_sigmoid_half_squared_error] = {{sigmoid_half, {.exp = 1}}},
    [ID_softmax_half_squared_error] = {{softmax_half, {.exp2 = 1}}},
    [ID_binary_cross_entropy] = {{bce}, {bce, {.log = 2}}},
    [ID_binary_cross_entropy_with_logits] = {{bce_logits, {.exp = 1}}, {bce_logits, {.exp = 1}}},
    [ID_softmax_binary_cross_entropy] = {{softmax_bce, {.exp2 = 1, .log = 1}}},
    [ID_categorical_cross_entropy] = {{cce}, {cce_dense, {.log = 1}}},
    [ID_sigmoid_categorical_cross_entropy] = {{sigmoid_cce},
                                              {sigmoid_cce_dense, {.exp = 1, .log = 1}}},
    [ID_softmax_cross_entropy] = {{softmax_ce, {.exp2 = 1}}, {softmax_ce_dense, {.exp2 = 1}}},
    [ID_nll] = {{nll}, {nll_dense}},
    [ID_kl_divergence] = {{kl, {.log = 1}}},
    [ID_kl_divergence_with_logits] = {{kl_logits, {.exp2 = 2}}},
    [ID_l1] = {{l1}},
    [ID_huber] = {{huber}},
    [ID_log_cosh] = {{log_cosh, {.exp = 1}}},
    [ID_quantile] = {{quantile}},
    [ID_poisson] = {{poisson, {.exp = 1}}},
    [ID_gamma] = {{gamma_loss, {.exp = 1}}},
    [ID_tweedie] = {{tweedie, {.exp2 = 1}}},
    [ID_hinge] = {{hinge}},
    [ID_squared_hinge] = {{squared_hinge}},
    [ID_sigmoid_focal] = {{focal, {.exp = 1, .log = 1}}, {focal, {.exp = 1, .log = 1}}},
    [ID_sigmoid] = {{sigmoid, {.exp = 1}}, {sigmoid_backward, {.exp = 1}}},
    [ID_softmax] = {{softmax, {.exp2 = 1}}, {softmax_backward, {.exp2 = 1}}},
    [ID_log_softmax] = {{log_softmax, {.exp2 = 1}}, {log_softmax_backward, {.exp2 = 1}}},
};
