/* SSIM by Wang's definition, in MPFR: from x and y themselves, with the whole window at once. */
#include "core/sizes.h"
#include "harness/trial.h"

#define OWN_ROUNDING 0x1p-70 /* in epsilons of a double: this definition cancels, even in MPFR */

enum { SCALES = 5 };
static const double exponents[SCALES] = {0.0448, 0.2856, 0.3001, 0.2363, 0.1333};

/* One channel of one sample at one scale. An image has a depth of 1. */
typedef struct plane {
    size_t extent[3], count;
    real *x[2], *gradient[2];
    long double *parts; /* the sum of their magnitudes, for each pixel's gradients */
    real term;
    long double size; /* of the term: the mean of a + b */
} plane;

typedef struct window {
    size_t extent[3], count;
    real *weight;
    real c1, c2;
} window;

static real twice(real x) { return add(x, x); }

/* The index in `outer` of the k-th item of a block of `inner` whose corner is at `corner`. */
static size_t index_in(const size_t outer[3], const size_t inner[3], size_t k, size_t corner)
{
    return corner + (k / inner[2] / inner[1] * outer[1] + k / inner[2] % inner[1]) * outer[2] +
           k % inner[2];
}

static window window_of(const loss_ssim_job *job)
{
    const size_t side = (size_t)job->window;
    window w = {{job->depth ? side : 1, side, side}, (job->depth ? side : 1) * side * side};
    w.weight = allocate(w.count, sizeof(real));
    real sum = number(0);
    for (size_t k = 0; k < w.count; k++) {
        const size_t at[] = {k / side / side, k / side % side, k % side};
        double squares = 0;
        for (int a = 0; a < 3; a++)
            squares += pow((double)at[a] - (double)(w.extent[a] - 1) / 2, 2);
        const real variance = mul(number(job->sigma), number(job->sigma));
        w.weight[k] = apply(mpfr_exp, quotient(number(-squares), twice(variance)));
        sum = add(sum, w.weight[k]);
    }
    for (size_t k = 0; k < w.count; k++)
        w.weight[k] = quotient(w.weight[k], sum);
    w.c1 = mul(number(job->k1), number(job->data_range));
    w.c2 = mul(number(job->k2), number(job->data_range));
    w.c1 = mul(w.c1, w.c1);
    w.c2 = mul(w.c2, w.c2);
    return w;
}

static plane plane_new(size_t depth, size_t height, size_t width)
{
    plane p = {{depth, height, width}, depth * height * width, .term = number(0)};
    p.parts = allocate(p.count, sizeof *p.parts);
    for (int side = 0; side < 2; side++) {
        p.x[side] = allocate(p.count, sizeof(real));
        p.gradient[side] = allocate(p.count, sizeof(real));
        for (size_t i = 0; i < p.count; i++)
            p.x[side][i] = p.gradient[side][i] = number(0);
    }
    return p;
}

static void add_position(plane *p, const window *w, size_t corner, bool contrast_only, real share)
{
    real mean[] = {number(0), number(0)};
    for (size_t k = 0; k < 2 * w->count; k++)
        mean[k % 2] =
            add(mean[k % 2],
                mul(w->weight[k / 2], p->x[k % 2][index_in(p->extent, w->extent, k / 2, corner)]));
    real above = w->c2, below = w->c2;
    for (size_t k = 0; k < w->count; k++) {
        const size_t i = index_in(p->extent, w->extent, k, corner);
        const real u = sub(p->x[0][i], mean[0]), v = sub(p->x[1][i], mean[1]);
        above = add(above, mul(w->weight[k], twice(mul(u, v))));
        below = add(below, mul(w->weight[k], add(mul(u, u), mul(v, v))));
    }
    const real squares = add(add(mul(mean[0], mean[0]), mul(mean[1], mean[1])), w->c1);
    const real contrast = quotient(above, below);
    const real luminance =
        contrast_only ? number(1) : quotient(add(twice(mul(mean[0], mean[1])), w->c1), squares);
    const long double a = magnitude(sub(number(1), luminance)) + OWN_ROUNDING;
    const long double b = magnitude(sub(number(1), contrast)) + OWN_ROUNDING;
    p->term = add(p->term, mul(share, sub(number(1), mul(luminance, contrast))));
    p->size += magnitude(share) * (a + b);

    const long double ms = magnitude(add(mean[0], mean[1])), md = magnitude(sub(mean[0], mean[1]));
    for (size_t k = 0; k < w->count; k++) {
        const size_t i = index_in(p->extent, w->extent, k, corner);
        const real factor = twice(mul(share, w->weight[k]));
        for (int own = 0; own < 2; own++) {
            const real by_mean = quotient(sub(mean[!own], mul(luminance, mean[own])), squares);
            const real by_spread = quotient(
                sub(sub(p->x[!own][i], mean[!own]), mul(contrast, sub(p->x[own][i], mean[own]))),
                below);
            const real slope =
                add(contrast_only ? number(0) : mul(contrast, by_mean), mul(luminance, by_spread));
            p->gradient[own][i] = sub(p->gradient[own][i], mul(factor, slope));
        }
        const long double s = magnitude(add(p->x[0][i], p->x[1][i])) + ms;
        const long double d = magnitude(sub(p->x[0][i], p->x[1][i])) + md;
        p->parts[i] += magnitude(factor) *
                       ((a * ms + md) / magnitude(squares) + (b * s + d) / magnitude(below));
    }
}

