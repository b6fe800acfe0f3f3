/* Loads a slab, and finds its probabilities. */
#include "kernels/overlap/slab.h"

#include "kernels/io/row_inputs.h"

#define SMALL_SLAB (4096 / sizeof(real))  /* its values, if all are to stay in the L1 cache */
#define LARGE_SLAB (32768 / sizeof(real)) /* and in the L2 cache */
#define FEWEST_PIXELS 4                   /* that are transposed at full speed */

static void *take(char *scratch, size_t *used, size_t bytes)
{
    *used += bytes;
    return scratch ? scratch + (*used - bytes) : NULL;
}

size_t start_slabs(slab *s, const plan *p, void *scratch)
{
    const loss_dice_job *job = job_of(p);
    const overlap_state *state = state_of(p);
    const size_t pixels = smaller(state->group_rows, ROWS);
    /* So few take no more room than a table would. */
    const size_t rows = larger(most_rows_held(p), pixels <= FEWEST_PIXELS ? pixels : 1);
    *s = (slab){p,
                {job->activation, false, job->ce_weight != 0, job->squared},
                plan_has(p, TARGET) ? ignored_target(p) : -1,
                state->groups_in_lanes};
    const size_t fitting = SMALL_SLAB / (p->batch.classes * smaller(pixels, FEWEST_PIXELS));
    s->most_groups =
        s->groups_in_lanes ? within(fitting / MOST_LANES, 1, ROWS / MOST_LANES) * MOST_LANES : 1;
    set_groups(s, s->most_groups);
    s->most_pixels = within(
        smaller(rows / s->most_groups, larger(LARGE_SLAB / s->cells, FEWEST_PIXELS)), 1, pixels);

    const size_t matrix_bytes = s->most_pixels * s->cells * sizeof(real);
    const size_t line_bytes = s->cells * sizeof(double);
    size_t used = 0;
    s->z = take(scratch, &used, matrix_bytes);
    s->t = take(scratch, &used, matrix_bytes);
    s->p = take(scratch, &used, matrix_bytes);
    s->logarithm = take(scratch, &used, s->form.entropy ? matrix_bytes : 0);
    s->slopes = take(scratch, &used, CELL_SLOPES * s->cells * sizeof(real));
    s->compensations = take(scratch, &used, BY_TYPE(0, CELL_SUMS) * line_bytes);
    s->table = take(scratch, &used, state->tables ? 0 : CELL_SUMS * line_bytes);
    s->weights = take(scratch, &used, s->groups_in_lanes ? line_bytes : 0);
    return used;
}

size_t slab_bytes(const plan *p)
{
    slab s;
    return start_slabs(&s, p, NULL);
}

/* An array with one pixel of each group as its rows. */
static view across_groups(const slab *s, role r, size_t pixel)
{
    view v = s->plan->batch.array[r];
    const ptrdiff_t stride = view_at(&v, state_of(s->plan)->group_rows, 0) - v.data;
    v.data = view_at(&v, s->first_row + pixel, 0);
    v.row_stride = stride;
    v.even_rows = SIZE_MAX;
    return v;
}

/* Groups are transposed into the lanes along the axis whose values lie closer together. */
static void move(const slab *s, role r, real *matrix, bool stores)
{
    const size_t classes = s->plan->batch.classes;
    view v = s->plan->batch.array[r];
    block part = {s->first_row, s->pixels, 0, classes};
    tile at = {matrix, (ptrdiff_t)s->cells, s->groups_in_lanes};
    size_t count = 1;
    size_t step = 0;
    ptrdiff_t stride = 0;
    if (s->groups_in_lanes) {
        const bool by_class = s->pixels > 1 && (classes == 1 || view_is_class_major(&v));
        const ptrdiff_t pixel_stride = v.row_stride;
        v = across_groups(s, r, 0);
        count = by_class ? classes : s->pixels;
        step = by_class ? s->width : s->cells;
        stride = by_class ? v.class_stride : pixel_stride;
        v.class_stride = by_class ? pixel_stride : v.class_stride;
        part = (block){0, s->groups, 0, by_class ? s->pixels : classes};
        at.pitch = (ptrdiff_t)(by_class ? s->cells : s->width);
    }
    char *const data = v.data;
    for (size_t i = 0; i < count; i++) {
        v.data = data + (ptrdiff_t)i * stride;
        at.data = matrix + i * step;
        if (stores)
            store_block(&at, &part, &v);
        else
            load_block(&v, &part, &at);
    }
}

