/* The driver for a batch whose elements do not interact. */
#include "core/crossing.h"
#include "core/routes.h"
#include "kernels/io/check.h"
#include "kernels/pointwise/formula.h"
#include "kernels/pointwise/halves.h"
#include "kernels/pointwise/table.h"

/* Lines this long are worth a tile each if that spares copying them. */
#define LONG_LINE 128

/* An array that spans so many bytes comes from memory. It is fetched ahead if its elements lie at
 * most WIDEST_FETCH bytes apart on average. */
#define UNCACHED 0x1p22
#define WIDEST_FETCH 32

/* In one call: four inputs, two weights and three outputs. */
#define MOST_ARRAYS 9

typedef struct walk {
    const plan *plan;
    block whole, part;
    size_t tile_rows, tile_classes;
    size_t count;            /* the elements in this tile */
    unsigned runs;           /* the arrays that are used where they lie, as one run */
    unsigned loaded, stored; /* the inputs and outputs that are handled tile by tile */
    real *tile[ROLES];       /* NULL if the array is not in use */
    real *spare[ROLES];      /* for those that are loaded or stored */
    ALIGNED real room[MOST_ARRAYS][TILE];
    real weight_product[TILE];
    partial_line partial_line[ROLES];
} walk;

INLINE void start_walk(walk *w, const plan *p, const block *b, unsigned roles)
{
    w->plan = p;
    w->whole = *b;
    w->part = (block){b->first_row, 0, b->first_class, b->classes};
    w->count = 0;
    w->runs = 0;
    memset(w->tile, 0, sizeof w->tile);
    roles &= p->batch.roles;
    const bool crossed = b->rows > 1 && crossed_rows(p) > 1 && takes_route(ROUTE_CROSSING, true);
    const unsigned copied =
        crossed ? ~0U : p->batch.in_place | (streams(&p->batch) ? p->batch.outputs : 0);
    for (unsigned left = roles & ~copied; left;) {
        const role r = take_role(&left);
        w->tile[r] = as_run(&p->batch.array[r], b);
        w->runs |= w->tile[r] ? ROLE_BIT(r) : 0;
    }
    w->loaded = roles & ~w->runs & ~p->batch.outputs;
    w->stored = roles & ~w->runs & p->batch.outputs;
    for (unsigned left = w->loaded | w->stored, used = 0; left;) {
        const role r = take_role(&left);
        w->spare[r] = w->room[used++];
        w->partial_line[r].count = 0;
    }
    w->tile_rows = b->classes == 1 ? TILE : 1;
    if (b->classes > 1 && b->classes <= TILE / 2 &&
        (b->classes < LONG_LINE || !(w->loaded & ROLE_BIT(PREDICTION))))
        w->tile_rows = TILE / b->classes;
    w->tile_classes = TILE;
    if (crossed) { /* in rectangles, which take whole cache lines of both layouts */
        w->tile_rows = smaller(b->rows, crossed_rows(p));
        w->tile_classes = TILE / w->tile_rows / LANES * LANES;
    }
}

/* Where this tile of an output lies, if that is one run and not an input too. */
INLINE real *output_run(const walk *w, role r)
{
    return w->plan->batch.in_place & ROLE_BIT(r) ? NULL
                                                 : as_run(&w->plan->batch.array[r], &w->part);
}

/* A copy reads one array at a time, which leaves memory idle unless the next tile's is requested.
 */
static void fetch_after(const walk *w, const view *v)
{
    const block *b = &w->part;
    const uintptr_t first = (uintptr_t)view_at(v, b->first_row, b->first_class);
    const uintptr_t last =
        (uintptr_t)view_at(v, b->first_row + b->rows - 1, b->first_class + b->classes - 1);
    const double elements = (double)(w->plan->batch.rows * w->plan->batch.classes);
    if (last - first < WIDEST_FETCH * w->count &&
        (double)(last - first) * elements >= UNCACHED * (double)w->count)
        for (uintptr_t ahead = 0; ahead < last - first; ahead += CACHE_LINE)
            prefetch_address(last + ahead);
}

static void open_tiles(walk *w)
{
    for (unsigned roles = w->loaded; roles;) {
        const role r = take_role(&roles);
        const view *v = &w->plan->batch.array[r];
        w->tile[r] = (real *)load_run(v, &w->part, w->spare[r]);
        if (w->tile[r] == w->spare[r])
            fetch_after(w, v);
        if (v->row_stride == 0 && v->even_rows == SIZE_MAX && w->whole.classes <= w->tile_classes)
            w->loaded &= ~ROLE_BIT(r); /* every tile is alike */
    }
    for (unsigned roles = w->stored; roles;) {
        const role r = take_role(&roles);
        real *run = streams(&w->plan->batch) ? NULL : output_run(w, r);
        w->tile[r] = run ? run : w->spare[r];
    }
}

