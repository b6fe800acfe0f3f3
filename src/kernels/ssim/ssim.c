/* 1 - SSIM, from the windows' means m and variances v of s = x + y and d = x - y:
 *
 *     a = md^2 / P,  P = (ms^2 + md^2) / 2 + C1     is 1 less the luminance,
 *     b = vd / Q,    Q = (vs + vd) / 2 + C2         is 1 less the contrast and structure,
 *
 * and the term a + (1 - a) b keeps its digits as the images approach each other. With A its
 * derivative by a mean, and B twice that by a variance, its gradient by a pixel z of s or d is the
 * average of A + B (z - m) over the windows that hold the pixel.
 *
 * Slices stream through a box, one at each step. Each is averaged within itself and joins a ring,
 * the ring's average is a slice of positions, and their coefficients go back to the pixels in the
 * same way. Boxes of narrow images run abreast, as the lines of one. Loops take whole vectors and
 * run across the ends of lines, so they also read scratch that holds anything. No window of a
 * position does, and `compare_line` masks the others. */
#include "kernels/io/convert.h"
#include "kernels/io/prefetch.h"
#include "kernels/io/whole_rows.h"
#include "kernels/ssim/pixels.h"
#include "kernels/ssim/windows.h"
#include "simd/sum.h"

/* A step has a slice for each of four moments, and later for each of four coefficients. */
enum { SUM_MEAN, SUM_VARIANCE, DIFFERENCE_MEAN, DIFFERENCE_VARIANCE, MAPS };
/* BY_SUM is -B for s, and BY_DIFFERENCE is B for d. BY_X is the sum of their A - B m, and BY_Y the
 * difference. */
enum { BY_X, BY_SUM, BY_DIFFERENCE, BY_Y };

#define MOST_SLOTS (LOSS_SSIM_MOST_WINDOW + STEPS - 1)

/* A slot for each of the last steps, with several slices in each. */
typedef struct ring {
    real *data;
    ptrdiff_t offset[2 * MOST_SLOTS]; /* of the slots, twice over */
} ring;

/* One of the caller's images, from a box's origin on. */
typedef struct picture {
    char *origin;
    ptrdiff_t step[AXES]; /* in bytes */
} picture;

typedef struct box {
    const ssim_scale *scale;
    const double *factors; /* from its plane on */
    picture input[2], gradient[2];
    /* Counted from its origin: the positions that reach its own pixels, which start at `first`. */
    size_t positions[AXES], first[AXES], own[AXES];

    size_t side, slots; /* of the window; of a ring */
    size_t pitch, size; /* of a line and of a slice, in values */
    lane weight[LOSS_SSIM_MOST_WINDOW / 2 + 1];
    ring pixels, moments, coefficients;
    real *averaged;    /* MAPS slices for each of STEPS */
    real *between;     /* two slices */
    real *bordered[2]; /* MAPS slices, with zeros around the positions */
    size_t bordered_size;
} box;

INLINE bool is_volume(const box *b) { return b->scale->window[LINES] > 1; }

/* Which of the boxes that run abreast a line belongs to. */
INLINE size_t member_of(const box *b, size_t line) { return is_volume(b) ? 0 : line; }

/* ---- Scratch ---- */

static size_t place_ring(const box *b, ring *r, size_t maps, size_t slots, real *room, size_t used)
{
    r->data = room ? room + used : NULL;
    for (size_t k = 0; k < b->slots; k++)
        r->offset[k] = r->offset[k + b->slots] = (ptrdiff_t)(k % slots * maps * b->size);
    return used + slots * maps * b->size;
}

