/* Dice and Tversky by their definition, in MPFR. At times a batch is scanned and finished in parts.
 */
#include "harness/trial.h"

enum { IGNORED = 255 };

typedef struct element {
    real p, complement, t;
    bool counts;
} element;

typedef struct class_term {
    real intersection, false_positives, false_negatives, squares, term;
    real absent, present; /* the value's gradient by p where t is 0, and where it is 1 */
    real by_miss;         /* and what each unit of p - t adds to it */
    bool occurs;
} class_term;

typedef struct dice_case {
    loss_dice_job job;
    size_t split; /* the first part's samples, if the batch is split */
    const grid *prediction, *target, *label, *weights, *gradient;
    size_t rows, groups;
    bool soft;
    element *elements; /* rows by classes */
    class_term *terms; /* groups by classes */
    real entropy_scale;
    double exponent; /* the largest distance of a logit below its row's largest */
} dice_case;

static real class_weight(const dice_case *c, size_t k)
{
    return number(c->weights ? grid_get(c->weights, k) : 1);
}

static class_term *terms_of(const dice_case *c, size_t row)
{
    return c->terms + (c->job.per_sample ? row / c->job.inner : 0) * c->job.classes;
}

static void fill(trial *t, const dice_case *c, bool ignores)
{
    static const double spreads[] = {0, 1, 5, 12};
    const size_t classes = c->job.classes;
    const bool softmax = c->job.activation == LOSS_SOFTMAX;
    const double spread = PICK(t, spreads);
    const double lead = one_in(t, 2) ? uniform(t, 0, 18) : 0;
    const size_t present = one_in(t, 2) ? classes : classes / 2 + 1;
    const bool masks = softmax && one_in(t, 5);
    const size_t swept = t->exponent != 0 ? random_below(&t->random, classes) : classes;
    for (size_t row = 0; row < c->rows; row++) {
        const size_t label = random_below(&t->random, present);
        const size_t likely = one_in(t, 200) ? 0 : label;
        const bool ignored_row = ignores && one_in(t, 5);
        if (c->label)
            grid_set(c->label, row, ignored_row ? IGNORED : (double)label);
        for (size_t k = 0; k < classes; k++) {
            const bool ignored = c->label || softmax ? ignored_row : ignores && one_in(t, 5);
            const double z = k == swept
                                 ? t->exponent
                                 : uniform(t, -spread, spread) + (k == likely ? lead : -lead) / 2;
            grid_set(c->prediction, row * classes + k,
                     ignored                               ? NAN
                     : masks && k != label && one_in(t, 4) ? -INFINITY
                     : c->job.activation == LOSS_IDENTITY  ? 1 / (1 + exp(-z))
                                                           : z);
            if (c->target)
                grid_set(c->target, row * classes + k,
                         ignored && (!softmax || k == label) ? IGNORED
                         : c->soft && k < present && !masks  ? uniform(t, 0, 1)
                                                             : k == label);
        }
    }
}

static void read_row(dice_case *c, size_t row)
{
    const size_t classes = c->job.classes;
    element *x = c->elements + row * classes;
    bool row_counts = !c->label || grid_get(c->label, row) != IGNORED || classes >= IGNORED;
    real sum = number(0);
    double low = INFINITY;
    double high = -INFINITY;
    for (size_t k = 0; k < classes; k++) {
        const double z = grid_get(c->prediction, row * classes + k);
        const double t = c->label ? grid_get(c->label, row) == (double)k
                                  : grid_get(c->target, row * classes + k);
        x[k].t = number(t);
        x[k].counts = t != IGNORED;
        row_counts &= x[k].counts || c->job.activation != LOSS_SOFTMAX;
        x[k].p = c->job.activation == LOSS_IDENTITY ? number(z) : apply(mpfr_exp, number(z));
        sum = add(sum, x[k].p);
        low = isfinite(z) ? fmin(low, z) : low;
        high = fmax(high, z);
    }
    for (size_t k = 0; k < classes; k++) {
        x[k].counts &= row_counts;
        const real whole = c->job.activation == LOSS_SOFTMAX   ? sum
                           : c->job.activation == LOSS_SIGMOID ? add(number(1), x[k].p)
                                                               : number(1);
        x[k].complement = exact(quotient(sub(whole, x[k].p), whole));
        x[k].p = exact(quotient(x[k].p, whole));
    }
    if (c->job.activation == LOSS_SOFTMAX && row_counts)
        c->exponent = fmax(c->exponent, high - low);
}

/* p - t, as a difference that has only one part if t is 0 or 1. */
static real miss(element x)
{
    return sub(mul(x.p, exact(sub(number(1), x.t))), mul(x.complement, x.t));
}

