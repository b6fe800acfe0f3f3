/* A panel is some rows of one group, with a row to a lane and a line for each class. */
#ifndef LOSS_KERNELS_OVERLAP_PANEL_H
#define LOSS_KERNELS_OVERLAP_PANEL_H

#include "core/routes.h"
#include "kernels/io/whole_rows.h"
#include "kernels/overlap/element.h"

/* So few vectors that a line's sum needs no compensation. */
#define PANEL_ROWS (32 * LANES)

enum { NEXT_PREDICTION, NEXT_GRADIENT, NEXT_TARGET };

typedef struct panel {
    /* A value for each row. */
    ALIGNED real label[PANEL_ROWS]; /* -1 if the row does not count; 0 if its target is dense */
    real peak[PANEL_ROWS];          /* the largest logit */
    real rest[PANEL_ROWS], inverse_sum[PANEL_ROWS]; /* the exponentials sum to 1 + rest */
    real logarithm[PANEL_ROWS];                     /* log(1 + rest), or a line's log(1 + e) */

    const plan *plan;
    block part;
    size_t width; /* its rows, in whole vectors */
    size_t most_rows, end_row;
    size_t group_end;   /* the row after its group's last */
    bool starts_group;  /* it is the chunk's first of that group */
    size_t marked_rows; /* for which the labels of dense targets are set */
    double *sums;       /* the table that a scan adds to */
    tile z, e, t;       /* the prediction, its exponentials and a dense target */
    tile gradient;      /* where it lies if it can be, and otherwise e */
    real *z_room, *t_room;
    upcoming next[UPCOMING]; /* the next panel's, in a run for each line */
    lane ignored;            /* the dense target that does not count, or NaN */
    void *spare;             /* CELL_SUMS doubles for each class */
    bool needs_targets, bad_data;
} panel;

#define panel_bytes VARIANT(panel_bytes)
#define start_panels VARIANT(start_panels)
#define next_panel VARIANT(next_panel)
#define load_prediction VARIANT(load_prediction)
#define exponentiate_line VARIANT(exponentiate_line)
#define scan_panels VARIANT(scan_panels)
#define emit_panels VARIANT(emit_panels)

kernel scan_panels, emit_panels;
size_t panel_bytes(const plan *p);

/* A pass that `scans` reads the targets, and a softmax's z after it has made e. */
void start_panels(panel *s, const plan *p, const chunk *c, bool scans);

/* Moves to the chunk's next panel, and loads its targets. False after the last. */
bool next_panel(panel *s);

/* With each row's peak, under softmax. */
void load_prediction(panel *s);

/* Makes a line of e: exp(z - peak) under softmax, and under sigmoid exp(-|z|). If `keeps`, a
 * softmax's also goes to the panel's gradient. */
void exponentiate_line(const panel *s, size_t k, bool keeps);

INLINE uintptr_t next_line(const panel *s, int which, size_t k)
{
    return s->next[which].address + k * s->next[which].run;
}

INLINE bool is_gradient_staged(const panel *s) { return s->gradient.data == s->e.data; }

INLINE void store_gradient(const panel *s)
{
    if (is_gradient_staged(s))
        store_block(&s->e, &s->part, &s->plan->batch.array[GRADIENT]);
}

/* The table of the panel's group. */
INLINE double *table_of(const panel *s)
{
    const size_t group = s->part.first_row / state_of(s->plan)->group_rows;
    return state_of(s->plan)->tables + group * table_size(s->part.classes);
}

/* Only a softmax on vectors has loops for labels. Elsewhere they become dense targets. */
INLINE bool has_dense_targets(const plan *p)
{
    return plan_has(p, TARGET) || job_of(p)->activation != LOSS_SOFTMAX || LANES == 1;
}

INLINE bool is_plain_dice(const plan *p)
{
    return LANES > 1 && job_of(p)->ce_weight == 0 && !job_of(p)->squared;
}

