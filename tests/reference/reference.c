/* Puts terms together: rows, softmax, weights and reductions. */
#include "reference/reference.h"

#include "reference/formulas.h"

#include <math.h>
#include <string.h>

/* The equal elements of a row, which are worked out once. */
typedef struct group {
    element e;
    size_t copies;
    probability s, teacher;
    real slope, curve; /* the derivatives by z of the logit that softmax sees */
    term term;
    expected output[ARRAYS];
} group;

typedef struct row {
    const problem *p;
    group *groups;
    size_t count, capacity;
    size_t *group_of; /* per class */
    size_t unmasked;
    bool has_nan;
    size_t top, teacher_top; /* the first class with the largest logit: a group by itself */
    element labelled;
    real log_sum_exp;
} row;

/* ---- Reading a row --------------------------------------------------------------------------- */

static double input(const problem *p, array a, size_t r, size_t k, double absent)
{
    const grid *v = &p->input[a];
    return v->data ? v->data[item_of(v, r, k)] : absent;
}

static element element_at(const problem *p, size_t r, size_t k)
{
    const double label = input(p, LABEL, r, k, NAN);
    const bool ignores = p->options.flags & LOSS_HAS_IGNORE_LABEL || p->options.ignore_label;
    const bool ignored = ignores && label == (double)p->options.ignore_label;
    return (element){
        .z = input(p, PREDICTION, r, k, 0),
        .t = input(p, TARGET, r, k, label == (double)k),
        .direction = input(p, DIRECTION, r, k, 1),
        .sample_weight = ignored ? 0 : input(p, SAMPLE_WEIGHT, r, k, 1),
        .class_weight = input(p, CLASS_WEIGHT, r, k, 1),
        .pos_weight = input(p, POS_WEIGHTS, r, k, 0),
        .level = input(p, LEVELS, r, k, 0),
    };
}

static bool same_bits(const void *a, const void *b, size_t bytes) { return !memcmp(a, b, bytes); }

static size_t first_largest(const problem *p, array a, size_t r)
{
    size_t top = 0;
    for (size_t k = 1; k < p->classes; k++)
        if (input(p, a, r, k, 0) > input(p, a, r, top, 0))
            top = k;
    return top;
}

static bool is_top(const row *w, size_t k) { return k == w->top || k == w->teacher_top; }

static void read_row(row *w, size_t r)
{
    w->count = w->unmasked = 0;
    w->has_nan = false;
    w->top = first_largest(w->p, PREDICTION, r);
    w->teacher_top = first_largest(w->p, TARGET, r);
    for (size_t k = 0; k < w->p->classes; k++) {
        const element e = element_at(w->p, r, k);
        w->unmasked += e.z != -INFINITY;
        w->labelled = k == 0 || e.t == 1 ? e : w->labelled;
        w->has_nan |= isnan(e.z);
        if (k >= PERIOD && !is_top(w, k) && !is_top(w, k - PERIOD) &&
            same_bits(&e, &w->groups[w->group_of[k - PERIOD]].e, sizeof e)) {
            w->group_of[k] = w->group_of[k - PERIOD];
            w->groups[w->group_of[k]].copies++;
            continue;
        }
        if (w->count == w->capacity)
            w->groups = memcpy(allocate(w->capacity *= 2, sizeof(group)), w->groups,
                               w->count * sizeof(group));
        w->group_of[k] = w->count++;
        w->groups[w->group_of[k]].e = e;
        w->groups[w->group_of[k]].copies = 1;
    }
}

static bool repeats(const problem *p, size_t r)
{
    for (array a = 0; a < INPUTS && r >= PERIOD; a++) {
        const grid *v = &p->input[a];
        if (v->extent & PER_ROW &&
            !same_bits(v->data + item_of(v, r, 0), v->data + item_of(v, r - PERIOD, 0),
                       v->columns * sizeof(double)))
            return false;
    }
    return r >= PERIOD;
}

/* How many rows each row stands for: 0 if it repeats the one a period before it. */
static size_t *count_copies(const problem *p)
{
    size_t *copies = allocate(p->rows, sizeof *copies);
    for (size_t r = p->rows; r--;) {
        copies[r]++;
        if (repeats(p, r)) {
            copies[r - PERIOD] = copies[r];
            copies[r] = 0;
        }
    }
    return copies;
}

/* ---- Weights --------------------------------------------------------------------------------- */

/* A term per row has its class weights inside. */
static real weight_of(const problem *p, const element *e)
{
    return times(number(e->sample_weight), number(has_row_terms(p->loss) ? 1 : e->class_weight));
}

