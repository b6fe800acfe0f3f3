#include "kernels/ssim/pixels.h"

#include "kernels/io/convert.h"
#include "kernels/io/prefetch.h"
#include "kernels/io/whole_rows.h"

INLINE const real *read_pixels(const char *from, const view *v, size_t length, real *spare)
{
    if (is_plain(v))
        return (const real *)from;
    read_run(from, v->type, v->row_stride, length, spare);
    return spare;
}

void load_pixels(const ssim_scale *s, const char *x, const char *y, size_t length, real *sum,
                 real *difference)
{
    const real *first = read_pixels(x, &s->input[0], length, sum);
    const real *second = read_pixels(y, &s->input[1], length, difference);
    const vec unit = splat(s->unit);
    const bool is_coarse = s->is_coarse;
    FOR_LANES (i, n, length) {
        const vec u = load_some(first + i, n);
        const vec v = load_some(second + i, n);
        store(sum + i, is_coarse ? u : u * unit + v * unit);
        store(difference + i, is_coarse ? v : u * unit - v * unit);
    }
}

/* ---- Between the scales ---- */

#define LINES_AHEAD 2

/* The start of a run. It also fetches a later line's, since these passes go from channel to channel
 * too often for the hardware to do it. */
static char *start_and_fetch(const ssim_scale *s, const pixel_run *run, const view *v)
{
    char *start = start_of(s, run, v);
    const ptrdiff_t ahead = LINES_AHEAD * (ptrdiff_t)s->extent[COLUMNS] * v->row_stride;
    for (size_t at = 0; is_plain(v) && at < run->length * sizeof(real); at += CACHE_LINE)
        prefetch(start + at, ahead);
    return start;
}

/* What a pixel counts in the coarser one. */
INLINE lane share_of(const ssim_scale *s) { return s->window[LINES] > 1 ? 0.125 : 0.25; }

static void add_coarser_gradient(const ssim_scale *s, int side, const pixel_run *run,
                                 real *gradient)
{
    pixel_run coarse = *run;
    for (int a = 0; a < AXES; a++)
        coarse.at[a] = (run->at[a] + halving_pad(s, a)) / 2;
    const real *restrict from =
        (const real *)start_of(s->coarser, &coarse, &s->coarser->combined[side]);
    real *restrict to = gradient;
    const lane share = share_of(s);
    size_t n = run->length;
    if ((run->at[COLUMNS] + halving_pad(s, COLUMNS)) % 2) {
        *to++ += share * *from++;
        n--;
    }
    for (size_t i = 0; i < n / 2; i++) {
        to[2 * i] += share * from[i];
        to[2 * i + 1] += share * from[i];
    }
    if (n % 2)
        to[n - 1] += share * from[n / 2];
}

static void combine_run(const ssim_scale *s, const pixel_run *run, size_t plane)
{
    ALIGNED real line[TILE];
    const vec factor = splat(s->factors[plane]);
    const size_t length = run->length;
    for (int side = 0; side < 2; side++) {
        if (!s->gradient[side].data)
            continue;
        const view *from = &s->gradient[side], *to = &s->combined[side];
        const real *own = read_pixels(start_and_fetch(s, run, from), from, length, line);
        FOR_LANES (i, n, length)
            store(line + i, times(factor, load_some(own + i, n)));
        if (s->coarser)
            add_coarser_gradient(s, side, run, line);
        write_run(line, length, start_of(s, run, to), to->type, to->row_stride);
    }
}

/* Writes at most TILE / 2 pixels of the coarser scale. */
static void halve_run(const ssim_scale *s, const pixel_run *coarse, size_t plane)
{
    (void)plane;
    ALIGNED real line[2][LANES + TILE]; /* a vector of zeros, then a run of the finer scale */
    const size_t pad = coarse->at[COLUMNS] ? 0 : halving_pad(s, COLUMNS);
    const lane share = share_of(s);
    pixel_run fine = *coarse;
    fine.at[COLUMNS] = 2 * coarse->at[COLUMNS] + pad - halving_pad(s, COLUMNS);
    fine.length = 2 * coarse->length - pad;
    real *halved[2];
    for (int k = 0; k < 2; k++) {
        store(line[k], splat(0));
        halved[k] = (real *)start_and_fetch(s->coarser, coarse, &s->coarser->input[k]);
        memset(halved[k], 0, coarse->length * sizeof(real));
    }
    for (size_t corner = 0; corner < 4; corner++) {
        /* The padding's index wraps around. */
        fine.at[SLICES] = 2 * coarse->at[SLICES] + corner / 2 - halving_pad(s, SLICES);
        fine.at[LINES] = 2 * coarse->at[LINES] + corner % 2 - halving_pad(s, LINES);
        if (fine.at[SLICES] >= s->extent[SLICES] || fine.at[LINES] >= s->extent[LINES])
            continue;
        load_pixels(s, start_and_fetch(s, &fine, &s->input[0]),
                    start_and_fetch(s, &fine, &s->input[1]), fine.length, line[0] + LANES,
                    line[1] + LANES);
        for (int k = 0; k < 2; k++) {
            const real *restrict from = line[k] + LANES - pad;
            real *restrict to = halved[k];
            for (size_t i = 0, n = coarse->length; i < n; i++)
                to[i] += share * (from[2 * i] + from[2 * i + 1]);
        }
    }
}

/* Takes a chunk's slices, which have that extent, in runs of at most TILE / 2. */
static outcome for_runs(const plan *p, const chunk *c, const size_t extent[AXES],
                        void (*visit)(const ssim_scale *s, const pixel_run *run, size_t plane))
{
    const size_t channels = ((const loss_ssim_job *)p->job)->channels;
    for (size_t i = c->part.first_row; i < c->part.first_row + c->part.rows; i++) {
        pixel_run run = {
            i / channels / extent[SLICES], i % channels, {i / channels % extent[SLICES]}};
        for (; run.at[LINES] < extent[LINES]; run.at[LINES]++)
            for (size_t j = 0; j < extent[COLUMNS]; j += run.length) {
                run.at[COLUMNS] = j;
                run.length = smaller(TILE / 2, extent[COLUMNS] - j);
                visit(p->state, &run, run.sample * channels + run.channel);
            }
    }
    return (outcome){0};
}

outcome halve(const plan *p, const chunk *c)
{
    return for_runs(p, c, ((const ssim_scale *)p->state)->coarser->extent, halve_run);
}

outcome combine(const plan *p, const chunk *c)
{
    return for_runs(p, c, ((const ssim_scale *)p->state)->extent, combine_run);
}
