/* 1 - SSIM, from the windows' means m and variances v of s = x + y and d = x - y:
 *
 *     a = md^2 / P,  P = (ms^2 + md^2) / 2 + C1     is 1 less the luminance,
 *     b = vd / Q,    Q = (vs + vd) / 2 + C2         is 1 less the contrast and structure,
 *
 * and the term a + (1 - a) b keeps its digits as the images approach each other. With A its
 * derivative by a mean, and B twice that by a variance, its gradient by a pixel z of s or d is the
 * average of A + B (z - m) over the windows that hold the pixel.
 *
 * Slices stream through a box. Each is averaged within itself and joins a ring, the ring's average
 * is a slice of positions, and their coefficients go back to the pixels in the same way. */
#include "kernels/ssim/pixels.h"
#include "kernels/ssim/windows.h"
#include "simd/sum.h"

/* The slices of moments; and of coefficients, where BY_X is the sum of A - B m for s and d, and
 * BY_Y their difference. */
enum { SUM_MEAN, SUM_VARIANCE, DIFFERENCE_MEAN, DIFFERENCE_VARIANCE, MAPS };
enum { BY_X, BY_SUM, BY_DIFFERENCE, BY_Y };

/* A slice for each of a window's last steps, with several maps in each. */
typedef struct ring {
    real *data;
    ptrdiff_t offset[2 * LOSS_SSIM_MOST_WINDOW]; /* of each step's slices, twice over */
} ring;

typedef struct box {
    const ssim_scale *scale;
    size_t sample, channel;
    /* Counted from `origin`: the positions that reach its own pixels, which start at `first`. */
    size_t origin[AXES], positions[AXES], first[AXES], own[AXES];

    size_t side, pitch, size; /* of the window; of a line and of a slice, in values */
    lane weight[LOSS_SSIM_MOST_WINDOW / 2 + 1];
    ptrdiff_t along[AXES][LOSS_SSIM_MOST_WINDOW]; /* the taps along the lines and the columns */
    ring pixels, moments, coefficients;
    real *averaged, *between; /* MAPS slices each */
    real *bordered[2];        /* likewise, with zeros around the positions */
    size_t bordered_size;
} box;

INLINE bool is_volume(const box *b) { return b->scale->window[LINES] > 1; }

/* ---- Scratch ---- */

static size_t place_ring(const box *b, ring *r, size_t maps, size_t steps, real *room, size_t used)
{
    r->data = room ? room + used : NULL;
    for (size_t k = 0; k < b->side; k++)
        r->offset[k] = r->offset[k + b->side] = (ptrdiff_t)(k % steps * maps * b->size);
    return used + steps * maps * b->size;
}

/* Returns the values that it takes. `room` may be NULL. */
static size_t lay_out(box *b, const ssim_scale *s, real *room)
{
    const size_t line = CACHE_LINE / sizeof(real);
    size_t most[AXES];
    for (int a = 0; a < AXES; a++)
        most[a] = smaller(s->box[a] + 2 * (s->window[a] - 1), s->extent[a]);
    b->scale = s;
    b->side = s->window[COLUMNS];
    b->pitch = round_up(most[COLUMNS], line);
    /* Loops read a window past the end. An odd number of cache lines spreads over the sets. */
    b->size = round_up(most[LINES] * b->pitch + b->side, line) | line;
    const size_t border = round_up((s->window[LINES] - 1) * b->pitch + b->side, line);
    b->bordered_size = b->size + border;
    for (size_t k = 0; k < b->side; k++) {
        b->weight[smaller(k, b->side / 2)] = (lane)s->gaussian[smaller(k, b->side / 2)];
        b->along[COLUMNS][k] = (ptrdiff_t)k;
        b->along[LINES][k] = (ptrdiff_t)(k * b->pitch);
    }

    const size_t backward = s->factors ? MAPS : 0;
    size_t used = place_ring(b, &b->moments, MAPS, b->side, room, 2 * MAPS * b->size);
    used = place_ring(b, &b->pixels, 2, backward ? b->side : 1, room, used);
    used = place_ring(b, &b->coefficients, backward, b->side, room, used);
    if (room) {
        b->averaged = room;
        b->between = room + MAPS * b->size;
        b->bordered[0] = room + used + border;
        b->bordered[1] = b->bordered[0] + backward * b->bordered_size;
    }
    return used + border + (is_volume(b) ? 2 : 1) * backward * b->bordered_size;
}

static size_t scratch_bytes(const ssim_scale *s)
{
    box b;
    return lay_out(&b, s, NULL) * sizeof(real);
}

static void find_box(box *b, size_t number, size_t channels)
{
    const ssim_scale *s = b->scale;
    b->channel = number % channels;
    number /= channels;
    for (int a = AXES; a--; number /= s->boxes[a]) {
        const size_t reach = s->window[a] - 1;
        const size_t start = number % s->boxes[a] * s->box[a];
        const size_t end = smaller(start + s->box[a], s->extent[a]);
        b->first[a] = s->factors ? smaller(start, reach) : 0;
        b->origin[a] = start - b->first[a];
        b->own[a] = end - start;
        b->positions[a] = smaller(end, s->extent[a] - reach) - b->origin[a];
    }
    b->sample = number;
}