/* What the row adds to the divisor of a mean. */
static real row_weight(const row *w)
{
    const problem *p = w->p;
    const bool by_row = has_row_terms(p->loss) || p->options.reduction == LOSS_BATCH_MEAN;
    const bool weighs_classes = has_row_terms(p->loss) && p->input[CLASS_WEIGHT].data;
    series weights = series_new();
    series mass = series_new();
    series weighted_mass = series_new();
    for (const group *g = w->groups; g < w->groups + w->count; g++) {
        series_add(&weights, by_row ? number(g->e.sample_weight) : weight_of(p, &g->e), g->copies);
        if (!weighs_classes)
            continue;
        series_add(&mass, number(g->e.t), g->copies);
        series_add(&weighted_mass, times(number(g->e.t), number(g->e.class_weight)), g->copies);
    }
    if (!by_row)
        return weights.sum;
    const real weight = quotient(weights.sum, number((double)p->classes));
    return is_zero(mass.sum) ? weight : times(weight, quotient(weighted_mass.sum, mass.sum));
}

static term weigh(real weight, term t)
{
    return (term){times(weight, t.loss),    times(weight, t.gradient),
                  times(weight, t.hessian), times(weight, t.by_log),
                  times(weight, t.by_log2), times(weight, t.by_teacher_log)};
}

/* ---- Softmax --------------------------------------------------------------------------------- */

static real temper(const problem *p, real x)
{
    return p->options.temperature > 0 ? quotient(x, number(p->options.temperature)) : x;
}

/* u = softcap tanh(z / softcap) / temperature */
static real logit(const problem *p, double z)
{
    const real cap = number(p->options.softcap);
    if (is_zero(cap) || z == -INFINITY)
        return temper(p, number(z));
    return temper(p, mul(cap, apply(mpfr_tanh, quotient(number(z), cap))));
}

static void differentiate_logit(const problem *p, group *g)
{
    const real cap = number(p->options.softcap);
    g->slope = temper(p, number(1));
    g->curve = number(0);
    if (is_zero(cap) || g->e.z == -INFINITY)
        return;
    const real x = quotient(number(g->e.z), cap);
    g->slope = mul(g->slope, tanh_slope(p, x));
    g->curve = mul(g->slope, quotient(mul(number(-2), apply(mpfr_tanh, x)), cap));
}

/* Sets each group's probability, or the teacher's, and returns the log-sum-exp. */
static real softmax(row *w, bool teacher)
{
    const problem *p = w->p;
    const group *top = &w->groups[w->group_of[teacher ? w->teacher_top : w->top]];
    const real largest = logit(p, teacher ? top->e.t : top->e.z);
    series others = series_new();
    for (group *g = w->groups; g < w->groups + w->count; g++) {
        probability *s = teacher ? &g->teacher : &g->s;
        const real distance = sub(logit(p, teacher ? g->e.t : g->e.z), largest);
        const bool is_largest = g == top && is_less(number(-INFINITY), largest);
        s->log_h = is_largest ? number(0) : p->options.softcap > 0 ? distance : exact(distance);
        s->h = rounded_exp(p, s->log_h);
        series_add(&others, is_largest ? number(0) : s->h, g->copies);
    }
    const real rest = series_sum(&others);
    const real inverse = quotient(number(1), add(number(1), rest));
    real log_total = apply(mpfr_log1p, rest);
    if (rest.size < 1) /* keeps the allowance for exponentials that underflow */
        log_total.size += rest.size - magnitude(rest);
    for (group *g = w->groups; g < w->groups + w->count; g++) {
        probability *s = teacher ? &g->teacher : &g->s;
        const bool is_normal = magnitude(s->h) >= limits_of(p)->smallest;
        s->h = is_normal ? in_range(p, mul(s->h, inverse)) : mul(s->h, inverse);
        s->log_h = in_range(p, sub(s->log_h, log_total));
        s->c = g == top ? mul(rest, inverse) : apply(mpfr_abs, sub(number(1), s->h));
        if (p->loss->function != LOSS_BINARY_CROSS_ENTROPY)
            continue;
        s->log_c = to_double(s->h) > 0.5 ? apply(mpfr_log, s->c)
                                         : in_range(p, apply(mpfr_log1p, neg(s->h)));
    }
    return add(largest, log_total);
}

/* A sum over a row, from which any one element can be left out without cancellation. */
typedef struct row_sum {
    real all, without_top;
} row_sum;