static void compare(plane *p, const window *w, bool contrast_only)
{
    size_t positions[3];
    for (int a = 0; a < 3; a++)
        positions[a] = p->extent[a] - w->extent[a] + 1;
    const size_t count = positions[0] * positions[1] * positions[2];
    for (size_t k = 0; k < count; k++)
        add_position(p, w, index_in(p->extent, positions, k, 0), contrast_only,
                     quotient(number(1), number((double)count)));
}

/* The pixel of the halved image that has this one. */
static size_t parent_of(const plane *p, size_t i)
{
    const size_t height = p->extent[1], width = p->extent[2];
    return (i / width + height % 2) / 2 * ((width + 1) / 2) + (i % width + width % 2) / 2;
}

static plane halved(const plane *p)
{
    const plane half = plane_new(1, (p->extent[1] + 1) / 2, (p->extent[2] + 1) / 2);
    for (size_t i = 0; i < 2 * p->count; i++) {
        real *to = &half.x[i % 2][parent_of(p, i / 2)];
        *to = add(*to, mul(number(0.25), p->x[i % 2][i / 2]));
    }
    return half;
}

/* Leaves the multiscale term and its gradients in the finest scale. */
static void compare_scales(plane *finest, const window *w)
{
    plane p[SCALES] = {*finest};
    real similarity = number(1);
    long double spread = 0; /* of the similarity, relative to it */
    for (int j = 0; j < SCALES; j++) {
        p[j] = j ? halved(&p[j - 1]) : p[j];
        compare(&p[j], w, j + 1 < SCALES);
        const real own = sub(number(1), p[j].term);
        similarity =
            is_less(number(0), own)
                ? mul(similarity, apply(mpfr_exp, mul(number(exponents[j]), apply(mpfr_log, own))))
                : number(0);
        spread += p[j].size / magnitude(own);
    }
    for (int j = SCALES; j--;) {
        const real factor =
            quotient(mul(number(exponents[j]), similarity), sub(number(1), p[j].term));
        for (size_t i = 0; i < p[j].count; i++) {
            const size_t parent = parent_of(&p[j], i);
            p[j].parts[i] *= magnitude(factor) * (1 + spread);
            p[j].parts[i] += j + 1 < SCALES ? p[j + 1].parts[parent] / 4 : 0;
            for (int side = 0; side < 2; side++)
                p[j].gradient[side][i] =
                    add(mul(factor, p[j].gradient[side][i]),
                        j + 1 < SCALES ? mul(number(0.25), p[j + 1].gradient[side][parent])
                                       : number(0));
        }
    }
    finest->term = sub(number(1), similarity);
    finest->size = magnitude(similarity) * spread;
}