/* Leaves the last of the streamed outputs for the next tile's formula to drain. */
static void store_tiles(walk *w, unstreamed *out)
{
    for (unsigned roles = w->stored; roles;) {
        const role r = take_role(&roles);
        real *run = output_run(w, r);
        if (!run) {
            store_run(w->spare[r], &w->part, &w->plan->batch.array[r]);
        } else if (streams(&w->plan->batch)) {
            drain(out);
            *out = start_streaming(w->spare[r], w->count, run, &w->partial_line[r]);
            route_was_taken(ROUTE_STREAMING);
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
    part->classes =
        smaller(w->tile_classes, whole->first_class + whole->classes - part->first_class);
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
        store(w->weight_product + i,
              both_weights(load_some(sample + i, n), load_some(by_class + i, n)));
    }
    return w->weight_product;
}

/* Checks the tiles of the inputs that have a range: the prediction, the target and a parameter. */
INLINE bool has_bad_data(const plan *p, real *const *tiles, const real *weight, size_t count)
{
    for (unsigned roles = p->batch.roles & p->unchecked; roles;) {
        const role r = take_role(&roles);
        if (is_out_of_range(tiles[r], weight, count, p->range[r]))
            return true;
    }
    return false;
}

typedef struct evaluation {
    formula_tile tile;
    term_sum total;
    formula_kernel *apply;
    bool bad_data;
} evaluation;

INLINE void start_evaluation(const plan *p, evaluation *x)
{
    x->apply = formula_of(p->loss->id);
    prepare_formula(p, &x->tile);
    x->tile.wants_sum = p->reduction.wants_sum;
    x->total = (term_sum){0};
    x->bad_data = false;
}

/* For a sum that is not finite, which need not be the fault of any term. */
static void add_term_by_term(evaluation *x)
{
    formula_tile *e = &x->tile;
    real *const wanted = e->terms;
    ALIGNED real terms[TILE];
    if (!wanted) {
        e->terms = terms;
        x->apply(e);
    }
    add_terms(&x->total, e->terms, e->count);
    e->terms = wanted;
}

/* Nothing changes a total that is NaN, and only NaN or its opposite changes an infinite one. */
INLINE bool can_change(double total, vec sum)
{
    return isfinite(total) || (!isnan(total) && any(is_nan(sum + splat(total))));
}

INLINE void evaluate_tile(const plan *p, evaluation *x, real *const *inputs)
{
    formula_tile *e = &x->tile;
    x->apply(e);
    if (e->wants_sum && !try_to_add(&x->total, e->sum) && can_change(x->total.overflow, e->sum))
        add_term_by_term(x);
    /* After the formula, which has brought the tile into the cache. */
    x->bad_data |= !e->in_range && has_bad_data(p, inputs, e->weight, e->count);
}

/* Without a walk, for just a prediction, a target and any gradient, each in one run. */
static outcome evaluate_runs(const plan *p, const void *z, const void *t, void *gradient,
                             size_t count)
{
    evaluation x;
    formula_tile *e = &x.tile;
    start_evaluation(p, &x);
    for (size_t i = 0; i < count; i += TILE) {
        real *const inputs[] = {[PREDICTION] = (real *)z + i, [TARGET] = (real *)t + i};
        e->count = smaller(TILE, count - i);
        e->z = inputs[PREDICTION];
        e->t = inputs[TARGET];
        e->gradient = gradient ? (real *)gradient + i : NULL;
        evaluate_tile(p, &x, inputs);
    }
    return (outcome){term_total(&x.total), x.bad_data};
}

static outcome evaluate_elements(const plan *p, const chunk *c)
{
    walk w;
    start_walk(&w, p, &c->part, p->batch.roles);
    if (!(w.loaded | w.stored) &&
        (w.runs & ~ROLE_BIT(GRADIENT)) == (ROLE_BIT(PREDICTION) | ROLE_BIT(TARGET)))
        return evaluate_runs(p, w.tile[PREDICTION], w.tile[TARGET], w.tile[GRADIENT],
                             c->part.rows * c->part.classes);

    evaluation x;
    formula_tile *e = &x.tile;
    start_evaluation(p, &x);
    take_squared_halves(p, &w.whole, &x.total);
    w.part.first_row = w.whole.first_row;
    while (next_tile(&w)) {
        e->count = w.count;
        e->z = w.tile[PREDICTION];
        e->t = w.tile[TARGET] ? w.tile[TARGET] : e->z;
        e->parameter = w.tile[PARAMETER];
        e->direction = w.tile[DIRECTION];
        e->upstream = w.tile[UPSTREAM];
        e->weight = weights_of(&w);
        e->activation = w.tile[ACTIVATION];
        e->gradient = w.tile[GRADIENT];
        e->hessian = w.tile[HESSIAN];
        e->terms = w.tile[TERMS];
        evaluate_tile(p, &x, w.tile);
        if (w.stored)
            store_tiles(&w, &e->unstreamed);
    }
    if (streams(&p->batch)) {
        drain(&e->unstreamed);
        for (unsigned roles = w.stored; roles;)
            store_partial_line(&w.partial_line[take_role(&roles)]);
        finish_streaming();
    }
    return (outcome){term_total(&x.total), x.bad_data};
}

static outcome survey_elements(const plan *p, const chunk *c)
{
    walk w;
    term_sum total = {0};
    bool bad_data = false;
    for (start_walk(&w, p, &c->part, ~p->batch.outputs); next_tile(&w);) {
        const real *weight = weights_of(&w);
        bad_data |= has_bad_data(p, w.tile, weight, w.count);
        if (p->reduction.finds_divisor)
            bad_data |= is_out_of_range(w.tile[p->batch.leader], NULL, w.count, RANGE_NONNEGATIVE);
        if (weight)
            add_terms(&total, weight, w.count);
    }
    return (outcome){term_total(&total), bad_data};
}

extern const pointwise_kernels VARIANT(pointwise_kernels);
const pointwise_kernels VARIANT(pointwise_kernels) = {evaluate_elements, evaluate_runs,
                                                      survey_elements};
