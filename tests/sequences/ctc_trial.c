/* CTC by the textbook recursion on 2 L + 1 states, in MPFR, whose exponents need no scaling. */
#include "harness/trial.h"

#include <float.h>

typedef struct ctc_case {
    loss_ctc_job job;
    const grid *prediction, *gradient;
    size_t *frames, *counts, *labels; /* the last has `width` for each sequence */
    size_t width;
} ctc_case;

static size_t item_at(const ctc_case *c, size_t frame, size_t sequence, size_t k)
{
    return (frame * c->job.classes + k) * c->job.sequences + sequence;
}

static grid *add_counts(trial *t, const size_t *counts, size_t sequences, size_t most)
{
    grid *g = add_input(t, label_type(t, most), sequences, 1, 1);
    for (size_t i = 0; i < sequences; i++)
        grid_set(g, i, (double)counts[i]);
    return g;
}

static void add_labels(trial *t, ctc_case *c)
{
    loss_ctc_job *job = &c->job;
    const bool uneven_frames = !one_in(t, 3);
    const bool uneven_labels = !one_in(t, 4);
    size_t total = 0;
    for (size_t i = 0; i < job->sequences; i++) {
        c->frames[i] =
            job->frames - (uneven_frames ? random_below(&t->random, job->frames / 2 + 2) : 0);
        c->frames[i] = c->frames[i] > job->frames ? 0 : c->frames[i];
        total += c->counts[i] = uneven_labels ? random_below(&t->random, c->width + 1) : c->width;
    }
    job->concatenated = one_in(t, 2);
    job->labels = job->concatenated ? total : c->width;
    const loss_type type = label_type(t, job->classes);
    const grid *g = job->concatenated ? add_input(t, type, total, 1, 1)
                                      : add_input(t, type, job->sequences, c->width, 1);
    for (size_t i = 0, next = 0; i < job->sequences; i++)
        for (size_t j = 0; j < c->counts[i]; j++) {
            size_t *label = &c->labels[i * c->width + j];
            *label = ((size_t)job->blank + 1 + random_below(&t->random, job->classes - 1)) %
                     job->classes;
            *label = j > 0 && one_in(t, 8) ? label[-1] : *label;
            grid_set(g, job->concatenated ? next++ : i * c->width + j, (double)*label);
        }
    job->label = input_of(g);
    if (uneven_frames)
        job->frame_count = input_of(add_counts(t, c->frames, job->sequences, job->frames));
    if (uneven_labels || job->concatenated)
        job->label_count = input_of(add_counts(t, c->counts, job->sequences, c->width));
}

static size_t symbol_of(const ctc_case *c, size_t sequence, size_t state)
{
    return state % 2 ? c->labels[sequence * c->width + state / 2] : (size_t)c->job.blank;
}

/* Flat or peaked, perhaps on a path that spells the labels, with masked classes and NaN padding. */
static void fill_frames(trial *t, const ctc_case *c, size_t sequence)
{
    static const double spreads[] = {0, 1, 4, 30, 300};
    const loss_ctc_job *job = &c->job;
    const double spread = PICK(t, spreads);
    const double offset =
        job->activation == LOSS_SOFTMAX && one_in(t, 4) ? uniform(t, -999, 999) : 0;
    const double lead = one_in(t, 3) ? uniform(t, 0, 25) : 0;
    const bool masks = one_in(t, 5);
    const size_t frames = c->frames[sequence];
    const size_t swept = t->exponent != 0 ? random_below(&t->random, job->classes) : job->classes;
    const double far = job->activation == LOSS_SOFTMAX ? t->exponent : -fabs(t->exponent);
    for (size_t f = 0; f < job->frames; f++) {
        const size_t state = f < frames ? f * (2 * c->counts[sequence] + 1) / frames : 0;
        const size_t likely = symbol_of(c, sequence, state);
        for (size_t k = 0; k < job->classes; k++)
            grid_set(c->prediction, item_at(c, f, sequence, k),
                     f >= frames               ? NAN
                     : k == swept              ? offset + far
                     : k == likely && lead > 0 ? offset
                     : k != likely && masks && one_in(t, 8)
                         ? -INFINITY
                         : offset - lead - uniform(t, 0, spread));
    }
}

/* Frames by classes. */
static real *probabilities_of(const ctc_case *c, size_t sequence)
{
    const size_t classes = c->job.classes;
    real *p = allocate(c->frames[sequence] * classes, sizeof(real));
    for (size_t f = 0; f < c->frames[sequence]; f++) {
        real *row = p + f * classes;
        real sum = number(0);
        for (size_t k = 0; k < classes; k++) {
            row[k] = apply(mpfr_exp, number(grid_get(c->prediction, item_at(c, f, sequence, k))));
            sum = add(sum, row[k]);
        }
        for (size_t k = 0; c->job.activation == LOSS_SOFTMAX && k < classes; k++)
            row[k] = quotient(row[k], sum);
    }
    return p;
}

/* For each frame and state, the probability of the paths that come to it, before it emits; they
 * come from the end if `backwards`. */
