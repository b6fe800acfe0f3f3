/* The scan and the gradient, on slabs. */
#include "core/routes.h"
#include "kernels/io/check.h"
#include "kernels/overlap/finish.h"
#include "kernels/overlap/slab.h"

INLINE target slab_target(const slab *s, size_t i)
{
    const vec t = load(s->t + i);
    return dense_target(not_equal(t, splat(s->ignored)), t);
}

INLINE probability slab_probability(const slab *s, size_t i) { return unpacked(load(s->p + i)); }

INLINE slopes slopes_at(const slab *s, size_t cell)
{
    const real *at = s->slopes + cell;
    return (slopes){load(at + ABSENT_SLOPE * s->cells), load(at + PRESENT_SLOPE * s->cells),
                    load(at + ENTROPY_SLOPE * s->cells)};
}

INLINE void add_lanes(const slab *s, vec x, double *restrict table, size_t at)
{
#if LOSS_REAL_BITS == 32
    (void)s;
    real lanes[LANES];
    store(lanes, x);
    for (size_t i = 0; i < LANES; i++)
        table[at + i] += lanes[i];
#else
    accumulator a = {.sum = load(table + at), .compensation = load(s->compensations + at)};
    add_block(&a, x);
    store(table + at, a.sum);
    store(s->compensations + at, a.compensation);
#endif
}

/* For a vector of cells, of which some are `empty`; see all_overlap. */
static void note_underflow(const slab *s, size_t first, size_t end, mask empty,
                           double *false_positives)
{
    vec least = splat(0);
    for (size_t i = first; i < end; i += s->cells)
        least = choose(empty & is_false_positive(slab_target(s, i), load(s->z + i)),
                       splat(REAL_MIN), least);
    if (!any(is_nonzero(least)))
        return;
    real lanes[LANES];
    store(lanes, least);
    for (size_t i = 0; i < LANES; i++)
        if (false_positives[i] == 0)
            false_positives[i] = lanes[i];
}

/* Sums a vector of cells from `first` to `end`. Returns the lanes with a value out of range. */
INLINE mask sum_cells(form f, const slab *s, size_t first, size_t end, vec sum[CELL_SUMS])
{
    mask outside = is_nan(splat(0));
    for (size_t i = first; i < end; i += s->cells) {
        const target t = slab_target(s, i);
        add_overlap(f, t, slab_probability(s, i), sum);
        if (f.entropy)
            add_entropy(f, t, load(s->z + i), load(s->logarithm + i), sum);
        outside |= is_outside(t.t, RANGE_UNIT) & t.counts;
        if (f.activation == LOSS_IDENTITY)
            outside |= is_outside(load(s->z + i), RANGE_UNIT) & t.counts;
    }
    return outside;
}

/* Adds the lines that lie from `start` to `end`. False if a value is out of range. */
static bool scan_lines(const slab *restrict s, size_t start, size_t end, double *table)
{
    const form f = {s->form.activation, false, s->form.entropy, s->form.squared};
    const size_t cells = s->cells;
    mask outside = is_nan(splat(0));
    for (size_t cell = 0; cell < cells; cell += LANES) {
        vec sum[CELL_SUMS] = {0};
        outside |= sum_cells(f, s, start + cell, end, sum);
#pragma GCC unroll 8
        for (size_t j = 0; j < CELL_SUMS; j++)
            if (j < ENTROPY || f.entropy)
                add_lanes(s, sum[j], table, j * cells + cell);
        const mask empty = equal(all_overlap(sum), splat(0));
        if (any(empty) && f.activation != LOSS_IDENTITY)
            note_underflow(s, start + cell, end, empty, table + FALSE_POSITIVES * cells + cell);
    }
    return !any(outside);
}

/* If it `keeps`, p goes to the gradient. */
static void scan_rows(slab *s, size_t row, size_t end, double *table, bool keeps)
{
    memset(s->compensations, 0, BY_TYPE(0, CELL_SUMS) * s->cells * sizeof(double));
    for (; row < end; row += s->pixels) {
        load_slab(s, row, end, false);
        for (size_t r = 0; r < s->pixels; r += SUM_BLOCK)
            s->bad_data |=
                !scan_lines(s, r * s->cells, smaller(r + SUM_BLOCK, s->pixels) * s->cells, table);
        if (keeps)
            store_slab(s);
    }
}