static row_sum sum_over(const row *w, real (*value)(const group *))
{
    const group *top = &w->groups[w->group_of[w->top]];
    series s = series_new();
    for (const group *g = w->groups; g < w->groups + w->count; g++)
        if (g != top)
            series_add(&s, value(g), g->copies);
    const real without_top = series_sum(&s);
    series_add(&s, value(top), 1);
    return (row_sum){series_sum(&s), without_top};
}

static real without(const row *w, const row_sum *sum, const group *g, real own)
{
    if (g == &w->groups[w->group_of[w->top]])
        return sum->without_top;
    real others = sub(sum->all, own);
    others.size = fmaxl(sum->all.size - own.size, magnitude(others));
    others.slack = sum->all.slack;
    return others;
}

static real by_log(const group *g) { return g->term.by_log; }
static real by_log2(const group *g) { return g->term.by_log2; }
static real step(const group *g) { return mul(g->slope, number(g->e.direction)); }
static real likely_step(const group *g) { return mul(g->s.h, step(g)); }

/* A term depends on its own logit as it would under a sigmoid. It depends on the others through
 * d log h_k / d u_j = -h_j. Hence, with A and B the terms' derivatives by log h,
 *
 *     gradient_j = own - h_j sum' A                                  (sum' leaves out j)
 *     hessian_jj = own + h_j^2 sum' B - h_j (1 - h_j) sum' A
 *     (H v)_j    = B_j D_j - h_j sum (B D) - h_j D_j sum A           (D = v - sum (h v))
 */
static void couple(row *w)
{
    const problem *p = w->p;
    const row_sum a = sum_over(w, by_log);
    const row_sum b = sum_over(w, by_log2);
    const real mean_step = sum_over(w, likely_step).all;
    series bd = series_new();
    for (const group *g = w->groups; g < w->groups + w->count; g++)
        series_add(&bd, times(by_log2(g), sub(step(g), mean_step)), g->copies);

    /* z_loss lse^2 has the derivatives `second` lse and `second` by lse. */
    const real second = times(number(2 * p->options.z_loss), number(w->groups->e.sample_weight));
    const double lse = to_double(w->log_sum_exp);
    const real first = times(second, isinf(lse) ? approach(lse) : w->log_sum_exp);
    for (group *g = w->groups; g < w->groups + w->count; g++) {
        const real h = g->s.h;
        const real other_a = without(w, &a, g, by_log(g));
        real gradient = sub(g->term.gradient, times(other_a, h));
        const bool is_soft =
            !is_zero(other_a) || (p->options.label_smoothing > 0 && !is_zero(a.all));
        if (has_row_terms(p->loss) && is_soft) /* (sum q) h - q */
            gradient = sub(by_log(g), mul(a.all, h));
        gradient = add(gradient, times(first, h));

        real hessian;
        if (p->input[DIRECTION].data) {
            const real d = sub(step(g), mean_step);
            hessian =
                add(sub(times(by_log2(g), d), times(series_sum(&bd), h)),
                    add(times(sub(first, a.all), mul(h, d)), times(second, mul(h, mean_step))));
        } else {
            const real other_b = without(w, &b, g, by_log2(g));
            hessian = add(times(add(other_b, second), mul(h, h)),
                          times(sub(first, other_a), mul(h, g->s.c)));
            hessian = mul(add(g->term.hessian, hessian), g->slope);
        }
        g->term.hessian =
            add(times(hessian, g->slope), times(g->curve, times(gradient, number(g->e.direction))));
        g->term.gradient = times(gradient, g->slope);
    }
}

static real by_teacher_log(const group *g) { return g->term.by_teacher_log; }
static real own_gradient(const group *g) { return g->term.gradient; }
static real surprise(const group *g) { return neg(times(g->s.h, g->s.log_h)); }

/* For terms that depend only on a score's lead over the labelled one. */
static void balance_at_label(row *w)
{
    const real others = sum_over(w, own_gradient).all;
    for (group *g = w->groups; g < w->groups + w->count; g++)
        if (g->e.t == 1)
            g->term.gradient = neg(others);
}

/* Under softmax, an elementwise loss's Hessian is a sum of dense matrices. As for any product with
 * a dense matrix, the error is relative to the largest of the row's sums. */
static void judge_products_together(row *w)
{
    long double size = 0;
    for (const group *g = w->groups; g < w->groups + w->count; g++)
        size = fmaxl(size, g->term.hessian.size);
    for (group *g = w->groups; g < w->groups + w->count; g++)
        g->term.hessian.size = size;
}

/* ---- Results --------------------------------------------------------------------------------- */

static const expected unspecified = {.tolerance = INFINITY};