static real *arrivals(const ctc_case *c, size_t sequence, const real *p, bool backwards)
{
    const size_t frames = c->frames[sequence];
    const size_t states = 2 * c->counts[sequence] + 1;
    real *a = allocate(frames * states, sizeof(real));
    for (size_t i = 0; i < frames; i++)
        for (size_t j = 0; j < states; j++) {
            const size_t f = backwards ? frames - 1 - i : i;
            const size_t s = backwards ? states - 1 - j : j;
            real sum = number(i == 0 && j < 2);
            for (size_t jump = 0; i > 0 && jump <= 2 && jump <= j; jump++) {
                const size_t before = backwards ? f + 1 : f - 1;
                const size_t from = backwards ? s + jump : s - jump;
                const size_t symbol = symbol_of(c, sequence, from);
                if (jump < 2 || symbol != symbol_of(c, sequence, s))
                    sum = add(sum,
                              mul(a[before * states + from], p[before * c->job.classes + symbol]));
            }
            a[f * states + s] = sum;
        }
    return a;
}

/* x (T + loss + |log x|): a probability's error, in units of 4 epsilon. */
static long double allowance_for(real x, long double length)
{
    return is_zero(x) ? 0 : magnitude(x) * (length + magnitude(apply(mpfr_log, x)));
}

static void judge_sequence(trial *t, const ctc_case *c, size_t sequence)
{
    const size_t frames = c->frames[sequence];
    const size_t classes = c->job.classes;
    const size_t states = 2 * c->counts[sequence] + 1;
    real *p = probabilities_of(c, sequence);
    real *alpha = arrivals(c, sequence, p, false);
    real *beta = arrivals(c, sequence, p, true);
    real z = number(frames == 0 && states == 1);
    for (size_t s = 0; frames > 0 && s < 2 && s < states; s++)
        z = add(z, mul(beta[s], p[symbol_of(c, sequence, s)]));

    const real loss = is_zero(z) && c->job.zero_infinity ? number(0) : neg(apply(mpfr_log, z));
    const real per =
        number(t->options.reduction == LOSS_MEAN && states > 1 ? (double)c->counts[sequence] : 1);
    const long double length = is_zero(z) ? 0 : frames + magnitude(loss);
    judge_term(t, sequence, quotient(loss, per), 4 * length / magnitude(per));

    const real scale = quotient(mul(weight_of(t, sequence), t->scale), per);
    real *posterior = allocate(classes, sizeof(real));
    for (size_t f = 0; c->gradient && f < c->job.frames; f++) {
        const bool counts = f < frames && !is_zero(z);
        for (size_t k = 0; k < classes; k++)
            posterior[k] = number(0);
        for (size_t s = 0; counts && s < states; s++) {
            real *q = &posterior[symbol_of(c, sequence, s)];
            *q = add(*q, mul(alpha[f * states + s], beta[f * states + s]));
        }
        for (size_t k = 0; k < classes; k++) {
            const real q = counts ? quotient(mul(posterior[k], p[f * classes + k]), z) : number(0);
            const real s =
                counts && c->job.activation == LOSS_SOFTMAX ? p[f * classes + k] : number(0);
            judge_item(t, c->gradient, item_at(c, f, sequence, k), mul(sub(s, q), scale),
                       4 * (allowance_for(q, length) + allowance_for(s, 2)) * magnitude(scale) +
                           (counts ? LDBL_MIN : 0));
        }
    }
}

static loss_status call_ctc(const void *job, const loss_options *options)
{
    return loss_ctc(job, options);
}

void ctc_trial(trial *t)
{
    ctc_case c = {LOSS_INIT(loss_ctc_job)};
    loss_ctc_job *job = &c.job;
    job->frames = t->extent[0];
    job->sequences = t->extent[1];
    job->classes = t->extent[2];
    job->activation = one_in(t, 2) ? LOSS_SOFTMAX : LOSS_IDENTITY;
    job->blank = (int32_t)random_below(&t->random, job->classes);
    job->zero_infinity = !one_in(t, 3);
    c.width = job->classes > 1 ? random_below(&t->random, job->frames * 3 / 4 + 2) : 0;
    c.frames = allocate((2 + c.width) * job->sequences, sizeof(size_t));
    c.counts = c.frames + job->sequences;
    c.labels = c.counts + job->sequences;
    add_labels(t, &c);
    c.prediction = add_input(t, t->type, job->frames, job->sequences, job->classes);
    for (size_t i = 0; i < job->sequences; i++)
        fill_frames(t, &c, i);
    add_terms(t, job->sequences, 1, 1);
    job->prediction = input_of(c.prediction);
    job->terms = output_of(t->terms);
    job->gradient =
        output_of(c.gradient = add_output(t, job->frames, job->sequences, job->classes));
    job->value = &t->totals[0];
    job->sum = &t->totals[1];
    job->total_weight = &t->totals[2];
    if (call_twice(t, call_ctc, job)) {
        for (size_t i = 0; i < job->sequences; i++)
            judge_sequence(t, &c, i);
        judge_totals(t);
    }
}