/* Sums the classes, and returns the mean cross-entropy. */
static real scan(dice_case *c)
{
    const size_t classes = c->job.classes;
    for (class_term *o = c->terms; o < c->terms + c->groups * classes; o++)
        o->intersection = o->false_positives = o->false_negatives = o->squares = number(0);
    real entropy = number(0);
    real weight = number(0);
    for (size_t row = 0; row < c->rows; row++) {
        read_row(c, row);
        for (size_t k = 0; k < classes; k++) {
            const element x = c->elements[row * classes + k];
            class_term *o = terms_of(c, row) + k;
            if (!x.counts)
                continue;
            const real not_t = sub(number(1), x.t);
            o->intersection = add(o->intersection, mul(x.p, x.t));
            o->false_positives = add(o->false_positives, mul(x.p, not_t));
            o->false_negatives = add(o->false_negatives, mul(x.complement, x.t));
            o->squares = add(o->squares, mul(miss(x), miss(x)));
            o->occurs |= !is_zero(x.t);
            if (c->job.ce_weight == 0)
                continue;
            const bool binary = c->job.activation == LOSS_SIGMOID;
            real term = is_zero(x.t) ? x.t : mul(x.t, apply(mpfr_log, x.p));
            term = binary ? add(term, mul(not_t, apply(mpfr_log, x.complement))) : term;
            entropy = sub(entropy, mul(class_weight(c, k), term));
            weight = add(weight, mul(class_weight(c, k), binary ? number(1) : x.t));
        }
    }
    c->entropy_scale = is_zero(weight) ? weight : exact(quotient(number(c->job.ce_weight), weight));
    return mul(entropy, c->entropy_scale);
}

static real term_weight(const dice_case *c, size_t cell)
{
    const size_t k = cell % c->job.classes;
    const bool skipped = c->job.skip_absent && !c->terms[cell].occurs;
    return skipped || (k == 0 && c->job.exclude_background) ? number(0) : class_weight(c, k);
}

/* Returns the mean of the terms. */
static real finish(const dice_case *c)
{
    const loss_dice_job *job = &c->job;
    const bool plain = job->alpha == 0 && job->beta == 0;
    const real alpha = number(plain ? 0.5 : job->alpha);
    const real beta = number(plain ? 0.5 : job->beta);
    const size_t cells = c->groups * job->classes;
    real weight = number(0);
    for (size_t i = 0; i < cells; i++)
        weight = add(weight, term_weight(c, i));
    real mean = number(0);
    for (size_t i = 0; i < cells; i++) {
        class_term *o = &c->terms[i];
        const real n = add(o->intersection, number(job->smooth / 2));
        const real e = job->squared
                           ? mul(alpha, o->squares)
                           : add(mul(alpha, o->false_positives), mul(beta, o->false_negatives));
        const real d = exact(add(n, e));
        const real share = is_zero(weight) ? weight : quotient(term_weight(c, i), weight);
        const real factor = is_zero(d) ? d : quotient(share, mul(d, d));
        o->term = is_zero(d) ? d : quotient(e, d);
        /* The quotient rule on 1 - n / d. */
        const real by_false_positive = exact(mul(mul(n, alpha), factor));
        o->absent = job->squared ? number(0) : by_false_positive;
        o->by_miss = mul(number(job->squared ? 2 : 0), by_false_positive);
        o->present = job->squared ? neg(mul(e, factor))
                                  : exact(mul(sub(mul(n, sub(number(1), beta)), d), factor));
        mean = add(mean, mul(share, o->term));
    }
    return mean;
}

static void judge_row(trial *t, const dice_case *c, size_t row, double units)
{
    const size_t classes = c->job.classes;
    const element *x = c->elements + row * classes;
    const class_term *o = terms_of(c, row);
    real *u = allocate(2 * classes, sizeof(real));
    real *q = u + classes;
    real mean = number(0);
    real mass = number(0);
    for (size_t k = 0; k < classes; k++) {
        u[k] = add(mul(exact(sub(number(1), x[k].t)), o[k].absent), mul(x[k].t, o[k].present));
        u[k] = add(u[k], mul(miss(x[k]), o[k].by_miss));
        q[k] = mul(class_weight(c, k), c->entropy_scale);
        mean = add(mean, mul(x[k].p, u[k]));
        mass = add(mass, mul(q[k], x[k].t));
    }
    const real scale = number(t->options.gradient_scale != 0 ? t->options.gradient_scale : 1);
    for (size_t k = 0; k < classes; k++) {
        real g = u[k];
        const real own = mul(q[k], x[k].t);
        if (c->job.activation == LOSS_SIGMOID)
            g = add(mul(mul(x[k].p, x[k].complement), g),
                    sub(mul(mul(q[k], exact(sub(number(1), x[k].t))), x[k].p),
                        mul(own, x[k].complement)));
        if (c->job.activation == LOSS_SOFTMAX) {
            /* The class's own part of each sum cancels exactly, and so earns no allowance. */
            real others = sub(mean, mul(x[k].p, u[k]));
            others.size = 0;
            for (size_t j = 0; j < classes; j++)
                others.size += j == k ? 0 : x[j].p.size * u[j].size;
            const real other_mass = c->soft ? sub(mass, own) : exact(sub(mass, own));
            g = sub(mul(x[k].p, add(sub(mul(x[k].complement, g), others), other_mass)),
                    mul(own, x[k].complement));
        }
        g = x[k].counts ? mul(g, scale) : number(0);
        judge_item(t, c->gradient, row * classes + k, g, units * g.size);
    }
    release_from(u);
}