void store_slab(const slab *s) { move(s, GRADIENT, s->p, true); }

/* The padding has a weight of 0, and no part in a softmax. */
static void load_padded(const slab *s, role r, real *matrix, lane filler)
{
    const size_t run = s->groups_in_lanes ? s->width : s->cells;
    const size_t used = s->groups_in_lanes ? s->groups : s->plan->batch.classes;
    for (size_t end = run; used < run && end <= s->pixels * s->cells; end += run)
        for (size_t i = end - MOST_LANES; i < end; i += LANES)
            store(matrix + i, splat(filler));
    move(s, r, matrix, false);
}

/* Puts each strip's labels in its first vector of t: -1 if the row does not count. */
static void load_slab_labels(slab *s)
{
    row_inputs in;
    if (!s->groups_in_lanes) {
        s->bad_data |= !load_row_inputs(s->plan, s->first_row, s->pixels, &in);
        for (size_t r = 0; r < s->pixels; r++)
            store(s->t + r * s->cells, splat((lane)in.label[r] + (in.weight[r] - 1)));
        return;
    }
    plan pixel = *s->plan;
    for (size_t r = 0; r < s->pixels; r++) {
        pixel.batch.array[LABEL] = across_groups(s, LABEL, r);
        s->bad_data |= !load_row_inputs(&pixel, 0, s->groups, &in);
        real *restrict to = s->t + r * s->cells;
        fill(to + s->width - MOST_LANES, MOST_LANES, splat(-1));
        for (size_t g = 0, n = whole_vectors(s->groups); g < n; g++)
            to[g] = (lane)in.label[g] + (in.weight[g] - 1);
    }
}

static void expand_labels(const slab *restrict s)
{
    const vec step = splat(s->groups_in_lanes ? 1 : LANES);
    FOR_SLAB_STRIPS (first, end, s) {
        const vec label = load(s->t + first);
        const vec otherwise = min(label, splat(0));
        vec number = s->groups_in_lanes ? splat(0) : lane_numbers();
        for (size_t i = first; i < end; i += s->width, number += step)
            store(s->t + i, choose(equal(label, number), splat(1), otherwise));
    }
}

/* Under softmax, one ignored target leaves out its row. */
static void spread_ignored(const slab *restrict s)
{
    const vec ignored = splat(s->ignored);
    FOR_SLAB_STRIPS (first, end, s) {
        vec marks = splat(0);
        for (size_t i = first; i < end; i += s->width)
            marks += only(equal(load(s->t + i), ignored), splat(1));
        const mask marked = is_positive(row_sum(strip_of(s), marks));
        for (size_t i = first; any(marked) && i < end; i += s->width)
            store(s->t + i, choose(marked, ignored, load(s->t + i)));
    }
}

/* The next slab's part of an array, or this one's, if that is one run of memory. */
static upcoming upcoming_in(const slab *s, role r, bool next)
{
    const view *v = &s->plan->batch.array[plan_has(s->plan, r) ? r : PREDICTION];
    const size_t size = loss_type_size(v->type);
    const size_t bytes = s->groups * s->pixels * s->plan->batch.classes * size;
    return (upcoming){(uintptr_t)view_at(v, s->first_row, 0) + (next ? bytes : 0), 0, LANES * size};
}

INLINE vec odds_of(vec z) { return vexp(-magnitude(z)); }
INLINE vec exponential_of(vec z) { return vexp2(z * splat(LOG2_E)); }

