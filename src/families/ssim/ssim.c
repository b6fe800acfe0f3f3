/* loss_ssim. With t_j the mean term of scale j, a plane's multiscale term is
 *
 *     1 - prod (1 - t_j)^w_j.
 *
 * The scales' gradients wait for their factors, which need every t_j, and are then combined from
 * the coarsest up. */
#include <stdlib.h>

#include "core/routes.h"
#include "engine/runner.h"
#include "engine/weights.h"
#include "kernels/ssim/table.h"
#include "runtime/chunks.h"

#define DEFAULT_WINDOW 11
#define MOST_SCALES 5
/* Wang, Simoncelli and Bovik (2003), from the finest scale on. */
static const double exponents[MOST_SCALES] = {0.0448, 0.2856, 0.3001, 0.2363, 0.1333};

#define IMAGE_COLUMNS 512 /* of a box, whose rings then stay in the L2 cache */
#define FULL_SLICE 256    /* pixels, which hide what each step of a box costs to start */
#define VOLUME_SIDE 96    /* of a box's slice, which bounds the scratch */
#define ENOUGH_BOXES 32   /* to balance the threads */
#define LONG_BAND 12      /* windows: the slices that two boxes both compute then cost a tenth */
#define SHORT_BAND 2      /* windows, in each half of the only box */
#define PIXEL_COST 8      /* in elements */

typedef struct pyramid {
    const plan *plan;
    const loss_ssim_job *job;
    size_t planes, count;
    ssim_scale scale[MOST_SCALES];
    double gaussian[LOSS_SSIM_MOST_WINDOW];
    double *sums;    /* for each box of a scale */
    double *means;   /* t_j, for each scale and plane */
    double *factors; /* for each plane */
} pyramid;

static size_t window_of(const loss_ssim_job *job)
{
    return job->window ? (size_t)job->window : DEFAULT_WINDOW;
}

static size_t count_scales(const loss_ssim_job *job) { return job->multiscale ? MOST_SCALES : 1; }

/* ---- The scales ---- */

static void make_gaussian(const loss_ssim_job *job, double *weights)
{
    const size_t side = window_of(job);
    double sum = 0;
    for (size_t k = 0; k < side; k++) {
        const double distance = ((double)k - (double)(side - 1) / 2) / job->sigma;
        sum += weights[k] = exp(-distance * distance / 2);
    }
    for (size_t k = 0; k < side; k++)
        weights[k] /= sum;
}

/* Every box starts at a position, and the last takes the pixels beyond them. */
static void cut_axis(ssim_scale *s, int axis, size_t wanted)
{
    const size_t most = larger(s->extent[axis] / (2 * s->window[axis]), 1);
    for (s->boxes[axis] = within(wanted, 1, most);; s->boxes[axis]--) {
        s->box[axis] = divide_up(s->extent[axis], s->boxes[axis]);
        if ((s->boxes[axis] - 1) * s->box[axis] + s->window[axis] <= s->extent[axis])
            return;
    }
}

static void cut_into_boxes(ssim_scale *s, size_t planes)
{
    const size_t side = s->window[LINES] > 1 ? VOLUME_SIDE : IMAGE_COLUMNS;
    cut_axis(s, COLUMNS, divide_up(s->extent[COLUMNS], side));
    cut_axis(s, LINES, divide_up(s->extent[LINES], side));
    const size_t boxes = planes * s->boxes[LINES] * s->boxes[COLUMNS];
    const size_t windows = s->extent[SLICES] / s->window[SLICES];
    const size_t bands = smaller(divide_up(ENOUGH_BOXES, boxes), windows / LONG_BAND);
    cut_axis(s, SLICES, larger(bands, boxes == 1 && windows > 2 * SHORT_BAND ? 2 : 1));
}