static expected expect(const problem *p, real x)
{
    const double epsilon = limits_of(p)->epsilon;
    x = in_range(p, x);
    const double value = to_double(x);
    const double tolerance = (double)((8 * x.size + x.slack) * epsilon);
    return (expected){value, isfinite(value) ? to_double(sub(x, number(value))) : 0,
                      isnan(value) ? 0 : tolerance};
}

/* A weighted term. Beyond the range of double it is infinite, so that opposite ones give NaN. */
static real settle(const problem *p, real x)
{
    return isinf(to_double(x)) ? number(to_double(x)) : in_range(p, x);
}

static expected expect_derivative(const problem *p, real weighted, real factor)
{
    const loss_options *o = &p->options;
    const type_traits *t = limits_of(p);
    real x = times(factor, weighted);
    /* Under softmax, this sums every term's derivative, and each may be flushed by itself. */
    if (p->loss->activation == LOSS_SOFTMAX && !has_row_terms(p->loss) && x.size > 0)
        x.size += (long double)p->classes * t->smallest / (8 * t->epsilon);
    if (takes_probabilities(p->loss) && magnitude(x) > t->largest)
        x = number(copysign(t->largest, to_double(x)));
    if (o->gradient_scale == 0 && !(o->flags & LOSS_HAS_GRADIENT_SCALE))
        return expect(p, x);
    if (o->gradient_scale == 0 && !(magnitude(x) <= t->largest)) /* 0 or NaN */
        return unspecified;
    return expect(p, mul(number(o->gradient_scale), in_range(p, x)));
}

static void activate_row(row *w)
{
    const problem *p = w->p;
    const loss_activation activation = p->loss->activation;
    for (group *g = w->groups; g < w->groups + w->count; g++) {
        g->slope = number(1);
        if (activation == LOSS_SIGMOID)
            g->s = sigmoid(p, approach(g->e.z));
    }
    if (activation != LOSS_SIGMOID)
        softmax(w, false);
    const real sum = sum_over(w, activation == LOSS_SOFTMAX ? likely_step : step).all;
    for (group *g = w->groups; g < w->groups + w->count; g++) {
        real y = activation == LOSS_LOG_SOFTMAX ? g->s.log_h : g->s.h;
        if (p->input[DIRECTION].data && activation == LOSS_SIGMOID)
            y = times(step(g), mul(g->s.h, g->s.c));
        else if (p->input[DIRECTION].data && activation == LOSS_SOFTMAX)
            y = mul(g->s.h, sub(step(g), sum));
        else if (p->input[DIRECTION].data)
            y = sub(step(g), mul(g->s.h, sum));
        g->output[GRADIENT] = expect(p, y);
    }
}

static term term_of(const row *w, const group *g)
{
    const problem *p = w->p;
    const objective *l = p->loss;
    const bool plain =
        l->activation == LOSS_IDENTITY && !has_row_terms(l) && !HAS_TRAIT(l, on_probabilities);
    if (plain && (isnan(g->e.z) || isnan(g->e.t)))
        return make(number(NAN), number(NAN), number(NAN));
    const context c = {has_row_terms(l) ? target_mass(p, &g->e, w->unmasked) : number(0),
                       l->activation == LOSS_SIGMOID ? sigmoid(p, approach(g->e.z)) : g->s,
                       g->teacher, w->labelled};
    return formula_of[l->id](p, &g->e, &c);
}