/* From z to p. The one slow loop, so it also hides the wait for the data that comes next. */
INLINE void exponentiate_slab(vec (*f)(vec), const slab *s)
{
    const upcoming ahead[] = {upcoming_in(s, PREDICTION, true), upcoming_in(s, TARGET, true),
                              upcoming_in(s, GRADIENT, false)};
    const real *z = s->z;
    real *p = s->p;
    for (size_t i = 0, n = s->pixels * s->cells / LANES; i < n; i++) {
#pragma GCC unroll 4
        for (int k = 0; k < UPCOMING; k++)
            prefetch_address(ahead[k].address + i * ahead[k].step);
        store(p + i * LANES, f(load(z + i * LANES)));
    }
}

static void take_slab_softmax(const slab *restrict s)
{
    const strip at = strip_of(s);
    FOR_SLAB_STRIPS (first, end, s) {
        vec peak = splat(-INFINITY);
        for (size_t i = first; i < end; i += s->width)
            peak = max(peak, load(s->z + i));
        peak = row_max(at, peak);
        vec infinities = splat(0);
        for (size_t i = first; i < end; i += s->width) {
            const vec z = load(s->z + i);
            infinities += only(equal(z, splat(INFINITY)), splat(1));
            store(s->z + i, below_peak(z, peak));
        }
        if (any(is_not_finite(peak))) { /* one NaN spreads through its row */
            const vec others = rest_if_defined(peak, row_sum(at, infinities) - 1);
            store(s->z + first, choose(is_nan(others), others, load(s->z + first)));
        }
    }
    exponentiate_slab(exponential_of, s);
    FOR_SLAB_STRIPS (first, end, s) {
        rest_sum sum = {0};
        for (size_t i = first, k = 0; i < end; i += s->width)
            add_to_rest(&sum, load(s->p + i), k++);
        const vec rest = row_sum(at, lane_totals(&sum.sum)) + (row_sum(at, sum.set_aside) - 1);
        const vec inverse_sum = 1 / (1 + rest);
        for (size_t i = first; i < end; i += s->width)
            store(s->p + i, packed(softmax_of(load(s->p + i), rest, inverse_sum)));
        if (!s->form.entropy)
            continue;
        const vec logarithm = vlog1p(rest);
        for (size_t i = first; i < end; i += s->width)
            store(s->logarithm + i, logarithm);
    }
}

static void take_slab_sigmoid(const slab *restrict s)
{
    const size_t n = s->pixels * s->cells;
    exponentiate_slab(odds_of, s);
    for (size_t i = 0; s->form.entropy && i < n; i += LANES)
        store(s->logarithm + i, vlog1p(load(s->p + i)));
    for (size_t i = 0; i < n; i += LANES) {
        const vec z = load(s->z + i);
        store(s->p + i, packed_sigmoid(z, sigmoid_of(z, load(s->p + i))));
    }
}

void load_slab(slab *s, size_t row, size_t end, bool recalls)
{
    const loss_activation activation = s->form.activation;
    s->first_row = row;
    s->pixels = smaller(s->most_pixels, end - row);
    if (plan_has(s->plan, LABEL)) {
        load_slab_labels(s);
        expand_labels(s);
    } else {
        load_padded(s, TARGET, s->t, 0);
        if (activation == LOSS_SOFTMAX && s->plan->reduction.ignores)
            spread_ignored(s);
    }
    if (recalls) {
        load_padded(s, GRADIENT, s->p, 0);
        return;
    }
    load_padded(s, PREDICTION, s->z, activation == LOSS_SOFTMAX ? -INFINITY : 0);
    if (activation == LOSS_SOFTMAX)
        take_slab_softmax(s);
    else if (activation == LOSS_SIGMOID)
        take_slab_sigmoid(s);
    for (size_t i = 0; activation == LOSS_IDENTITY && i < s->pixels * s->cells; i += LANES) {
        const vec z = load(s->z + i);
        store(s->p + i, packed((probability){magnitude(z), 1 - z}));
    }
}
