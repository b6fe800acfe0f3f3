/* The driver for a batch whose elements do not interact. */
#include "kernels/check.h"
#include "kernels/drivers.h"
#include "kernels/formula.h"

/* Lines this long are worth a tile each if that spares copying them. */
#define LONG_LINE 128

typedef struct walk {
    const plan *plan;
    block whole, part;
    size_t tile_rows;
    const real *input[CLASS_WEIGHT + 1];
    ALIGNED real spare[TERMS + 1][TILE]; /* by role; LABEL's holds the product of the weights */
} walk;

INLINE void start_walk(walk *w, const plan *p, block b)
{
    w->plan = p;
    w->whole = b;
    w->part = (block){b.first_row, 0, b.first_class, b.classes};
    w->tile_rows = b.classes == 1 ? TILE : 1;
    if (b.classes > 1 && b.classes <= TILE / 2 &&
        (b.classes < LONG_LINE || as_run(&p->array[PREDICTION], &b)))
        w->tile_rows = TILE / b.classes;
    for (role r = PREDICTION; r <= CLASS_WEIGHT; r++)
        w->input[r] = NULL;
}

/* Moves to the next tile, and loads the inputs among `roles`. */
INLINE bool next_tile(walk *w, unsigned roles)
{
    const block whole = w->whole;
    block part = w->part;
    part.first_class += part.classes;
    if (part.first_class == whole.first_class + whole.classes) {
        part.first_class = whole.first_class;
        part.first_row += part.rows;
        part.rows = least(w->tile_rows, whole.first_row + whole.rows - part.first_row);
        if (part.rows == 0)
            return false;
    }
    part.classes = least(TILE, whole.first_class + whole.classes - part.first_class);
    w->part = part;
    for (roles &= w->plan->roles; roles;) {
        const role r = take_role(&roles);
        const view *v = &w->plan->array[r];
        const bool repeats =
            v->row_stride == 0 && v->slab_rows == SIZE_MAX && whole.classes <= TILE;
        if (!repeats || !w->input[r])
            w->input[r] = load_run(v, &w->part, w->spare[r]);
    }
    return true;
}

INLINE size_t count_of(const walk *w) { return w->part.rows * w->part.classes; }

INLINE const real *weights_of(walk *w)
{
    const real *sample = w->input[SAMPLE_WEIGHT];
    const real *by_class = w->input[CLASS_WEIGHT];
    if (!sample || !by_class)
        return sample ? sample : by_class;
    for (size_t i = 0, count = count_of(w); i < count; i += LANES) {
        const size_t n = least(LANES, count - i);
        store(w->spare[LABEL] + i,
              both_weights(load_some(sample + i, n), load_some(by_class + i, n)));
    }
    return w->spare[LABEL];
}

INLINE bool has_bad_data(const walk *w, const real *weight)
{
    for (role r = PREDICTION; r <= PARAMETER; r++)
        if (w->input[r] && is_out_of_range(w->input[r], weight, count_of(w), w->plan->range[r]))
            return true;
    return false;
}

/* Where a formula writes an output: in the array itself, unless that is also an input. */
INLINE real *open_output(walk *w, role r)
{
    const plan *p = w->plan;
    if (!plan_has(p, r))
        return NULL;
    real *run = p->streams || p->in_place & ROLE_BIT(r) ? NULL : as_run(&p->array[r], &w->part);
    return run ? run : w->spare[r];
}

INLINE void close_output(walk *w, role r, const real *values)
{
    const plan *p = w->plan;
    if (values != w->spare[r])
        return;
    real *run = p->streams && !(p->in_place & ROLE_BIT(r)) ? as_run(&p->array[r], &w->part) : NULL;
    if (run)
        stream_run(values, count_of(w), run);
    else
        store_run(values, &w->part, &p->array[r]);
}

outcome run_elements(const plan *p, block b)
{
    walk w;
    elements e;
    tally total = {0};
    formula_kernel *const apply = prepare_formula(p, &e);
    start_walk(&w, p, b);
    bool bad_data = false;
    while (next_tile(&w, INPUT_ROLES)) {
        e.count = count_of(&w);
        e.z = w.input[PREDICTION];
        e.t = w.input[TARGET] ? w.input[TARGET] : e.z;
        e.parameter = w.input[PARAMETER];
        e.direction = w.input[DIRECTION];
        e.weight = weights_of(&w);
        e.gradient = open_output(&w, GRADIENT);
        e.hessian = open_output(&w, HESSIAN);
        real *const terms = e.terms = open_output(&w, TERMS);

        accumulator lanes = total.lanes;
        e.sum = p->wants_sum ? &lanes : NULL;
        apply(&e);
        if (!is_overflowing(&lanes)) {
            total.lanes = lanes;
        } else {
            e.sum = NULL;
            e.terms = terms ? terms : w.spare[TERMS];
            apply(&e);
            add_terms(&total, e.terms, e.count);
        }
        /* After the formula, which has brought the tile into the cache. */
        bad_data |= !p->ranges_checked && has_bad_data(&w, e.weight);

        close_output(&w, GRADIENT, e.gradient);
        close_output(&w, HESSIAN, e.hessian);
        close_output(&w, TERMS, terms);
    }
    if (p->streams)
        finish_streaming();
    return (outcome){tally_total(&total), bad_data};
}

outcome survey_elements(const plan *p, block b)
{
    unsigned roles = ROLE_BIT(SAMPLE_WEIGHT) | ROLE_BIT(CLASS_WEIGHT);
    for (role r = PREDICTION; r <= PARAMETER; r++)
        roles |= p->range[r] == ANY ? 0 : ROLE_BIT(r);

    walk w;
    tally total = {0};
    bool bad_data = false;
    for (start_walk(&w, p, b); next_tile(&w, roles);) {
        const real *weight = weights_of(&w);
        bad_data |= has_bad_data(&w, weight);
        if (p->finds_divisor && w.input[SAMPLE_WEIGHT])
            bad_data |= is_out_of_range(w.input[SAMPLE_WEIGHT], NULL, count_of(&w), NONNEGATIVE);
        if (weight)
            add_terms(&total, weight, count_of(&w));
    }
    return (outcome){tally_total(&total), bad_data};
}