static loss_status call_dice(const void *context, const loss_options *options)
{
    const dice_case *c = context;
    if (c->split == 0)
        return loss_dice(&c->job, options);
    loss_dice_job parts[] = {c->job, c->job};
    parts[0].outer = c->split;
    parts[1].outer -= c->split;
    if (c->job.terms && c->job.per_sample)
        parts[1].terms += c->split * c->job.classes;
    const size_t row = c->split * c->job.inner;
    parts[1].prediction.data = grid_at(c->prediction, row, 0);
    parts[1].target.data = grid_at(c->target, row, 0);
    parts[1].label.data = grid_at(c->label, row, 0);
    parts[1].gradient.data = grid_at(c->gradient, row, 0);

    const size_t count = LOSS_DICE_STATISTICS * c->job.classes;
    double *statistics = allocate(2 * count, sizeof(double));
    loss_status status = LOSS_OK;
    for (size_t i = 0; i < 2 && status == LOSS_OK; i++)
        status = loss_dice_scan(&parts[i], statistics + i * count, options);
    for (size_t j = 0; j < count; j++)
        statistics[j] += statistics[count + j];
    for (size_t i = 0; i < 2 && status == LOSS_OK; i++)
        status = loss_dice_finish(&parts[i], statistics, options);
    return status;
}

static void choose_job(trial *t, loss_dice_job *job)
{
    job->outer = t->extent[0];
    job->classes = t->extent[1];
    job->inner = t->extent[2];
    job->activation = job->classes > 1 && one_in(t, 2) ? LOSS_SOFTMAX
                      : one_in(t, 3)                   ? LOSS_IDENTITY
                                                       : LOSS_SIGMOID;
    job->per_sample = one_in(t, 3);
    job->skip_absent = one_in(t, 2);
    job->smooth = one_in(t, 2) ? uniform(t, 0, 2) : 0;
    job->alpha = one_in(t, 2) ? uniform(t, 0, 1) : 0;
    job->beta = job->alpha != 0 && !one_in(t, 8) ? uniform(t, 0, 1) : 0;
    job->ce_weight = job->activation != LOSS_IDENTITY && one_in(t, 2) ? uniform(t, 0, 2) : 0;
    job->exclude_background = job->classes > 1 && one_in(t, 3);
    job->squared = one_in(t, 3);
    job->beta = job->squared ? job->alpha : job->beta;
    job->value = &t->totals[0];
    t->options.gradient_scale = one_in(t, 4) ? uniform(t, -9, 9) : 0;
}

void dice_trial(trial *t)
{
    dice_case c = {LOSS_INIT(loss_dice_job)};
    loss_dice_job *job = &c.job;
    choose_job(t, job);
    c.rows = job->outer * job->inner;
    c.groups = job->per_sample ? job->outer : 1;
    c.split = job->outer > 1 && one_in(t, 3) ? job->outer / 2 : 0;
    c.prediction = add_input(t, t->type, job->outer, job->classes, job->inner);
    const bool labelled = one_in(t, 2);
    c.soft = !labelled && one_in(t, 2);
    if (labelled)
        c.label = add_input(t, label_type(t, job->classes), job->outer, 1, job->inner);
    else
        c.target =
            add_input(t, c.soft ? t->type : LOSS_UINT8, job->outer, job->classes, job->inner);
    t->options.ignore_label = job->classes < IGNORED && one_in(t, 2) ? IGNORED : 0;
    fill(t, &c, t->options.ignore_label);
    c.weights = one_in(t, 2) ? add_input(t, LOSS_FLOAT64, 1, job->classes, 1) : NULL;
    const double size = one_in(t, 3) ? 1e200 : 1;
    for (size_t k = 0; c.weights && k < job->classes; k++)
        grid_set(c.weights, k, one_in(t, 5) ? 0 : size * uniform(t, 0.1, 2));
    t->options.class_weight = input_of(c.weights);
    job->prediction = input_of(c.prediction);
    job->target = input_of(c.target);
    job->label = input_of(c.label);
    job->gradient = output_of(c.gradient = add_output(t, job->outer, job->classes, job->inner));
    job->terms = one_in(t, 2) ? allocate(c.groups * job->classes, sizeof(double)) : NULL;

    if (call_twice(t, call_dice, &c)) {
        c.elements = allocate(c.rows * job->classes, sizeof(element));
        c.terms = allocate(c.groups * job->classes, sizeof(class_term));
        const real entropy = scan(&c);
        const real mean = finish(&c);
        const real value = add(entropy, mean);
        const double units = 16 + 4 * c.exponent;
        judge_total(t, "the value", t->totals[0], value, units * (magnitude(entropy) + mean.size));
        for (size_t i = 0; job->terms && i < c.groups * job->classes; i++)
            judge_total(t, "a term", job->terms[i], c.terms[i].term, units * c.terms[i].term.size);
        for (size_t row = 0; c.gradient && row < c.rows; row++)
            judge_row(t, &c, row, units);
    }
}
