/* A panel is some rows of one group, with a row to a lane and a line for each class. */
#ifndef LOSS_KERNELS_OVERLAP_PANEL_H
#define LOSS_KERNELS_OVERLAP_PANEL_H

#include "kernels/io/whole_rows.h"
#include "kernels/overlap/table.h"
#include "kernels/softmax/steps.h"

/* So few vectors that a line's sum needs no compensation. */
#define PANEL_ROWS (32 * LANES)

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
    tile z, e, t;  /* the prediction, its exponentials and a dense target */
    tile gradient; /* where it lies if it can be, and otherwise e */
    real *z_room;
    upcoming next_prediction, next_gradient; /* the next panel's, in a run for each line */
    lane ignored;                            /* the dense target that does not count, or NaN */
    void *spare;                             /* CLASS_SUMS doubles for each class */
    bool bad_data;
} panel;

#define panel_bytes VARIANT(panel_bytes)
#define start_panels VARIANT(start_panels)
#define next_panel VARIANT(next_panel)
#define load_prediction VARIANT(load_prediction)
#define exponentiate_line VARIANT(exponentiate_line)
#define scan_overlap VARIANT(scan_overlap)
#define emit_overlap VARIANT(emit_overlap)

kernel scan_overlap, emit_overlap;
size_t panel_bytes(const plan *p);

/* `keeps_logits` says that a softmax's pass reads z after it has made e. */
void start_panels(panel *s, const plan *p, const chunk *c, bool keeps_logits);

/* Moves to the chunk's next panel, and loads its targets. False after the last. */
bool next_panel(panel *s);

/* With each row's peak, under softmax. */
void load_prediction(panel *s);

/* Makes a line of e: exp(z - peak) under softmax, and under sigmoid exp(-|z|). If `keeps`, it also
 * goes to the panel's gradient. */
void exponentiate_line(const panel *s, size_t k, bool keeps);

INLINE bool is_gradient_staged(const panel *s) { return s->gradient.data == s->e.data; }

INLINE void store_gradient(const panel *s)
{
    if (is_gradient_staged(s))
        store_block(&s->e, &s->part, &s->plan->batch.array[GRADIENT]);
}

INLINE const loss_dice_job *job_of(const plan *p) { return p->job; }
INLINE const overlap_state *state_of(const plan *p) { return p->state; }
INLINE size_t group_of(const panel *s) { return s->part.first_row / state_of(s->plan)->group_rows; }

/* What a loop is specialised for. */
typedef struct form {
    loss_activation activation;
    bool labelled, entropy;
    bool squared; /* this one is no constant */
} form;

/* Runs its body once, with the plan's form as constants. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WITH_FORM(f, activation, p, body)                                                   \
    _Pragma("GCC unroll 4") for (int bits = 0; bits < 4; bits++)                            \
    {                                                                                       \
        const form f = {activation, bits & 1, bits & 2, job_of(p)->squared};                \
        if (f.labelled == plan_has(p, LABEL) && f.entropy == (job_of(p)->ce_weight != 0) && \
            !(f.entropy && (activation) == LOSS_IDENTITY))                                  \
            body;                                                                           \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct target {
    mask counts;
    mask has_one, has_zero; /* it counts, and t is not 0; and t is not 1 */
    vec t;                  /* if it is dense */
} target;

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
    if (f.labelled)
        return (target){counts, equal(label, one.number), counts & not_equal(label, one.number)};
    const vec t = load(one.t + i);
    if (f.activation != LOSS_SOFTMAX)
        counts &= not_equal(t, one.ignored);
    return (target){counts, counts & is_nonzero(t), counts & not_equal(t, splat(1)), t};
}

/* t x and (1 - t) x, but exactly 0 where that factor is, or the element does not count. */
INLINE vec times_one(form f, target t, vec x) { return only(t.has_one, f.labelled ? x : t.t * x); }
INLINE vec times_zero(form f, target t, vec x)
{
    return only(t.has_zero, f.labelled ? x : (1 - t.t) * x);
}

/* p - t, which for a target of 0 or 1 does not cancel. */
INLINE vec miss_of(form f, target t, probability x)
{
    return times_zero(f, t, x.h) - times_one(f, t, x.complement);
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
