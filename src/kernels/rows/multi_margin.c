/* The mean over a row's classes of the hinge h = max(0, margin + z - z_label), or of its square,
 * with 0 for the label itself. The gradient at the label is minus the sum of the others. */
#include "kernels/rows/programs.h"
#include "kernels/rows/targets.h"

typedef struct margins {
    column labelled;
    column scale;        /* all that multiplies the gradient */
    column loss, slopes; /* sums over the row */
} margins;

static void scan_label(sheet *s, void *labelled) { report_labelled(s, PREDICTION, labelled); }

INLINE void compare_strips(sheet *s, margins *m, bool squared)
{
    const vec margin = splat(s->plan->parameters.margin);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line out = line_of(s, at, GRADIENT);
        const vec labelled = get_row(at, m->labelled);
        const vec scale = get_row(at, m->scale);
        vec place = get_row(at, s->label_place) - class_at(at, (strip_vector){0});
        accumulator loss = {0};
        accumulator slopes = {0};
        FOR_VECTORS (j, at) {
            const vec shortfall = at_least((get(at, z, j) - labelled) + margin, 0);
            const vec h = or_past_the_end(at, j, only(is_nonzero(place), shortfall), 0);
            const vec slope = squared ? 2 * h : choose(is_positive(h), splat(1), h);
            add(&loss, squared ? h * h : h, j.index);
            add(&slopes, slope, j.index);
            if (out.data)
                put(at, out, j, times(scale, slope));
            place -= splat(at.panel ? 1 : LANES);
        }
        report_sum(s, at, m->loss, &loss);
        report_sum(s, at, m->slopes, &slopes);
    }
}

static void compare_margins(sheet *restrict s, void *restrict columns)
{
    if (s->plan->loss->function == LOSS_SQUARED_MULTI_MARGIN)
        compare_strips(s, columns, true);
    else
        compare_strips(s, columns, false);
}

static void emit_labelled(sheet *s, void *at_label) { place_labelled(s, at_label, GRADIENT); }

static void evaluate_margins(sheet *s)
{
    const vec classes = splat((double)s->plan->batch.classes);
    margins m;
    sweep(s, scan_label, m.labelled, SCAN);
    FOR_ROWS (i, s)
        put_column(m.scale, i,
                   both_weights(derivative_scale(s, i), load(s->in.label_weight + i)) / classes);
    sweep(s, compare_margins, &m, KEEP);
    FOR_ROWS (i, s) {
        const vec loss = times(load(s->in.label_weight + i), get_column(s, m.loss, i) / classes);
        put_column(s->term, i, times(load(s->in.weight + i), loss));
        put_column(m.slopes, i, 0 - times(load(m.scale + i), get_column(s, m.slopes, i)));
    }
    if (s->outputs)
        sweep(s, emit_labelled, m.slopes, EMIT);
}

outcome ROW_KERNEL(multi_margin)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_margins, 0);
}

outcome ROW_KERNEL(squared_multi_margin)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_margins, 0);
}