/* u is kept in z. */
INLINE void emit_strip(form f, const slab *s, size_t first, size_t end)
{
    const size_t line_start = end - s->cells;
    vec origin = splat(0);
    accumulator masses = {0};
    for (size_t i = first, k = 0; i < end; i += s->width, k++) {
        const target t = slab_target(s, i);
        const probability x = slab_probability(s, i);
        const slopes of = slopes_at(s, i - line_start);
        const vec u = slope_at(f, t, x, of);
        store(s->z + i, u);
        origin = choose(less(splat(0.5), x.h), u, origin);
        if (f.entropy)
            add(&masses, t.t * of.entropy, k);
    }
    origin = row_sum(strip_of(s), origin);
    accumulator pull = {0};
    for (size_t i = first, k = 0; i < end; i += s->width, k++)
        add(&pull, slab_probability(s, i).h * (load(s->z + i) - origin), k);
    const vec mean = row_sum(strip_of(s), lane_totals(&pull));
    const vec mass = f.entropy ? row_sum(strip_of(s), lane_totals(&masses)) : splat(0);
    for (size_t i = first; i < end; i += s->width) {
        const target t = slab_target(s, i);
        store(s->p + i,
              only(t.counts, by_softmax(f, t, slab_probability(s, i), slopes_at(s, i - line_start),
                                        (load(s->z + i) - origin) - mean, mass)));
    }
}

static void emit_slab(const slab *restrict s)
{
    const form f = {s->form.activation, false, s->form.entropy, s->form.squared};
    if (f.activation == LOSS_SOFTMAX) {
        FOR_SLAB_STRIPS (first, end, s)
            emit_strip(f, s, first, end);
        return;
    }
    for (size_t cell = 0; cell < s->cells; cell += LANES) {
        const slopes of = slopes_at(s, cell);
        const mask matters =
            is_nonzero(of.absent) | is_nonzero(of.present) | is_nonzero(of.entropy);
        for (size_t i = cell; i < s->pixels * s->cells; i += s->cells) {
            const target t = slab_target(s, i);
            store(s->p + i, only(t.counts & matters, by_element(f, t, slab_probability(s, i), of)));
        }
    }
}

/* `loaded` says that the slab holds these rows already, and `kept` that the gradient holds p. */
static void emit_rows(slab *s, size_t row, size_t end, double *table, bool loaded, bool kept)
{
    const view lines = matrix_at(table, sizeof(double), 0, LOSS_FLOAT64);
    load_block(&lines, &(block){0, CELL_SLOPES * s->cells, 0, 1}, &(tile){s->slopes, 1, false});
    for (; row < end; row += s->pixels) {
        if (!loaded)
            load_slab(s, row, end, kept);
        emit_slab(s);
        store_slab(s);
    }
}

outcome scan_slabs(const plan *p, const chunk *c)
{
    slab s;
    start_slabs(&s, p, c->scratch);
    scan_rows(&s, c->part.first_row, c->part.first_row + c->part.rows,
              state_of(p)->scans_to_tables ? state_of(p)->tables : c->sums,
              state_of(p)->keeps_activation);
    return (outcome){0, s.bad_data};
}

outcome emit_slabs(const plan *p, const chunk *c)
{
    slab s;
    start_slabs(&s, p, c->scratch);
    emit_rows(&s, c->part.first_row, c->part.first_row + c->part.rows, state_of(p)->tables, false,
              state_of(p)->keeps_activation);
    return (outcome){0, s.bad_data};
}

/* ---- Whole samples ---- */

static void spread_weights(const slab *s)
{
    for (size_t k = 0; k < s->plan->batch.classes; k++)
        for (size_t g = 0; g < s->width; g++)
            s->weights[k * s->width + g] = g < s->groups ? state_of(s->plan)->weights[k] : 0;
}

static void store_terms(const slab *s, double *terms)
{
    const size_t step = s->groups_in_lanes ? s->width : 1;
    for (size_t g = 0; g < s->groups; g++)
        for (size_t k = 0; k < s->plan->batch.classes; k++)
            *terms++ = s->table[CELL_TERM * s->cells + k * step + g];
}

/* Within these factors of 1, no step of a slope leaves the range of a float. */
#define MODERATE_SUM 0x1p50
#define MODERATE_FACTOR 0x1p20

INLINE bool is_moderate(double x)
{
    return x == 0 || (fabs(x) > 1 / MODERATE_FACTOR && fabs(x) < MODERATE_FACTOR);
}