/* Narrow images share their steps with the next channels or, if grey and whole, samples. */
static size_t count_abreast(const ssim_scale *s, size_t channels, size_t planes)
{
    if (s->window[LINES] > 1 || !route_is_wanted(ROUTE_ABREAST, true))
        return 1;
    size_t count = within(FULL_SLICE / s->extent[COLUMNS], 1, MOST_ABREAST);
    if (channels == 1)
        return product_of(s->boxes) == 1 ? smaller(count, planes) : 1;
    while (channels % count)
        count--;
    return count;
}

static view array_of(const plan *p, int role)
{
    return plan_has(p, role) ? p->batch.array[role] : (view){0};
}

static void describe_scales(pyramid *y)
{
    const plan *p = y->plan;
    const loss_ssim_job *job = y->job;
    const size_t side = window_of(job);
    const double unit = ldexp(1, -ilogb(job->data_range));
    const double span_in_units = job->data_range * unit;
    ssim_scale s = {
        {job->depth ? job->depth : job->height, job->depth ? job->height : 1, job->width},
        {side, job->depth ? side : 1, side},
        .gaussian = y->gaussian,
        .unit = unit,
        .c1 = pow(job->k1 * span_in_units, 2),
        .c2 = pow(job->k2 * span_in_units, 2),
        .input = {array_of(p, SSIM_PREDICTION), array_of(p, SSIM_TARGET)},
        .gradient = {array_of(p, SSIM_GRADIENT), array_of(p, SSIM_TARGET_GRADIENT)}};
    s.differentiates = s.gradient[0].data || s.gradient[1].data;
    memcpy(s.combined, s.gradient, sizeof s.combined);
    make_gaussian(job, y->gaussian);
    for (size_t j = 0; j < y->count; j++) {
        s.is_coarse = j > 0;
        s.contrast_only = j + 1 < y->count;
        s.coarser = s.contrast_only ? &y->scale[j + 1] : NULL;
        cut_into_boxes(&s, y->planes);
        s.abreast = count_abreast(&s, job->channels, y->planes);
        y->scale[j] = s;
        for (int a = 0; a < AXES; a++)
            s.extent[a] = divide_up(s.extent[a], 2);
    }
}

/* Whether the caller's array can hold a gradient that still lacks its factor. */
static bool is_plain(const pyramid *y, const view *v)
{
    return v->type == y->plan->kernels->type && v->row_stride == (ptrdiff_t)loss_type_size(v->type);
}

static uint64_t place_planes(const pyramid *y, const ssim_scale *s, view *v, char *memory,
                             uint64_t used)
{
    const int type = y->plan->kernels->type;
    const size_t pixels = product_of(s->extent);
    const ptrdiff_t size = (ptrdiff_t)loss_type_size(type);
    if (memory) {
        const ptrdiff_t plane = (ptrdiff_t)pixels * size;
        *v = (view){memory + used, size, plane, plane * (ptrdiff_t)y->job->channels, pixels, type};
    }
    return used + (uint64_t)size * pixels * y->planes;
}

/* Returns the bytes that the tables and the coarser scales take. `memory` may be NULL. */
static uint64_t place_in(pyramid *y, char *memory)
{
    size_t boxes = 0;
    for (size_t j = 0; j < y->count; j++)
        boxes = larger(boxes, y->planes * product_of(y->scale[j].boxes));
    uint64_t used = (boxes + (uint64_t)y->planes * (y->count + 1)) * sizeof(double);
    if (memory) {
        y->sums = (double *)(void *)memory;
        y->means = y->sums + boxes;
        y->factors = y->means + y->count * y->planes;
    }
    for (ssim_scale *s = y->scale; y->count > 1 && s < y->scale + y->count; s++)
        for (int side = 0; side < 2; side++) {
            const view *given = &s->combined[side];
            if (s->is_coarse)
                used = place_planes(y, s, &s->input[side], memory, used);
            if (given->data && (s->is_coarse || !is_plain(y, given)))
                used = place_planes(y, s, &s->gradient[side], memory, used);
            if (s->is_coarse)
                s->combined[side] = s->gradient[side];
        }
    return used;
}

/* ---- The passes ---- */