INLINE window window_along(const box *b, int axis)
{
    return (window){b->weight, b->along[axis], b->side / 2};
}

/* `turn` is a step's number, modulo the window's side. */
INLINE real *slot_of(const ring *r, size_t turn) { return r->data + r->offset[turn]; }

INLINE window window_ending_at(const box *b, const ring *r, size_t turn)
{
    return (window){b->weight, r->offset + turn + 1, b->side / 2};
}

/* The values from a slice's start to the end of its last line. */
INLINE size_t span_of(const box *b, size_t lines, size_t columns)
{
    return (lines - 1) * b->pitch + columns;
}

/* ---- Forward ---- */

/* Of s or of d. */
INLINE moments moments_in(const box *b, real *maps, size_t which)
{
    return (moments){maps + 2 * which * b->size, maps + (2 * which + 1) * b->size};
}

static void take_slice(const box *b, size_t step, size_t turn)
{
    const size_t lines = b->positions[LINES] + b->scale->window[LINES] - 1;
    real *pixels = slot_of(&b->pixels, turn);
    pixel_run run = {b->sample,
                     b->channel,
                     {b->origin[SLICES] + step, b->origin[LINES], b->origin[COLUMNS]},
                     b->positions[COLUMNS] + b->side - 1};
    for (size_t i = 0; i < lines; i++, run.at[LINES]++)
        load_pixels(b->scale, &run, pixels + i * b->pitch, pixels + b->size + i * b->pitch);
    for (size_t which = 0; which < 2; which++) {
        const moments result = moments_in(b, slot_of(&b->moments, turn), which);
        const moments of_lines = is_volume(b) ? moments_in(b, b->between, which) : result;
        average_moments(window_along(b, COLUMNS), (moments){pixels + which * b->size, NULL},
                        span_of(b, lines, b->positions[COLUMNS]), of_lines);
        if (is_volume(b))
            average_moments(window_along(b, LINES), of_lines,
                            span_of(b, b->positions[LINES], b->positions[COLUMNS]), result);
    }
}

/* Returns the terms of a line's own positions, and writes the coefficients of all. */
static vec compare_line(const box *b, size_t line)
{
    const ssim_scale *s = b->scale;
    const real *from = b->averaged + line * b->pitch;
    real *to = s->factors ? b->bordered[0] + line * b->pitch : NULL;
    const size_t size = b->size, to_size = b->bordered_size, count = b->positions[COLUMNS];
    const vec c1 = splat(s->c1), c2 = splat(s->c2);
    const vec first = splat((int)b->first[COLUMNS]), end = splat((int)count);
    const bool contrast_only = s->contrast_only;
    vec sum = splat(0);
    vec column = lane_numbers();
    for (size_t i = 0; i < count; i += LANES, column += (lane)LANES) {
        const vec ms = load(from + SUM_MEAN * size + i);
        const vec md = load(from + DIFFERENCE_MEAN * size + i);
        const vec vd = load(from + DIFFERENCE_VARIANCE * size + i);
        const vec over_p =
            contrast_only ? splat(0) : 1 / mul_add(mul_add(ms, ms, md * md), splat(0.5), c1);
        const vec over_q = 1 / mul_add(load(from + SUM_VARIANCE * size + i) + vd, splat(0.5), c2);
        const vec luminance = md * md * over_p; /* a */
        const vec contrast = vd * over_q;       /* b */
        const mask is_position = less(column, end);
        sum += only(is_position & less_equal(first, column),
                    mul_add(1 - luminance, contrast, luminance));
        if (!to)
            continue;
        const vec by_mean = (1 - contrast) * over_p;
        const vec by_variance = (1 - luminance) * over_q;
        const vec bs = -contrast * by_variance;
        const vec bd = (2 - contrast) * by_variance;
        const vec of_s = -mul_add(luminance, by_mean, bs) * ms;
        const vec of_d = mul_add(2 - luminance, by_mean, -bd) * md;
        store(to + BY_X * to_size + i, only(is_position, of_s + of_d));
        store(to + BY_Y * to_size + i, only(is_position, of_s - of_d));
        store(to + BY_SUM * to_size + i, only(is_position, bs));
        store(to + BY_DIFFERENCE * to_size + i, only(is_position, bd));
    }
    return sum;
}

static void compare_slice(const box *b, size_t step, size_t turn, accumulator *total)
{
    for (size_t which = 0; which < 2; which++)
        average_moments(window_ending_at(b, &b->moments, turn),
                        moments_in(b, b->moments.data, which),
                        span_of(b, b->positions[LINES], b->positions[COLUMNS]),
                        moments_in(b, b->averaged, which));
    for (size_t line = 0; line < b->positions[LINES]; line++) {
        const vec sum = compare_line(b, line);
        if (step >= b->first[SLICES] && line >= b->first[LINES])
            add_block(total, sum);
    }
}

