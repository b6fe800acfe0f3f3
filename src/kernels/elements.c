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
    size_t count;                        /* the elements in this tile */
    unsigned runs;                       /* the arrays that are used where they lie, as one run */
    unsigned loaded, stored;             /* the inputs and outputs that are handled tile by tile */
    real *tile[TERMS + 1];               /* by role; NULL if the array is not in use */
    ALIGNED real spare[TERMS + 1][TILE]; /* by role; LABEL's holds the product of the weights */
    seam seam[TERMS + 1 - GRADIENT];     /* by output */
} walk;

INLINE void start_walk(walk *w, const plan *p, const block *b, unsigned roles)
{
    w->plan = p;
    w->whole = *b;
    w->part = (block){b->first_row, 0, b->first_class, b->classes};
    w->count = 0;
    w->runs = 0;
    for (role r = GRADIENT; r <= TERMS; r++)
        w->seam[r - GRADIENT].count = 0;
    memset(w->tile, 0, sizeof w->tile);
    roles &= p->roles;
    for (unsigned left = roles & ~p->in_place & (p->streams ? INPUT_ROLES : ~0U); left;) {
        const role r = take_role(&left);
        w->tile[r] = as_run(&p->array[r], b);
        w->runs |= w->tile[r] ? ROLE_BIT(r) : 0;
    }
    w->loaded = roles & ~w->runs & INPUT_ROLES;
    w->stored = roles & ~w->runs & ~INPUT_ROLES;
    w->tile_rows = b->classes == 1 ? TILE : 1;
    if (b->classes > 1 && b->classes <= TILE / 2 &&
        (b->classes < LONG_LINE || !(w->loaded & ROLE_BIT(PREDICTION))))
        w->tile_rows = TILE / b->classes;
}

/* Where this tile of an output lies, if that is one run and not an input too. */
INLINE real *output_run(const walk *w, role r)
{
    return w->plan->in_place & ROLE_BIT(r) ? NULL : as_run(&w->plan->array[r], &w->part);
}

static void open_tiles(walk *w)
{
    for (unsigned roles = w->loaded; roles;) {
        const role r = take_role(&roles);
        const view *v = &w->plan->array[r];
        w->tile[r] = (real *)load_run(v, &w->part, w->spare[r]);
        if (v->row_stride == 0 && v->slab_rows == SIZE_MAX && w->whole.classes <= TILE)
            w->loaded &= ~ROLE_BIT(r); /* every tile is alike */
    }
    for (unsigned roles = w->stored; roles;) {
        const role r = take_role(&roles);
        real *run = w->plan->streams ? NULL : output_run(w, r);
        w->tile[r] = run ? run : w->spare[r];
    }
}

/* Leaves the last of the streamed outputs for the next tile's formula to drain. */
static void store_tiles(walk *w, outflow *out)
{
    for (unsigned roles = w->stored; roles;) {
        const role r = take_role(&roles);
        real *run = output_run(w, r);
        if (!run) {
            store_run(w->spare[r], &w->part, &w->plan->array[r]);
        } else if (w->plan->streams) {
            drain(out);
            *out = start_outflow(w->spare[r], w->count, run, &w->seam[r - GRADIENT]);
        }
    }
}

INLINE bool next_tile(walk *w)
{
    const block *whole = &w->whole;
    block *part = &w->part;
    part->first_class += part->classes;
    if (part->first_class == whole->first_class + whole->classes) {
        part->first_class = whole->first_class;
        part->first_row += part->rows;
        part->rows = smaller(w->tile_rows, whole->first_row + whole->rows - part->first_row);
        if (part->rows == 0)
            return false;
    }
    part->classes = smaller(TILE, whole->first_class + whole->classes - part->first_class);
    for (unsigned roles = w->count ? w->runs : 0; roles;)
        w->tile[take_role(&roles)] += w->count;
    w->count = part->rows * part->classes;
    if (w->loaded | w->stored)
        open_tiles(w);
    return true;
}

INLINE const real *weights_of(walk *w)
{
    const real *sample = w->tile[SAMPLE_WEIGHT];
    const real *by_class = w->tile[CLASS_WEIGHT];
    if (!sample || !by_class)
        return sample ? sample : by_class;
    for (size_t i = 0, count = w->count; i < count; i += LANES) {
        const size_t n = smaller(LANES, count - i);
        store(w->spare[LABEL] + i,
              both_weights(load_some(sample + i, n), load_some(by_class + i, n)));
    }
    return w->spare[LABEL];
}

INLINE bool has_bad_data(const walk *w, const real *weight)
{
    for (unsigned roles = w->plan->roles & w->plan->unchecked; roles;) {
        const role r = take_role(&roles);
        if (is_out_of_range(w->tile[r], weight, w->count, w->plan->range[r]))
            return true;
    }
    return false;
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
    for (start_walk(&w, p, &b, p->roles); next_tile(&w);) {
        e.count = w.count;
        e.z = w.tile[PREDICTION];
        e.t = w.tile[TARGET] ? w.tile[TARGET] : e.z;
        e.parameter = w.tile[PARAMETER];
        e.direction = w.tile[DIRECTION];
        e.weight = weights_of(&w);
        e.gradient = w.tile[GRADIENT];
        e.hessian = w.tile[HESSIAN];
        e.terms = w.tile[TERMS];

        apply(&e);
        if (e.wants_sum && !try_to_add(&total, e.sum)) {
            e.terms = e.terms ? e.terms : w.spare[TERMS];
            apply(&e);
            add_terms(&total, e.terms, e.count);
        }
        /* After the formula, which has brought the tile into the cache. */
        bad_data |= !e.in_range && has_bad_data(&w, e.weight);

        if (w.stored)
            store_tiles(&w, &e.outflow);
    }
    if (p->streams) {
        drain(&e.outflow);
        for (role r = GRADIENT; r <= TERMS; r++)
            close_seam(&w.seam[r - GRADIENT]);
        finish_streaming();
    }
    return (outcome){tally_total(&total), bad_data};
}

outcome survey_elements(const plan *p, block b)
{
    walk w;
    tally total = {0};
    bool bad_data = false;
    for (start_walk(&w, p, &b, INPUT_ROLES); next_tile(&w);) {
        const real *weight = weights_of(&w);
        bad_data |= has_bad_data(&w, weight);
        if (p->finds_divisor && w.tile[SAMPLE_WEIGHT])
            bad_data |= is_out_of_range(w.tile[SAMPLE_WEIGHT], NULL, w.count, NONNEGATIVE);
        if (weight)
            add_terms(&total, weight, w.count);
    }
    return (outcome){tally_total(&total), bad_data};
}