/* With the channels last, a chunk has all those of its pixels, since they share cache lines. */
static loss_status run_pass(const pyramid *y, ssim_scale *s, work w, size_t tasks_in_a_plane)
{
    plan pass = *y->plan;
    pass.state = s;
    pass.batch.rows = y->planes * tasks_in_a_plane;
    const size_t together =
        y->job->channels > 1 && s->input[0].row_stride > s->input[0].class_stride ? y->job->channels
                                                                                  : s->abreast;
    const size_t pixels = together * divide_up(product_of(s->extent), tasks_in_a_plane);
    const size_t cost = PIXEL_COST * smaller(pixels, CHUNK_ELEMENTS); /* which cannot overflow */
    w.classes = 1;
    w.rows =
        together * loss_chunk_length(divide_up(pass.batch.rows, together), cost, MOST_CHUNKS, 1);
    return loss_run_work(&pass, &w, &(outcome){0});
}

static double count_positions(const ssim_scale *s)
{
    double count = 1;
    for (int a = 0; a < AXES; a++)
        count *= (double)(s->extent[a] - s->window[a] + 1);
    return count;
}

/* Finds a scale's means, and its gradient. */
static loss_status compare(pyramid *y, size_t j)
{
    const ssim_kernels *table = y->plan->kernels->ssim;
    ssim_scale *s = &y->scale[j];
    const size_t boxes = product_of(s->boxes);
    const size_t channels = y->job->channels;
    s->sums = y->sums;
    TRY(run_pass(y, s, (work){table->compare, .scratch_bytes = table->scratch_bytes(s)}, boxes));
    for (size_t i = 0; i < y->planes; i++) {
        long double sum = 0;
        for (size_t k = 0; k < boxes; k++)
            sum += y->sums[(i / channels * boxes + k) * channels + i % channels];
        y->means[j * y->planes + i] = (double)sum / count_positions(s);
    }
    if (s->abreast > 1)
        route_was_taken(ROUTE_ABREAST);
    return LOSS_OK;
}

/* The logarithm of a plane's multiscale similarity, which is 0 unless every scale's is positive. */
static double log_similarity(const pyramid *y, size_t plane)
{
    double sum = 0;
    for (size_t j = 0; j < y->count; j++) {
        const double t = y->means[j * y->planes + plane];
        sum += t >= 1 ? -INFINITY : exponents[j] * log1p(-t);
    }
    return sum;
}

static double weight_of(const plan *p, size_t sample)
{
    const view *v = &p->batch.array[SSIM_WEIGHT];
    return plan_has(p, SSIM_WEIGHT)
               ? ldexp(loss_read_value(view_at(v, sample, 0), v->type), v->shift)
               : 1;
}

static void find_factors(pyramid *y, size_t j)
{
    const plan *p = y->plan;
    y->scale[j].factors = y->factors;
    const double scale = plan_reciprocal(p) * p->parameters.gradient_scale /
                         (double)y->job->channels / count_positions(&y->scale[j]);
    for (size_t i = 0; i < y->planes; i++) {
        const double weight = weight_of(p, i / y->job->channels);
        y->factors[i] = weight * scale;
        if (y->count == 1 || weight == 0)
            continue;
        const double similarity = exp(log_similarity(y, i));
        y->factors[i] *=
            similarity == 0 ? 0 : exponents[j] * similarity / (1 - y->means[j * y->planes + i]);
    }
}

static loss_status run_passes(pyramid *y)
{
    const ssim_kernels *table = y->plan->kernels->ssim;
    if (y->count == 1) {
        find_factors(y, 0);
        return compare(y, 0);
    }
    for (size_t j = 0; j < y->count; j++) {
        TRY(compare(y, j));
        if (j + 1 < y->count)
            TRY(run_pass(y, &y->scale[j], (work){table->halve}, y->scale[j + 1].extent[SLICES]));
    }
    for (size_t j = y->count; y->scale[0].differentiates && j--;) {
        find_factors(y, j);
        TRY(run_pass(y, &y->scale[j], (work){table->combine}, y->scale[j].extent[SLICES]));
    }
    return LOSS_OK;
}