/* Under sigmoid, a target of integers is 0 or 1 where it counts. The scan can then keep all that
 * the gradient needs in one value: p (1 - p), negated if the target is 1, or UNCOUNTED. */
#define UNCOUNTED 1 /* which no slope reaches */

INLINE bool keeps_signed_slopes(const plan *p)
{
    return job_of(p)->activation == LOSS_SIGMOID && is_plain_dice(p) &&
           state_of(p)->keeps_activation && plan_has(p, TARGET) &&
           p->batch.array[TARGET].type >= LOSS_INT32 && route_is_wanted(ROUTE_SIGNED_SLOPES, true);
}

/* The loops that are compiled. The commonest have their own, without cross-entropy or squares. */
static const struct variety {
    loss_activation activation;
    bool labelled, plain;
} varieties[] = {
    {LOSS_SOFTMAX, true, true},  {LOSS_SOFTMAX, true}, {LOSS_SOFTMAX}, {LOSS_SIGMOID, true, true},
    {LOSS_SIGMOID, false, true}, {LOSS_SIGMOID},       {LOSS_IDENTITY}};

INLINE bool serves(struct variety v, const plan *p)
{
    const bool labelled =
        v.activation == LOSS_SIGMOID ? keeps_signed_slopes(p) : !has_dense_targets(p);
    return job_of(p)->activation == (int)v.activation && v.labelled == labelled &&
           (!v.plain || is_plain_dice(p));
}

INLINE form form_of(struct variety v, const plan *p)
{
    return (form){v.activation, v.labelled,
                  !v.plain && v.activation != LOSS_IDENTITY && job_of(p)->ce_weight != 0,
                  !v.plain && job_of(p)->squared};
}

/* Runs a step on a panel, compiled for the first variety that serves. */
INLINE void with_form(void (*step)(form f, panel *s), panel *s)
{
    bool done = false;
#pragma GCC unroll 8
    for (size_t i = 0; i < sizeof varieties / sizeof *varieties; i++)
        if (!done && serves(varieties[i], s->plan)) {
            step(form_of(varieties[i], s->plan), s);
            done = true;
        }
}

/* One class of a panel. Loops hold it by value, since their stores might be to the panel's fields.
 */
typedef struct class_line {
    const real *z, *e, *t;
    vec number, ignored;
    size_t width;
} class_line;

INLINE class_line line_at(const panel *s, size_t k, lane number)
{
    return (class_line){row_of(s->z, k), row_of(s->e, k),   row_of(s->t, k),
                        splat(number),   splat(s->ignored), s->width};
}

INLINE target target_at(form f, const panel *s, class_line one, size_t i)
{
    const vec label = load(s->label + i);
    mask counts = less_equal(splat(0), label);
    if (f.labelled && f.activation == LOSS_SOFTMAX)
        return (target){counts, equal(label, one.number), counts & not_equal(label, one.number)};
    const vec t = load(one.t + i);
    if (f.activation != LOSS_SOFTMAX)
        counts &= not_equal(t, one.ignored);
    return dense_target(counts, t);
}

INLINE probability probability_at(form f, const panel *s, class_line one, size_t i)
{
    const vec e = load(one.e + i);
    if (f.activation == LOSS_SOFTMAX)
        return softmax_of(e, load(s->rest + i), load(s->inverse_sum + i));
    const vec z = load(one.z + i);
    return f.activation == LOSS_IDENTITY ? (probability){z, 1 - z} : sigmoid_of(z, e);
}

/* Of LANES rows from the i-th. */
INLINE vec rest_at(const panel *s, size_t i)
{
    rest_sum sum = {0};
    for (size_t k = 0; k < s->part.classes; k++)
        add_to_rest(&sum, load(row_of(s->e, k) + i), k);
    return rest_if_defined(load(s->peak + i), lane_totals(&sum.sum));
}

#endif