/* Noise or stripes of any contrast, around any brightness, and a target at any distance from it. */
static void draw_images(trial *t, const loss_ssim_job *job, const grid *const x[2])
{
    static const double contrasts[] = {1, 1, 0.1, 1e-3, 0}, distances[] = {1, 0.1, 1e-3, 1e-6, 0};
    const double contrast = PICK(t, contrasts), distance = PICK(t, distances);
    const double offset = one_in(t, 4) ? 0.1 : 0, level = one_in(t, 4) ? -0.5 : uniform(t, 0, 1);
    const bool has_edge = one_in(t, 2);
    /* It lies between two columns, or two slices: an image's rows, or a volume's planes. */
    const bool is_upright = one_in(t, 2);
    const size_t slices = job->depth ? job->depth : job->height;
    const size_t period = is_upright ? job->width : x[0]->inner;
    const size_t edge =
        is_upright ? period / 2 : (size_t)uniform(t, 1, (double)slices) * (period / slices);
    for (size_t i = 0; i < x[0]->count; i++) {
        const size_t pixel = i / job->channels;
        const double z = level + contrast * uniform(t, 0, 1) - (has_edge && pixel % period >= edge);
        const bool idle = is_zero(weight_of(t, pixel / x[0]->inner));
        grid_set(x[0], i, idle ? NAN : job->data_range * z);
        grid_set(x[1], i, job->data_range * (z + offset + distance * uniform(t, -1, 1)));
    }
}

static loss_status call_ssim(const void *job, const loss_options *options)
{
    return loss_ssim(job, options);
}

static loss_ssim_job draw_job(trial *t)
{
    static const double ranges[] = {1, 1, 255, 0x1p-70, 1e25};
    loss_ssim_job job = {sizeof job,
                         .samples = 1 + one_in(t, 3),
                         .channels = one_in(t, 3) ? 3 : 1,
                         .depth = t->extent[0] ? t->extent[0] + 2 : 0,
                         .height = t->extent[1] + 2,
                         .width = t->extent[2] + 2,
                         .value = &t->totals[0],
                         .sum = &t->totals[1],
                         .total_weight = &t->totals[2]};
    const size_t side = smaller(smaller(job.height, job.width), job.depth ? job.depth : SIZE_MAX);
    job.multiscale = side > 32 && !job.depth;
    job.window = job.multiscale ? 3 : (int32_t)(smaller(one_in(t, 4) ? 5 : 11, side - 1) | 1);
    job.data_range = t->type == LOSS_FLOAT16 ? 1 : PICK(t, ranges);
    job.sigma = one_in(t, 3) ? uniform(t, 0.3, 4) : 1.5;
    job.k1 = one_in(t, 4) ? uniform(t, 0.001, 0.3) : 0.01;
    job.k2 = one_in(t, 4) ? uniform(t, 0.001, 0.3) : 0.03;
    return job;
}

void ssim_trial(trial *t)
{
    loss_ssim_job job = draw_job(t);
    const size_t channels = job.channels, pixels = larger(job.depth, 1) * job.height * job.width;
    const grid *x[2], *gradient[2];
    for (int side = 0; side < 2; side++) {
        x[side] = add_input(t, t->type, job.samples, channels, pixels);
        gradient[side] = add_output(t, job.samples, channels, pixels);
    }
    add_terms(t, job.samples, 1, 1);
    draw_images(t, &job, x);
    job.prediction = input_of(x[0]);
    job.target = input_of(x[1]);
    job.terms = output_of(t->terms);
    job.gradient = output_of(gradient[0]);
    job.target_gradient = output_of(gradient[1]);
    if (!call_twice(t, call_ssim, &job))
        return;

    const window w = window_of(&job);
    for (size_t sample = 0; sample < job.samples; sample++) {
        const real scale = quotient(mul(weight_of(t, sample), t->scale), number((double)channels));
        real term = number(0);
        long double allowance = 0;
        for (size_t channel = 0; channel < channels; channel++) {
            const size_t first = sample * pixels * channels + channel;
            plane p = plane_new(larger(job.depth, 1), job.height, job.width);
            double largest = 0;
            for (size_t i = 0; i < 2 * pixels; i++) {
                const double value = grid_get(x[i % 2], first + i / 2 * channels);
                p.x[i % 2][i / 2] = number(value);
                largest = fmax(largest, fabs(value));
            }
            job.multiscale ? compare_scales(&p, &w) : compare(&p, &w, false);
            const double kappa = 32 + largest / (fmin(job.k1, job.k2) * job.data_range);
            term = add(term, p.term);
            allowance += kappa * p.size;
            for (size_t i = 0; i < 2 * pixels; i++)
                judge_item(t, gradient[i % 2], first + i / 2 * channels,
                           times(scale, p.gradient[i % 2][i / 2]),
                           is_zero(scale) ? 0 : kappa * magnitude(scale) * p.parts[i / 2]);
        }
        judge_term(t, sample, quotient(term, number((double)channels)), allowance / channels);
    }
    judge_totals(t);
}