/* Returns the row's weighted terms, summed. `factor` is the inverse of the divisor. */
static real evaluate_row(row *w, real factor)
{
    const problem *p = w->p;
    const bool coupled = p->loss->activation == LOSS_SOFTMAX;
    const bool has_teacher = HAS_TRAIT(p->loss, between_logits);
    w->log_sum_exp = coupled ? softmax(w, false) : number(0);
    if (has_teacher)
        softmax(w, true);

    series terms = series_new();
    bool differentiable = true;
    for (group *g = w->groups; g < w->groups + w->count; g++) {
        const bool is_weighted = g->e.sample_weight != 1 || g->e.class_weight != 1;
        g->term = is_weighted ? weigh(weight_of(p, &g->e), term_of(w, g)) : term_of(w, g);
        series_add(&terms, settle(p, g->term.loss), g->copies);
        if (coupled) {
            differentiate_logit(p, g);
            differentiable &= !isinf(magnitude(g->term.by_log)); /* not at log(1 - 1) */
        } else {
            g->term.hessian = times(g->term.hessian, number(g->e.direction));
        }
    }
    if (coupled)
        couple(w);
    else if (HAS_TRAIT(p->loss, labels_only))
        balance_at_label(w);
    const real teacher_sum = has_teacher ? sum_over(w, by_teacher_log).all : number(0);
    if (coupled && !has_row_terms(p->loss) && p->input[DIRECTION].data)
        judge_products_together(w);
    const real z_loss = times(number(p->options.z_loss), number(w->groups->e.sample_weight));
    const real sum = add(has_row_terms(p->loss) ? series_sum(&terms) : terms.sum,
                         times(z_loss, mul(w->log_sum_exp, w->log_sum_exp)));
    const expected row_term = expect(p, sum);

    for (group *g = w->groups; g < w->groups + w->count; g++) {
        expected *out = g->output;
        out[TERMS] = has_row_terms(p->loss) ? row_term : expect(p, g->term.loss);
        out[GRADIENT] = expect_derivative(p, g->term.gradient, factor);
        out[HESSIAN] = expect_derivative(p, g->term.hessian, factor);
        if (has_teacher) {
            const real by_teacher = sub(by_teacher_log(g), times(teacher_sum, g->teacher.h));
            out[TARGET_GRADIENT] =
                isinf(magnitude(teacher_sum)) || (isnan(to_double(sum)) && g->e.t == -INFINITY)
                    ? unspecified
                    : expect_derivative(p, temper(p, by_teacher), factor);
        }
        if (!differentiable)
            out[GRADIENT] = unspecified;
        if (!differentiable || isnan(out[TERMS].value)) /* a constant Hessian need not be NaN */
            out[HESSIAN] = unspecified;
    }
    expected *out = w->groups->output;
    out[LOG_SUM_EXP] = expect(p, w->log_sum_exp);
    if (has_output(p->loss, ENTROPIES))
        out[ENTROPIES] = expect(p, sum_over(w, surprise).all);
    out[ARG_MAX] = w->has_nan ? unspecified : (expected){(double)w->top, 0, 0};
    if (isnan(out[LOG_SUM_EXP].value) && !w->has_nan) /* it has a limit where softmax has none */
        out[LOG_SUM_EXP] = (expected){w->groups[w->group_of[w->top]].e.z, 0, 0};
    return sum;
}

static void write_row(const row *w, size_t r, bool repeated, answer *result)
{
    for (array a = INPUTS; a < VALUE; a++) {
        if (!result->output[a])
            continue;
        const size_t width = result->count[a] / w->p->rows;
        expected *out = result->output[a] + r * width;
        for (size_t k = 0; k < width; k++)
            out[k] = repeated ? (out - PERIOD * width)[k] : w->groups[w->group_of[k]].output[a];
    }
}

static real total_weight(row *w, const size_t *copies)
{
    series weights = series_new();
    for (size_t r = 0; r < w->p->rows; r++)
        if (copies[r]) {
            read_row(w, r);
            series_add(&weights, row_weight(w), copies[r]);
        }
    return series_sum(&weights);
}

static real inverse_divisor(const loss_options *o, real total)
{
    if (o->reduction == LOSS_SUM || o->reduction == LOSS_NO_REDUCTION)
        return number(1);
    const real divisor = o->divisor > 0 ? number(o->divisor) : exact(total);
    return is_zero(divisor) ? divisor : quotient(number(1), divisor);
}

answer reference(const problem *p)
{
    answer result = {0};
    for (array a = INPUTS; a < ARRAYS; a++)
        if (has_output(p->loss, a)) {
            result.count[a] = output_shape(p, a).count;
            result.output[a] = allocate(result.count[a], sizeof(expected));
        }
    size_t *copies = count_copies(p);
    row w = {.p = p, .capacity = 8};
    w.groups = allocate(w.capacity, sizeof(group));
    w.group_of = allocate(p->classes, sizeof(size_t));

    const real total = total_weight(&w, copies);
    const real factor = inverse_divisor(&p->options, total);
    series terms = series_new();
    for (size_t r = 0; r < p->rows; r++) {
        if (copies[r]) {
            read_row(&w, r);
            if (p->loss->function)
                series_add(&terms, settle(p, evaluate_row(&w, factor)), copies[r]);
            else
                activate_row(&w);
        }
        write_row(&w, r, !copies[r], &result);
    }
    if (p->loss->function) {
        terms.terms = result.count[TERMS];
        *result.output[SUM] = expect(p, series_sum(&terms));
        *result.output[VALUE] = expect(p, times(factor, series_sum(&terms)));
        *result.output[TOTAL_WEIGHT] = expect(p, total);
    }
    release_from(copies);
    return result;
}