/* Writes the samples' weighted terms, and returns their sum. */
static double deliver_terms(const pyramid *y)
{
    const plan *p = y->plan;
    const size_t channels = y->job->channels;
    long double total = 0;
    for (size_t sample = 0; sample < y->job->samples; sample++) {
        long double sum = 0;
        for (size_t i = sample * channels; i < (sample + 1) * channels; i++)
            sum += y->count == 1 ? y->means[i] : 0 - expm1(log_similarity(y, i));
        const double weight = weight_of(p, sample);
        const double term = weight == 0 ? 0 : weight * (double)(sum / channels);
        if (plan_has(p, SSIM_TERMS))
            p->kernels->ssim->store_term(&p->batch.array[SSIM_TERMS], sample, term);
        total += term;
    }
    return (double)total;
}

static loss_status run(const plan *p, outcome *result)
{
    const loss_ssim_job *job = p->job;
    if (job->samples == 0)
        return LOSS_OK;
    pyramid y = {p, job, job->samples * job->channels, count_scales(job)};
    describe_scales(&y);
    const uint64_t bytes = place_in(&y, NULL);
    char *memory = bytes <= PTRDIFF_MAX ? loss_allocate((size_t)bytes) : NULL;
    if (!memory)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate %.0f bytes of scratch",
                    (double)bytes);
    place_in(&y, memory);
    const loss_status status = run_passes(&y);
    if (status == LOSS_OK)
        result->sum = deliver_terms(&y);
    loss_release(memory);
    return status;
}

/* ---- The job ---- */

static loss_status check_extent(const loss_ssim_job *job, const char *name, size_t length)
{
    const size_t side = window_of(job);
    const size_t least = ((side - 1) << (count_scales(job) - 1)) + 1;
    if (length >= least)
        return LOSS_OK;
    if (job->multiscale)
        return REFUSE(
            name,
            "is %zu, but must be at least %zu, so that a window of %zu fits after four halvings",
            length, least, side);
    return REFUSE(name, "is %zu, which is smaller than the window, %zu", length, side);
}

static loss_status check(job_call *c)
{
    const loss_ssim_job *job = c->job;
    const size_t side = window_of(job);
    if (side % 2 == 0 || side < 3 || side > LOSS_SSIM_MOST_WINDOW)
        return REFUSE("window", "is %d, but must be odd, and from 3 to %d", (int)job->window,
                      LOSS_SSIM_MOST_WINDOW);
    if (job->channels == 0)
        return REFUSE("channels", "is 0, but an image needs at least one");
    if (job->depth)
        TRY(check_extent(job, "depth", job->depth));
    TRY(check_extent(job, "height", job->height));
    TRY(check_extent(job, "width", job->width));
    const shape plane = {larger(job->depth, 1), job->height, job->width};
    TRY(loss_check_size(plane));
    c->shape = (shape){job->samples, job->channels, plane.outer * plane.classes * plane.inner};
    c->operand[SSIM_WEIGHT].shape = c->operand[SSIM_TERMS].shape = (shape){job->samples, 1, 1};
    return LOSS_OK;
}

/* From here on the batch's rows are the samples, which have the weights and the terms. */
static loss_status survey(plan *p)
{
    p->batch.rows /= p->batch.inner;
    p->batch.classes = p->batch.inner = 1;
    return loss_weigh_terms(p, SSIM_WEIGHT, SSIM_TERMS);
}

loss_status loss_ssim(const loss_ssim_job *job, const loss_options *options)
{
    static const job_field fields[] = {
#include "catalogue/jobs/ssim.def"
        {0}};
    static const job_description ssim = {JOB_SIZE(loss_ssim_job),
                                         fields,
                                         {"ssim", .options = REDUCED, .traits = IS(per_row)},
                                         {survey, run},
                                         check};
    return loss_run(&ssim, job, options, NULL);
}
