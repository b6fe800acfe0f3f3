/* The gradient, on panels. */
#include "kernels/overlap/panel.h"

/* A cell's slopes in the compute type, with its class. */
typedef struct class_slopes {
    lane absent, present, entropy, number;
} class_slopes;

_Static_assert(sizeof(class_slopes) <= CELL_SUMS * sizeof(double), "they lie in the spare room");

INLINE slopes in_lanes(class_slopes of)
{
    return (slopes){splat(of.absent), splat(of.present), splat(of.entropy)};
}

/* What a softmax's rows need besides their rest. */
typedef struct row_slopes {
    ALIGNED real origin[PANEL_ROWS]; /* the u that the others are relative to */
    real mean[PANEL_ROWS];           /* sum p (u - origin) */
    real mass[PANEL_ROWS];           /* sum q t */
} row_slopes;

/* For LANES rows. */
INLINE void sum_slopes(form f, panel *s, size_t i, row_slopes *rows)
{
    const class_slopes *of = s->spare;
    const tile e = s->e;
    const size_t classes = s->part.classes;
    rest_sum sum = {0};
    accumulator pull = {0}; /* sum e u, over the same classes */
    accumulator masses = {0};
    vec top_slope = splat(0);
    /* Squared errors have slopes that depend on p, so they need the row's sum first. */
    const vec known_rest = f.squared ? rest_at(s, i) : splat(0);
    const vec known_inverse = f.squared ? 1 / (1 + known_rest) : splat(1);
    for (size_t k = 0; k < classes; k++) {
        const target t = target_at(f, s, line_at(s, k, of[k].number), i);
        const vec x = in_register(load(row_of(e, k) + i));
        const vec u = slope_at(f, t, softmax_of(x, known_rest, known_inverse), in_lanes(of[k]));
        const mask is_top = add_to_rest(&sum, x, k);
        add(&pull, choose(is_top, top_slope, x * u), k);
        top_slope = choose(is_top, u, top_slope);
        if (f.entropy && f.labelled)
            masses.recent = choose(t.has_one, splat(of[k].entropy), masses.recent);
        else if (f.entropy)
            add(&masses, t.t * splat(of[k].entropy), k);
    }
    const vec rest = rest_if_defined(load(s->peak + i), lane_totals(&sum.sum));
    const vec inverse_sum = 1 / (1 + rest);
    const vec origin = only(less(rest, splat(1)), top_slope);
    store(s->rest + i, rest);
    store(s->inverse_sum + i, inverse_sum);
    store(rows->origin + i, origin);
    store(rows->mean + i,
          (mul_add(-rest, origin, lane_totals(&pull)) + (top_slope - origin)) * inverse_sum);
    store(rows->mass + i, lane_totals(&masses));
}

INLINE vec gradient_at(form f, target t, probability x, slopes of, const row_slopes *rows, size_t i)
{
    if (f.activation != LOSS_SOFTMAX)
        return by_element(f, t, x, of);
    const vec centred = (slope_at(f, t, x, of) - load(rows->origin + i)) - load(rows->mean + i);
    return by_softmax(f, t, x, of, centred, load(rows->mass + i));
}

INLINE void emit_line(form f, const panel *s, size_t k, const row_slopes *rows)
{
    const class_slopes of = ((const class_slopes *)s->spare)[k];
    const class_line one = line_at(s, k, of.number);
    real *to = row_of(s->gradient, k);
    const real *sigmoids = state_of(s->plan)->keeps_activation ? to : one.e;
    const uintptr_t next = next_line(s, NEXT_GRADIENT, k), targets = next_line(s, NEXT_TARGET, k);
    const uintptr_t step = s->next[NEXT_TARGET].step;
    if (f.activation != LOSS_SOFTMAX && of.absent == 0 && of.present == 0 && of.entropy == 0) {
        fill(to, s->width, splat(0));
        return;
    }
    for (size_t i = 0; i < one.width; i += LANES) {
        prefetch_address(next + i * sizeof(real));
        if (!f.labelled)
            prefetch_address(targets + i / LANES * step);
        const target t = target_at(f, s, one, i);
        const probability x = f.activation == LOSS_SIGMOID ? unpacked(load(sigmoids + i))
                                                           : probability_at(f, s, one, i);
        store(to + i, only(t.counts, gradient_at(f, t, x, in_lanes(of), rows, i)));
    }
}

/* In place, from what the scan has kept. */
static void scale_signed_slopes(const panel *s)
{
    for (size_t k = 0; k < s->part.classes; k++) {
        const slopes of = in_lanes(((const class_slopes *)s->spare)[k]);
        const bool is_idle = !any(is_nonzero(of.absent) | is_nonzero(of.present));
        real *kept = row_of(s->gradient, k);
        const uintptr_t next = next_line(s, NEXT_GRADIENT, k);
        for (size_t i = 0, width = s->width; i < width; i += LANES) {
            prefetch_address(next + i * sizeof(real));
            const vec slope = is_idle ? splat(UNCOUNTED) : load(kept + i);
            const vec u = choose(less(slope, splat(0)), -of.present, of.absent);
            store(kept + i, only(not_equal(slope, splat(UNCOUNTED)), slope * u));
        }
    }
    route_was_taken(ROUTE_SIGNED_SLOPES);
}

INLINE void emit_panel(form f, panel *s)
{
    if (f.activation == LOSS_SIGMOID && f.labelled) {
        scale_signed_slopes(s);
        return;
    }
    row_slopes rows;
    for (size_t i = 0; f.activation == LOSS_SOFTMAX && i < s->width; i += LANES)
        sum_slopes(f, s, i, &rows);
    for (size_t k = 0; k < s->part.classes; k++)
        emit_line(f, s, k, &rows);
}

/* A softmax's exponentials, the packed sigmoids or the signed slopes, as the scan left them. */
static void recall_activation(panel *s, int activation)
{
    if (activation == LOSS_SOFTMAX)
        fill(s->peak, s->width, splat(0));
    if (activation == LOSS_SOFTMAX || is_gradient_staged(s))
        load_block(&s->plan->batch.array[GRADIENT], &s->part, &s->e);
}

static void redo_activation(panel *s, int activation)
{
    load_prediction(s);
    for (size_t k = 0; activation != LOSS_IDENTITY && k < s->part.classes; k++) {
        exponentiate_line(s, k, false);
        real *e = row_of(s->e, k);
        for (size_t i = 0; activation == LOSS_SIGMOID && i < s->width; i += LANES) {
            const vec z = load(row_of(s->z, k) + i);
            store(e + i, packed_sigmoid(z, sigmoid_of(z, load(e + i))));
        }
    }
}

static void load_slopes(const panel *s)
{
    const double *from = table_of(s);
    const size_t pitch = table_pitch(s->part.classes);
    class_slopes *to = s->spare;
    for (size_t k = 0; k < s->part.classes; k++)
        to[k] = (class_slopes){(lane)from[ABSENT_SLOPE * pitch + k],
                               (lane)from[PRESENT_SLOPE * pitch + k],
                               (lane)from[ENTROPY_SLOPE * pitch + k], (lane)(int)k};
}

outcome emit_panels(const plan *p, const chunk *c)
{
    const int activation = job_of(p)->activation;
    panel s;
    start_panels(&s, p, c, false);
    while (next_panel(&s)) {
        if (s.starts_group)
            load_slopes(&s);
        if (state_of(p)->keeps_activation)
            recall_activation(&s, activation);
        else
            redo_activation(&s, activation);
        with_form(emit_panel, &s);
        store_gradient(&s);
    }
    return (outcome){0, s.bad_data};
}
