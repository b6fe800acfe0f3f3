/* The second pass. With u the gradient of the terms by p, q a class's weight in the cross-entropy
 * and t its target, the gradient by the logits is
 *
 *     under sigmoid   p (1 - p) u + q ((1 - t) p - t (1 - p)),
 *     under softmax   p (u - sum p u) + p (sum q t - q t) - q t (1 - p).
 *
 * Where a class has p > 1/2, u is taken relative to that class's, so that the row keeps its digits.
 */
#include "kernels/overlap/panel.h"

/* class_slopes in the compute type, with the class's own number. */
typedef struct slopes {
    lane absent, present, entropy, number;
} slopes;

_Static_assert(sizeof(slopes) <= CLASS_SUMS * sizeof(double), "they lie in a panel's spare room");

INLINE vec slope_at(form f, target t, probability x, const slopes *of)
{
    if (f.squared)
        return mul_add(miss_of(f, t, x), splat(of->absent), times_one(f, t, splat(of->present)));
    return f.labelled ? choose(t.has_one, splat(of->present), splat(of->absent))
                      : mul_add(t.t, splat(of->present), (1 - t.t) * splat(of->absent));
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
    const slopes *of = s->spare;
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
        const vec u = slope_at(f, t, softmax_of(x, known_rest, known_inverse), of + k);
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

INLINE vec by_softmax(form f, target t, probability x, slopes of, const row_slopes *rows, size_t i)
{
    const vec u = (slope_at(f, t, x, &of) - load(rows->origin + i)) - load(rows->mean + i);
    if (!f.entropy)
        return u * x.h;
    const vec mass = load(rows->mass + i);
    const vec q = f.labelled ? only(t.has_one, mass) : t.t * splat(of.entropy);
    return mul_add(u + (mass - q), x.h, -q * x.complement);
}

INLINE vec by_element(form f, target t, probability x, slopes of)
{
    const vec u = slope_at(f, t, x, &of);
    const vec g = f.activation == LOSS_SIGMOID ? u * x.slope : u;
    return f.entropy ? mul_add(miss_of(f, t, x), splat(of.entropy), g) : g;
}

INLINE void emit_line(form f, const panel *s, size_t k, const row_slopes *rows)
{
    const slopes of = ((const slopes *)s->spare)[k];
    const class_line one = line_at(s, k, of.number);
    real *to = row_of(s->gradient, k);
    const uintptr_t next = s->next_gradient.address + k * s->next_gradient.run;
    if (f.activation != LOSS_SOFTMAX && of.absent == 0 && of.present == 0 && of.entropy == 0) {
        fill(to, s->width, splat(0));
        return;
    }
    for (size_t i = 0; i < one.width; i += LANES) {
        prefetch_address(next + i * sizeof(real));
        const target t = target_at(f, s, one, i);
        const probability x = probability_at(f, s, one, i);
        store(to + i, only(t.counts, f.activation == LOSS_SOFTMAX ? by_softmax(f, t, x, of, rows, i)
                                                                  : by_element(f, t, x, of)));
    }
}

INLINE void emit_panel(form f, panel *s)
{
    row_slopes rows;
    for (size_t i = 0; f.activation == LOSS_SOFTMAX && i < s->width; i += LANES)
        sum_slopes(f, s, i, &rows);
    for (size_t k = 0; k < s->part.classes; k++)
        emit_line(f, s, k, &rows);
}

/* The panel's exponentials, as the scan left them or made anew. */
static void find_exponentials(panel *s, int activation)
{
    const bool kept = state_of(s->plan)->keeps_exponentials;
    if (kept && activation == LOSS_SOFTMAX)
        fill(s->peak, s->width, splat(0));
    else
        load_prediction(s);
    if (kept)
        load_block(&s->plan->batch.array[GRADIENT], &s->part, &s->e);
    for (size_t k = 0; !kept && activation != LOSS_IDENTITY && k < s->part.classes; k++)
        exponentiate_line(s, k, false);
}

static void load_slopes(const panel *s, const class_slopes *from)
{
    slopes *to = s->spare;
    for (size_t k = 0; k < s->part.classes; k++)
        to[k] =
            (slopes){(lane)from[k].absent, (lane)-from[k].present, (lane)from[k].entropy, (lane)k};
}

outcome emit_overlap(const plan *p, const chunk *c)
{
    const int activation = job_of(p)->activation;
    panel s;
    start_panels(&s, p, c, false);
    for (size_t group = SIZE_MAX; next_panel(&s);) {
        if (group != group_of(&s))
            load_slopes(&s, state_of(p)->slopes + group_of(&s) * p->batch.classes);
        group = group_of(&s);
        find_exponentials(&s, activation);
        if (activation == LOSS_SOFTMAX)
            WITH_FORM(f, LOSS_SOFTMAX, p, emit_panel(f, &s))
        else if (activation == LOSS_SIGMOID)
            WITH_FORM(f, LOSS_SIGMOID, p, emit_panel(f, &s))
        else
            WITH_FORM(f, LOSS_IDENTITY, p, emit_panel(f, &s))
        store_gradient(&s);
    }
    return (outcome){0, s.bad_data};
}