/* Returns the values that it takes. `room` may be NULL. */
static size_t lay_out(box *b, const ssim_scale *s, real *room)
{
    const size_t line = CACHE_LINE / sizeof(real);
    size_t most[AXES];
    for (int a = 0; a < AXES; a++)
        most[a] = smaller(s->box[a] + 2 * (s->window[a] - 1), s->extent[a]);
    most[LINES] *= s->abreast;
    b->scale = s;
    b->side = s->window[COLUMNS];
    b->pitch = round_up(most[COLUMNS], line);
    /* Loops read a window past the end, to a whole group. An odd number of cache lines spreads over
     * the sets. */
    b->size = round_up(most[LINES] * b->pitch + b->side, line) | line;
    const size_t border = round_up((s->window[LINES] - 1) * b->pitch + b->side, line);
    b->bordered_size = b->size + border;
    b->slots = b->side + STEPS - 1;
    for (size_t k = 0; k <= b->side / 2; k++)
        b->weight[k] = (lane)s->gaussian[k];

    const size_t backward = s->differentiates ? MAPS : 0;
    size_t used = place_ring(b, &b->moments, MAPS, b->slots, room, (STEPS * MAPS + 2) * b->size);
    used = place_ring(b, &b->pixels, 2, backward ? b->slots : 1, room, used);
    used = place_ring(b, &b->coefficients, backward, b->slots, room, used);
    if (room) {
        b->averaged = room;
        b->between = room + STEPS * MAPS * b->size;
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

static picture picture_of(const ssim_scale *s, const pixel_run *corner, size_t channels,
                          const view *v)
{
    const ptrdiff_t line = v->row_stride * (ptrdiff_t)s->extent[COLUMNS];
    const ptrdiff_t slice = line * (ptrdiff_t)s->extent[LINES];
    const ptrdiff_t sample =
        v->even_rows == SIZE_MAX ? slice * (ptrdiff_t)s->extent[SLICES] : v->outer_stride;
    const ptrdiff_t plane = channels > 1 ? v->class_stride : sample;
    return (picture){v->data ? start_of(s, corner, v) : NULL,
                     {slice, s->abreast > 1 ? plane : line, v->row_stride}};
}

/* The box of that number, and `count` - 1 after it. */
static void find_box(box *b, size_t number, size_t count, size_t channels)
{
    const ssim_scale *s = b->scale;
    pixel_run corner = {.channel = number % channels};
    number /= channels;
    for (int a = AXES; a--; number /= s->boxes[a]) {
        const size_t reach = s->window[a] - 1;
        const size_t start = number % s->boxes[a] * s->box[a];
        const size_t end = smaller(start + s->box[a], s->extent[a]);
        b->first[a] = s->differentiates ? smaller(start, reach) : 0;
        corner.at[a] = start - b->first[a];
        b->own[a] = end - start;
        b->positions[a] = smaller(end, s->extent[a] - reach) - corner.at[a];
    }
    b->own[LINES] *= count;
    b->positions[LINES] *= count;
    corner.sample = number;
    b->factors = s->factors ? s->factors + corner.sample * channels + corner.channel : NULL;
    for (int side = 0; side < 2; side++) {
        b->input[side] = picture_of(s, &corner, channels, &s->input[side]);
        b->gradient[side] = picture_of(s, &corner, channels, &s->gradient[side]);
    }
}

INLINE window window_along(const box *b, int axis)
{
    return (window){b->weight, b->side / 2, axis == LINES ? b->pitch : 1};
}

/* `turn` is a step's number, modulo the slots or less than twice them. */
INLINE real *slot_of(const ring *r, size_t turn) { return r->data + r->offset[turn]; }

INLINE window window_from(const box *b, const ring *r, size_t turn)
{
    return (window){b->weight, b->side / 2, MAPS * b->size, r->offset + turn};
}

/* The values from a slice's start to the end of its last line. */
INLINE size_t span_of(const box *b, size_t lines, size_t columns)
{
    return (lines - 1) * b->pitch + columns;
}

INLINE char *pixel_at(const picture *p, size_t step, size_t line, size_t column)
{
    return p->origin + ((ptrdiff_t)step * p->step[SLICES] + (ptrdiff_t)line * p->step[LINES] +
                        (ptrdiff_t)column * p->step[COLUMNS]);
}

/* The address to fetch during a step. A box's runs are too short for the hardware to do it. */
INLINE uintptr_t upcoming(const picture *p, size_t step, size_t line)
{
    return (uintptr_t)p->origin + (step + STEPS) * (uintptr_t)p->step[SLICES] +
           line * (uintptr_t)p->step[LINES];
}

/* ---- Forward ---- */

static void take_slice(const box *b, size_t step, size_t turn)
{
    const size_t lines = b->positions[LINES] + b->scale->window[LINES] - 1;
    const window across = window_along(b, COLUMNS), down = window_along(b, LINES);
    real *pixels = slot_of(&b->pixels, turn);
    for (size_t i = 0; i < lines; i++)
        load_pixels(b->scale, pixel_at(&b->input[0], step, i, 0),
                    pixel_at(&b->input[1], step, i, 0), b->positions[COLUMNS] + b->side - 1,
                    pixels + i * b->pitch, pixels + b->size + i * b->pitch);
    for (size_t which = 0; which < 2; which++) {
        real *result = slot_of(&b->moments, turn) + 2 * which * b->size;
        real *of_lines = is_volume(b) ? b->between : result;
        find_moments(&across, pixels + which * b->size, span_of(b, lines, b->positions[COLUMNS]),
                     of_lines, b->size, upcoming(&b->input[which], step, 0));
        if (is_volume(b))
            pool_moments(&down, of_lines, span_of(b, b->positions[LINES], b->positions[COLUMNS]),
                         result, b->size);
    }
}

/* NaN where pixels are too large for their squares: 0 would make any two images look equal. */
INLINE vec reciprocal_of(vec denominator)
{
    return choose(less(denominator, splat(REAL_MAX * 0x1p-20)), 1 / denominator, splat(NAN));
}

typedef struct quotients {
    vec over_p, over_q, luminance, contrast; /* 1 / P, 1 / Q, a and b */
} quotients;

INLINE quotients divide_moments(const real *from, size_t size, vec c1, vec c2, bool contrast_only)
{
    const vec ms = load(from + SUM_MEAN * size), md = load(from + DIFFERENCE_MEAN * size);
    const vec vs = load(from + SUM_VARIANCE * size), vd = load(from + DIFFERENCE_VARIANCE * size);
    const vec over_p =
        contrast_only ? splat(0) : reciprocal_of(mul_add(mul_add(ms, ms, md * md), splat(0.5), c1));
    const vec over_q = reciprocal_of(mul_add(vs + vd, splat(0.5), c2));
    return (quotients){over_p, over_q, md * md * over_p, vd * over_q};
}

/* Returns the terms of a line's own positions, and writes the coefficients of all. Meanwhile it
 * fetches the gradient's row at `fetched`. */
static vec compare_line(const box *b, const real *moments, size_t line, uintptr_t fetched)
{
    const ssim_scale *s = b->scale;
    const real *from = moments + line * b->pitch;
    real *to = s->differentiates ? b->bordered[0] + line * b->pitch : NULL;
    const size_t size = b->size, to_size = b->bordered_size, count = b->positions[COLUMNS];
    const vec c1 = splat(s->c1), c2 = splat(s->c2);
    const vec first = splat((int)b->first[COLUMNS]), end = splat((int)count);
    const bool contrast_only = s->contrast_only, by_y = s->gradient[1].data;
    accumulator sum = {0};
    vec column = lane_numbers();
    quotients next = divide_moments(from, size, c1, c2, contrast_only);
    for (size_t i = 0; i < count; i += LANES, column += splat((int)LANES)) {
        const quotients now = next;
        const vec luminance = now.luminance, contrast = now.contrast;
        if (i + LANES < count) /* a vector ahead, so that nothing waits for a division */
            next = divide_moments(from + i + LANES, size, c1, c2, contrast_only);
        const mask is_position = less(column, end);
        const vec term = mul_add(1 - luminance, contrast, luminance);
        add(&sum, only(is_position & less_equal(first, column), term), i / LANES);
        if (!to)
            continue;
        prefetch_address(fetched + i * sizeof(real));
        const vec by_mean = (1 - contrast) * now.over_p;
        const vec by_variance = (1 - luminance) * now.over_q;
        const vec bs = contrast * by_variance;
        const vec bd = (2 - contrast) * by_variance;
        const vec of_s = mul_add(-luminance, by_mean, bs) * load(from + SUM_MEAN * size + i);
        const vec of_d =
            mul_add(2 - luminance, by_mean, -bd) * load(from + DIFFERENCE_MEAN * size + i);
        store(to + BY_X * to_size + i, only(is_position, of_s + of_d));
        if (by_y)
            store(to + BY_Y * to_size + i, only(is_position, of_s - of_d));
        store(to + BY_SUM * to_size + i, only(is_position, bs));
        store(to + BY_DIFFERENCE * to_size + i, only(is_position, bd));
    }
    prefetch_address(fetched + count * sizeof(real));
    return lane_totals(&sum);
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
    const window across = window_along(b, COLUMNS), down = window_along(b, LINES);
    for (int map = 0; map < MAPS; map++) {
        if (!needs_map(b, map))
            continue;
        real *result = slot_of(&b->coefficients, turn) + map * b->size;
        real *of_lines = is_volume(b) ? b->bordered[1] + map * b->bordered_size : result;
        average(&across, b->bordered[0] + map * b->bordered_size + b->first[COLUMNS] - reach,
                span_of(b, b->positions[LINES], b->own[COLUMNS]), of_lines);
        if (is_volume(b))
            average(&down, of_lines + ((ptrdiff_t)b->first[LINES] - reach) * (ptrdiff_t)b->pitch,
                    span_of(b, b->own[LINES], b->own[COLUMNS]), result);
    }
}

static void emit_slice(const box *b, const real *averaged, size_t step, size_t turn)
{
    const ssim_scale *s = b->scale;
    const size_t size = b->size, count = b->own[COLUMNS];
    const real *pixels =
        slot_of(&b->pixels, turn) + span_of(b, b->first[LINES] + 1, b->first[COLUMNS]);
    for (size_t line = 0; line < b->own[LINES]; line++)
        for (int side = 0; side < 2; side++) {
            if (!s->gradient[side].data)
                continue;
            const real *z = pixels + line * b->pitch;
            const real *of = averaged + line * b->pitch;
            const real *constant = of + (side ? BY_Y : BY_X) * size;
            const vec sign = splat(side ? -1 : 1), unit = splat(s->unit);
            const vec scale = splat(b->factors ? b->factors[member_of(b, line)] : 1);
            const view *v = &s->gradient[side];
            char *to =
                pixel_at(&b->gradient[side], step, b->first[LINES] + line, b->first[COLUMNS]);
            real *gradient = is_plain(v) ? (real *)to : b->between;
            FOR_LANES (i, n, count) {
                const vec g = mul_add(
                    sign * load(z + size + i), load(of + BY_DIFFERENCE * size + i),
                    mul_add(-load(z + i), load(of + BY_SUM * size + i), load(constant + i)));
                store_some(gradient + i, times(scale, g) * unit, n);
            }
            if (!is_plain(v))
                write_run(gradient, count, to, v->type, v->row_stride);
        }
}

/* ---- A box ---- */

/* Makes the positions of STEPS steps from `first` on, and the coefficients of those steps. */
static void go_forward(const box *b, size_t first, size_t turn, accumulator *totals)
{
    const size_t count =
        smaller(STEPS, b->positions[SLICES] - smaller(first, b->positions[SLICES]));
    for (size_t j = 0; j < count; j++)
        take_slice(b, first + j + b->side - 1, turn + j + b->side - 1);
    const window w = window_from(b, &b->moments, turn);
    for (size_t map = 0; count > 0 && map < MAPS; map += 2)
        pool_moments(&w, b->moments.data + map * b->size,
                     span_of(b, b->positions[LINES], b->positions[COLUMNS]),
                     b->averaged + map * b->size, b->size);
    for (size_t j = 0; j < count; j++) {
        for (size_t line = 0; line < b->positions[LINES]; line++) {
            const uintptr_t fetched =
                upcoming(&b->gradient[!b->gradient[0].origin], first + j, line);
            const vec sum = compare_line(b, b->averaged + j * MAPS * b->size, line, fetched);
            if (first + j >= b->first[SLICES] && line >= b->first[LINES])
                add_block(&totals[member_of(b, line)], sum);
        }
        if (b->scale->differentiates)
            spread_slice(b, turn + j);
    }
    for (size_t j = count; b->scale->differentiates && j < STEPS; j++)
        fill(slot_of(&b->coefficients, turn + j), MAPS * b->size, splat(0));
}

/* Writes the gradient of those of the steps that are the box's own. */
static void go_backward(const box *b, size_t first, size_t turn)
{
    const size_t begin = larger(first, b->first[SLICES]);
    const size_t end = smaller(first + STEPS, b->first[SLICES] + b->own[SLICES]);
    /* The oldest slot follows the newest. */
    const window w = window_from(b, &b->coefficients, (turn + STEPS) % b->slots);
    for (int map = 0; begin < end && map < MAPS; map++)
        if (needs_map(b, map))
            average(&w, b->coefficients.data + map * b->size,
                    span_of(b, b->own[LINES], b->own[COLUMNS]), b->averaged + map * b->size);
    for (size_t j = begin - first; first + j < end; j++)
        emit_slice(b, b->averaged + j * MAPS * b->size, first + j, turn + j);
}

/* Writes the sum of the terms at each member's own positions. */
static void run_box(const box *b, size_t members, double *sums)
{
    const ssim_scale *s = b->scale;
    const size_t steps =
        s->differentiates ? b->first[SLICES] + b->own[SLICES] : b->positions[SLICES];
    accumulator totals[MOST_ABREAST] = {0};
    for (size_t step = 0; step + 1 < b->side; step++)
        take_slice(b, step, step);
    for (size_t step = 0; step < steps; step += STEPS) {
        go_forward(b, step, step % b->slots, totals);
        if (s->differentiates)
            go_backward(b, step, step % b->slots);
    }
    for (size_t k = 0; k < members; k++)
        sums[k] = grand_total(&totals[k]);
}

static outcome compare(const plan *p, const chunk *c)
{
    const ssim_scale *s = p->state;
    const size_t channels = ((const loss_ssim_job *)p->job)->channels;
    box b;
    real *room = c->scratch;
    const real *end = room + lay_out(&b, s, room);
    for (size_t done = 0; done < c->part.rows; done += s->abreast) {
        const size_t i = c->part.first_row + done,
                     members = smaller(s->abreast, c->part.rows - done);
        find_box(&b, i, members, channels);
        fill(b.coefficients.data, (size_t)(end - b.coefficients.data), splat(0));
        run_box(&b, members, s->sums + i);
    }
    return (outcome){0};
}

static void store_term(const view *terms, size_t sample, double term)
{
    store_run(&(real){(lane)term}, &(block){sample, 1, 0, 1}, terms);
}

extern const ssim_kernels VARIANT(ssim_kernels);
const ssim_kernels VARIANT(ssim_kernels) = {compare, scratch_bytes, halve, combine, store_term};