/* ---- Backward ---- */

INLINE bool needs_map(const box *b, int map)
{
    return map == BY_X || map == BY_Y ? b->scale->gradient[map == BY_Y].data != NULL : true;
}

/* Averages a slice's coefficients over the positions that reach each of the box's own pixels. */
static void spread_slice(const box *b, size_t turn)
{
    const ptrdiff_t reach = (ptrdiff_t)b->side - 1;
    for (int map = 0; map < MAPS; map++) {
        if (!needs_map(b, map))
            continue;
        real *result = slot_of(&b->coefficients, turn) + map * b->size;
        real *of_lines = is_volume(b) ? b->bordered[1] + map * b->bordered_size : result;
        average(window_along(b, COLUMNS),
                b->bordered[0] + map * b->bordered_size + b->first[COLUMNS] - reach,
                span_of(b, b->positions[LINES], b->own[COLUMNS]), of_lines);
        if (is_volume(b))
            average(window_along(b, LINES),
                    of_lines + ((ptrdiff_t)b->first[LINES] - reach) * (ptrdiff_t)b->pitch,
                    span_of(b, b->own[LINES], b->own[COLUMNS]), result);
    }
}

static void emit_slice(const box *b, size_t step, size_t turn, double factor)
{
    const ssim_scale *s = b->scale;
    const size_t size = b->size, count = b->own[COLUMNS];
    for (int map = 0; map < MAPS; map++)
        if (needs_map(b, map))
            average(window_ending_at(b, &b->coefficients, turn), b->coefficients.data + map * size,
                    span_of(b, b->own[LINES], count), b->averaged + map * size);
    const real *pixels =
        slot_of(&b->pixels, turn) + span_of(b, b->first[LINES] + 1, b->first[COLUMNS]);
    pixel_run run = {b->sample,
                     b->channel,
                     {b->origin[SLICES] + step, b->origin[LINES] + b->first[LINES],
                      b->origin[COLUMNS] + b->first[COLUMNS]},
                     count};
    for (size_t line = 0; line < b->own[LINES]; line++, run.at[LINES]++)
        for (int side = 0; side < 2; side++) {
            if (!s->gradient[side].data)
                continue;
            const real *z = pixels + line * b->pitch;
            const real *of = b->averaged + line * b->pitch;
            const real *constant = of + (side ? BY_Y : BY_X) * size;
            const vec sign = splat(side ? -1 : 1), scale = splat(factor), unit = splat(s->unit);
            real *gradient = b->between;
            for (size_t i = 0; i < count; i += LANES) {
                const vec g =
                    mul_add(sign * load(z + size + i), load(of + BY_DIFFERENCE * size + i),
                            mul_add(load(z + i), load(of + BY_SUM * size + i), load(constant + i)));
                store(gradient + i, times(scale, g) * unit);
            }
            if (s->coarser)
                add_coarser_gradient(s, side, &run, gradient);
            store_pixels(gradient, s, &run, &s->gradient[side]);
        }
}

/* Returns the sum of the terms at its own positions. */
static double run_box(const box *b, size_t channels)
{
    const ssim_scale *s = b->scale;
    const size_t reach = b->side - 1;
    const size_t steps = s->factors ? b->first[SLICES] + b->own[SLICES] : b->positions[SLICES];
    accumulator total = {0};
    for (size_t step = 0; step < reach; step++)
        take_slice(b, step, step);
    for (size_t step = 0, turn = 0; step < steps; step++, turn = turn == reach ? 0 : turn + 1) {
        const size_t newest = turn ? turn - 1 : reach;
        const bool has_positions = step < b->positions[SLICES];
        if (has_positions) {
            take_slice(b, step + reach, newest);
            compare_slice(b, step, newest, &total);
        }
        if (!s->factors)
            continue;
        if (has_positions)
            spread_slice(b, turn);
        else
            fill(slot_of(&b->coefficients, turn), MAPS * b->size, splat(0));
        if (step >= b->first[SLICES])
            emit_slice(b, step, turn, s->factors[b->sample * channels + b->channel]);
    }
    return grand_total(&total);
}

static outcome compare(const plan *p, const chunk *c)
{
    const ssim_scale *s = p->state;
    const size_t channels = ((const loss_ssim_job *)p->job)->channels;
    box b;
    real *room = c->scratch;
    const real *end = room + lay_out(&b, s, room);
    for (size_t i = c->part.first_row; i < c->part.first_row + c->part.rows; i++) {
        find_box(&b, i, channels);
        fill(b.coefficients.data, (size_t)(end - b.coefficients.data), splat(0));
        const double sum = run_box(&b, channels);
        if (s->sums)
            s->sums[i] = sum;
    }
    return (outcome){0};
}

static void store_term(const view *terms, size_t sample, double term)
{
    store_run(&(real){(lane)term}, &(block){sample, 1, 0, 1}, terms);
}

extern const ssim_kernels VARIANT(ssim_kernels);
const ssim_kernels VARIANT(ssim_kernels) = {compare, scratch_bytes, halve, store_term};