/* Whether the groups' sums are so short that a table would cost more than they do. */
static bool needs_no_table(const slab *s)
{
    const plan *p = s->plan;
    const loss_dice_job *job = job_of(p);
    return LANES > 1 && state_of(p)->group_rows <= smaller(s->most_pixels, SUM_BLOCK) &&
           !job->terms && !plan_has(p, CLASS_WEIGHT) && is_moderate(job->alpha) &&
           is_moderate(job->beta) && is_moderate(job->ce_weight) &&
           (job->smooth == 0 || job->smooth > 1 / MODERATE_SUM) &&
           is_moderate(p->parameters.gradient_scale) && route_is_wanted(ROUTE_SHORT_SUMS, true);
}

/* Sums and finishes a loaded slab in registers, and writes its slopes. False, with nothing added,
 * for bad data or a denominator that is not moderate. */
static bool finish_without_table(const slab *restrict s, means *to)
{
    const form f = {s->form.activation, false, s->form.entropy, s->form.squared};
    const plan *p = s->plan;
    finishing state = start_finishing(p, state_of(p)->whole);
    const vec per_term = splat(state.per_term), per_entropy = splat(state.per_entropy);
    const size_t cells = s->cells, run = s->groups_in_lanes ? s->width : cells;
    const size_t used = s->groups_in_lanes ? s->groups : p->batch.classes;
    const size_t excluded = job_of(p)->exclude_background ? s->groups_in_lanes ? run : 1 : 0;
    const bool emits = state_of(p)->whole && plan_has(p, GRADIENT);
    mask unusual = is_nan(splat(0));
    for (size_t i = 0, place = 0; i < cells;
         i += LANES, place = place + LANES < run ? place + LANES : 0) {
        vec sum[CELL_SUMS] = {0};
        unusual |= sum_cells(f, s, i, s->pixels * cells, sum);
        const vec is_cell = place + LANES <= used
                                ? splat(1)
                                : only(first_lanes(used - smaller(place, used)), splat(1));
        quotient q = quotient_of(&state, sum);
        q.d = choose(is_positive(is_cell), q.d, splat(1));
        unusual |= not_equal(clamp(q.d, splat(1 / MODERATE_SUM), splat(MODERATE_SUM)), q.d);
        const vec term = q.e / q.d;
        const vec weight =
            add_cells(&state, q, term, sum, is_cell, excluded - smaller(i, excluded), i / LANES);
        if (!emits)
            continue;
        const slopes size = slopes_of(&state, q, term, 1 / q.d);
        store(s->slopes + ABSENT_SLOPE * cells + i, size.absent * (weight * per_term));
        store(s->slopes + PRESENT_SLOPE * cells + i, -size.present * (weight * per_term));
        store(s->slopes + ENTROPY_SLOPE * cells + i, is_cell * per_entropy);
    }
    if (any(unusual))
        return false;
    end_finishing(&state, to);
    return route_was_taken(ROUTE_SHORT_SUMS);
}

outcome take_samples(const plan *p, const chunk *c)
{
    const overlap_state *state = state_of(p);
    const size_t rows = state->group_rows;
    const size_t first = c->part.first_row / rows;
    const size_t end = first + c->part.rows / rows;
    means sums = {0};
    slab s;
    start_slabs(&s, p, c->scratch);
    const bool fits = rows <= s.most_pixels;
    const bool keeps = state->keeps_activation && state->whole && !fits;
    bool is_short = needs_no_table(&s); /* until one slab fails, as the next then would */
    for (size_t g = first; g < end; g += s.groups) {
        if (s.groups_in_lanes && (g == first || end - g < s.groups)) {
            set_groups(&s, smaller(s.most_groups, end - g));
            spread_weights(&s);
        }
        if (is_short) {
            load_slab(&s, g * rows, (g + 1) * rows, false);
            is_short = finish_without_table(&s, &sums);
        }
        if (is_short && state->whole && plan_has(p, GRADIENT)) {
            emit_slab(&s);
            store_slab(&s);
        }
        if (is_short)
            continue;
        memset(s.table, 0, (s.form.entropy ? CELL_SUMS : ENTROPY) * s.cells * sizeof(double));
        scan_rows(&s, g * rows, (g + 1) * rows, s.table, keeps);
        const cell_table cells = s.groups_in_lanes
                                     ? (cell_table){s.table, s.cells, s.weights, s.width}
                                     : (cell_table){s.table, s.cells, state->weights, 1};
        state->finish(p, cells, state->whole, &sums);
        if (state->whole && job_of(p)->terms)
            store_terms(&s, job_of(p)->terms + g * p->batch.classes);
        if (state->whole && plan_has(p, GRADIENT))
            emit_rows(&s, g * rows, (g + 1) * rows, s.table, fits, keeps);
    }
    memcpy(c->sums, sums.part, sizeof sums.part);
    return (outcome){0, s.bad_data};
}
