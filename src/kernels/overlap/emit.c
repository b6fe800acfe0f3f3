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

INLINE vec slope_at(form f, target t, const slopes *of)
{
    return f.labelled ? choose(t.has_one, splat(of->present), splat(of->absent))
                      : mul_add(t.t, splat(of->present), (1 - t.t) * splat(of->absent));
}

/* LANES rows of a softmax. */
INLINE void emit_rows(form f, const panel *s, size_t i)
{
    const slopes *of = s->spare;
    const tile e = s->e;
    const size_t classes = s->part.classes;
    rest_sum sum = {0};
    accumulator pull = {0}; /* sum e u, over the same classes */
    accumulator masses = {0};
    vec top_slope = splat(0);
    for (size_t k = 0; k < classes; k++) {
        const target t = target_at(f, s, k, splat(of[k].number), i);
        const vec x = load(row_of(e, k) + i);
        const vec u = slope_at(f, t, of + k);
        const mask is_top = add_to_rest(&sum, x, k);
        add(&pull, choose(is_top, top_slope, x * u), k);
        top_slope = choose(is_top, u, top_slope);
        if (f.entropy && f.labelled)
            masses.recent = choose(t.has_one, splat(of[k].entropy), masses.recent);
        else if (f.entropy)
            add(&masses, t.t * splat(of[k].entropy), k);
    }
    const vec rest = total_rest(&sum, load(s->peak + i));
    const vec inverse_sum = 1 / (1 + rest);
    const vec origin = only(less(rest, splat(1)), top_slope);
    const vec mean_slope =
        (mul_add(-rest, origin, lane_totals(&pull)) + (top_slope - origin)) * inverse_sum;
    const vec mass = lane_totals(&masses);
    for (size_t k = 0; k < classes; k++) {
        const target t = target_at(f, s, k, splat(of[k].number), i);
        real *at = row_of(e, k) + i;
        const probability x = softmax_of(load(at), rest, inverse_sum);
        vec g = (slope_at(f, t, of + k) - origin) - mean_slope;
        if (f.entropy) {
            const vec q = f.labelled ? only(t.has_one, mass) : t.t * splat(of[k].entropy);
            g = mul_add(g + (mass - q), x.p, -q * x.complement);
        } else {
            g *= x.p;
        }
        store(at, only(t.counts, g));
    }
}

INLINE void emit_line(form f, const panel *s, size_t k)
{
    const slopes of = ((const slopes *)s->spare)[k];
    real *to = row_of(s->e, k);
    if (of.absent == 0 && of.present == 0 && of.entropy == 0) {
        fill(to, s->width, splat(0));
        return;
    }
    if (f.activation == LOSS_SIGMOID)
        exponentiate_line(s, k, true);
    for (size_t i = 0; i < s->width; i += LANES) {
        const target t = target_at(f, s, k, splat(of.number), i);
        const probability x = probability_at(f, s, k, i);
        vec g = slope_at(f, t, &of);
        if (f.activation == LOSS_SIGMOID)
            g *= x.p * x.complement;
        if (f.entropy)
            g = mul_add(times_zero(f, t, x.p) - times_one(f, t, x.complement), splat(of.entropy),
                        g);
        store(to + i, only(t.counts, g));
    }
}

/* Leaves the gradient in place of e. */
INLINE void emit_panel(form f, const panel *s)
{
    for (size_t k = 0; k < s->part.classes; k++)
        if (f.activation == LOSS_SOFTMAX)
            exponentiate_line(s, k, true);
        else
            emit_line(f, s, k);
    for (size_t i = 0; f.activation == LOSS_SOFTMAX && i < s->width; i += LANES)
        emit_rows(f, s, i);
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
    const int activation = state_of(p)->job->activation;
    panel s;
    start_panels(&s, p, c, activation == LOSS_SIGMOID);
    for (size_t group = SIZE_MAX; next_panel(&s);) {
        if (group != group_of(&s))
            load_slopes(&s, state_of(p)->slopes + group_of(&s) * p->batch.classes);
        group = group_of(&s);
        if (activation == LOSS_SOFTMAX)
            WITH_FORM(f, LOSS_SOFTMAX, p, emit_panel(f, &s))
        else if (activation == LOSS_SIGMOID)
            WITH_FORM(f, LOSS_SIGMOID, p, emit_panel(f, &s))
        else
            WITH_FORM(f, LOSS_IDENTITY, p, emit_panel(f, &s))
        store_block(&s.e, &s.part, &p->batch.array[GRADIENT]);
    }
    return (outcome){0, s.bad_data};
}
