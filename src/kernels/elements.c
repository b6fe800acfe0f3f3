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
    size_t done, count;                  /* the elements before this tile, and in it */
    unsigned roles;                      /* the arrays in use */
    unsigned loaded;                     /* the inputs that each tile has to load */
    real *run[TERMS + 1];                /* the whole block where it lies, if that will do */
    const real *input[CLASS_WEIGHT + 1]; /* the latest loads */
    ALIGNED real spare[TERMS + 1][TILE]; /* by role; LABEL's holds the product of the weights */
} walk;

INLINE void start_walk(walk *w, const plan *p, block b, unsigned roles)
{
    w->plan = p;
    w->whole = b;
    w->part = (block){b.first_row, 0, b.first_class, b.classes};
    w->done = w->count = 0;
    w->roles = roles &= p->roles;
    w->loaded = 0;
    while (roles) {
        const role r = take_role(&roles);
        w->run[r] = as_run(&p->array[r], &b);
        w->loaded |= w->run[r] ? 0 : ROLE_BIT(r) & INPUT_ROLES;
    }
    w->tile_rows = b.classes == 1 ? TILE : 1;
    if (b.classes > 1 && b.classes <= TILE / 2 &&
        (b.classes < LONG_LINE || !(w->loaded & ROLE_BIT(PREDICTION))))
        w->tile_rows = TILE / b.classes;
}

INLINE bool next_tile(walk *w)
{
    const block *whole = &w->whole;
    block *part = &w->part;
    part->first_class += part->classes;
    if (part->first_class == whole->first_class + whole->classes) {
        part->first_class = whole->first_class;
        part->first_row += part->rows;
        part->rows = least(w->tile_rows, whole->first_row + whole->rows - part->first_row);
        if (part->rows == 0)
            return false;
    }
    part->classes = least(TILE, whole->first_class + whole->classes - part->first_class);
    w->done += w->count;
    w->count = part->rows * part->classes;
    for (unsigned roles = w->loaded; roles;) {
        const role r = take_role(&roles);
        const view *v = &w->plan->array[r];
        w->input[r] = load_run(v, part, w->spare[r]);
        if (v->row_stride == 0 && v->slab_rows == SIZE_MAX && whole->classes <= TILE)
            w->loaded &= ~ROLE_BIT(r); /* every tile is alike */
    }
    return true;
}

INLINE const real *input_of(const walk *w, role r)
{
    if (!(w->roles & ROLE_BIT(r)))
        return NULL;
    return w->run[r] ? w->run[r] + w->done : w->input[r];
}

INLINE const real *weights_of(walk *w)
{
    const real *sample = input_of(w, SAMPLE_WEIGHT);
    const real *by_class = input_of(w, CLASS_WEIGHT);
    if (!sample || !by_class)
        return sample ? sample : by_class;
    for (size_t i = 0, count = w->count; i < count; i += LANES) {
        const size_t n = least(LANES, count - i);
        store(w->spare[LABEL] + i,
              both_weights(load_some(sample + i, n), load_some(by_class + i, n)));
    }
    return w->spare[LABEL];
}

INLINE bool has_bad_data(const walk *w, const real *weight)
{
    for (unsigned roles = w->roles & w->plan->ranged; roles;) {
        const role r = take_role(&roles);
        if (is_out_of_range(input_of(w, r), weight, w->count, w->plan->range[r]))
            return true;
    }
    return false;
}

/* Where this tile of an output lies, if that is one run and not an input too. */
INLINE real *output_run(const walk *w, role r)
{
    if (w->plan->in_place & ROLE_BIT(r))
        return NULL;
    return w->run[r] ? w->run[r] + w->done : as_run(&w->plan->array[r], &w->part);
}

INLINE real *open_output(walk *w, role r)
{
    if (!(w->roles & ROLE_BIT(r)))
        return NULL;
    real *run = w->plan->streams ? NULL : output_run(w, r);
    return run ? run : w->spare[r];
}

INLINE void close_output(walk *w, role r, const real *values)
{
    if (values != w->spare[r])
        return;
    real *run = output_run(w, r);
    if (run)
        stream_run(values, w->count, run);
    else
        store_run(values, &w->part, &w->plan->array[r]);
}

outcome run_elements(const plan *p, block b)
{
    walk w;
    elements e;
    tally total = {0};
    formula_kernel *const apply = prepare_formula(p, &e);
    e.wants_sum = p->wants_sum;
    e.in_range = false;
    bool bad_data = false;
    for (start_walk(&w, p, b, p->roles); next_tile(&w);) {
        e.count = w.count;
        e.z = input_of(&w, PREDICTION);
        e.t = input_of(&w, TARGET) ? input_of(&w, TARGET) : e.z;
        e.parameter = input_of(&w, PARAMETER);
        e.direction = input_of(&w, DIRECTION);
        e.weight = weights_of(&w);
        e.gradient = open_output(&w, GRADIENT);
        e.hessian = open_output(&w, HESSIAN);
        real *const terms = e.terms = open_output(&w, TERMS);

        apply(&e);
        if (e.wants_sum && !try_to_add(&total, e.sum)) {
            e.terms = terms ? terms : w.spare[TERMS];
            apply(&e);
            add_terms(&total, e.terms, e.count);
        }
        /* After the formula, which has brought the tile into the cache. */
        bad_data |= !e.in_range && has_bad_data(&w, e.weight);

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
    walk w;
    tally total = {0};
    bool bad_data = false;
    for (start_walk(&w, p, b, INPUT_ROLES); next_tile(&w);) {
        const real *weight = weights_of(&w);
        bad_data |= has_bad_data(&w, weight);
        if (p->finds_divisor && input_of(&w, SAMPLE_WEIGHT))
            bad_data |= is_out_of_range(input_of(&w, SAMPLE_WEIGHT), NULL, w.count, NONNEGATIVE);
        if (weight)
            add_terms(&total, weight, w.count);
    }
    return (outcome){tally_total(&total), bad_data};
}
