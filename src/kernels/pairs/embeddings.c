/* The driver for losses that compare whole rows. */
#include "core/routes.h"
#include "kernels/pairs/pairs.h"

#define MOST_ROWS ((size_t)256)            /* in a block */
#define BLOCK_VALUES (4096 / sizeof(real)) /* of each array, unless it is class-major */

/* Up to this length, the work on a row's sums takes longer than turning the row into a lane. */
#define SHORT_ROW BY_TYPE(40, 24)

#define EACH_PREDICTION (ROLE_BIT(MOST_PREDICTIONS) - 1)
#define ROW_ARRAYS (EACH_PREDICTION << PAIR_PREDICTION | EACH_PREDICTION << PAIR_GRADIENT)

typedef struct blocking {
    bool panels;
    unsigned staged; /* the arrays that pass through the scratch */
    size_t rows, values;
} blocking;

static blocking choose_blocking(const plan *p)
{
    const size_t classes = p->batch.classes;
    const bool class_major = view_is_class_major(leading_view(p));
    const bool pays = LANES > 1 && p->batch.rows >= LANES && (class_major || classes <= SHORT_ROW);
    blocking b = {route_is_wanted(ROUTE_PAIR_PANELS, pays)};
    for (unsigned roles = p->batch.roles & ROW_ARRAYS; roles;) {
        const int r = take_role(&roles);
        b.staged |= b.panels || !has_plain_rows(&p->batch.array[r], classes) ? ROLE_BIT(r) : 0;
    }
    const size_t least = class_major || b.panels ? CACHE_LINE / sizeof(real) : 1;
    b.rows =
        b.staged ? within(BLOCK_VALUES / classes / least * least, least, MOST_ROWS) : MOST_ROWS;
    b.rows = smaller(b.rows, b.panels ? whole_vectors(p->batch.rows) : p->batch.rows);
    b.values = whole_vectors(b.rows * classes);
    return b;
}

size_t embedding_scratch_bytes(const plan *p)
{
    const blocking b = choose_blocking(p);
    return (size_t)__builtin_popcount(b.staged) * b.values * sizeof(real);
}

void zero_gradients(const embeddings *e)
{
    for (int k = 0; k < MOST_PREDICTIONS; k++)
        if (e->gradient[k])
            FOR_LANES (i, n, e->length)
                store_some(e->gradient[k] + i * e->spacing, in_register(splat(0)), n);
}

vec for_each_row(bool panel, double f(double, double), vec x, double argument)
{
    real values[LANES];
    store(values, x);
    for (size_t i = 0; i < (panel ? LANES : 1); i++)
        values[i] = (lane)f(values[i], argument);
    return panel ? load(values) : splat(values[0]);
}

/* A value for each row of a block, or 1 if the array is absent. Zeros fill the last vector. */
static void load_column(const plan *p, int role, const block *b, real *to)
{
    store(to + whole_vectors(b->rows) - LANES, splat(0));
    if (plan_has(p, role))
        load_block(&p->batch.array[role], &(block){b->first_row, b->rows, 0, 1},
                   &(tile){to, 1, false});
    else
        fill(to, b->rows, splat(1));
}

INLINE vec column_at(bool panel, const real *x) { return panel ? load(x) : splat(*x); }

INLINE real *place_in(const tile *t, bool panel, size_t i)
{
    return panel ? t->data + i : row_of(*t, i);
}

/* Writes the weighted terms. False if a row that counts has a bad sign. */
static bool compare_rows(const plan *p, const block *b, const tile *tiles, comparison *compare,
                         real *terms)
{
    ALIGNED real weight[MOST_ROWS];
    ALIGNED real sign[MOST_ROWS];
    ALIGNED real scale[MOST_ROWS];
    load_column(p, PAIR_WEIGHT, b, weight);
    load_column(p, PAIR_SIGN, b, sign);
    const double common_scale = plan_reciprocal(p) * p->parameters.gradient_scale;
    for (size_t i = 0; i < whole_vectors(b->rows); i++)
        scale[i] = (lane)(weight[i] * common_scale);

    const tile *first = &tiles[PAIR_PREDICTION];
    const bool panel = first->panel;
    embeddings e = {panel ? b->classes * LANES : b->classes, panel ? first->pitch / LANES : 1,
                    panel, p->batch.roles >> PAIR_GRADIENT};
    const unsigned roles = p->batch.roles;
    bool valid = true;
    for (size_t i = 0; i < b->rows; i += panel ? LANES : 1) {
#pragma GCC unroll 3
        for (int k = 0; k < MOST_PREDICTIONS; k++) {
            if (roles & ROLE_BIT(PAIR_PREDICTION + k))
                e.x[k] = place_in(&tiles[PAIR_PREDICTION + k], panel, i);
            if (roles & ROLE_BIT(PAIR_GRADIENT + k))
                e.gradient[k] = place_in(&tiles[PAIR_GRADIENT + k], panel, i);
        }
        const vec w = column_at(panel, weight + i);
        e.counts = is_nonzero(w);
        e.sign = column_at(panel, sign + i);
        e.scale = column_at(panel, scale + i);
        valid &= !any(e.counts & not_equal(magnitude(e.sign), splat(1)));
        vec term = splat(0);
        if (any(e.counts))
            term = times(w, compare(p->job, &e));
        else
            zero_gradients(&e);
        if (panel)
            store(terms + i, term);
        else
            terms[i] = first_lane(term);
    }
    return valid;
}

/* Zeros fill an input's last vectors, where stale values could be slow or take a rare branch. */
static tile load_panel(const view *v, const block *b, bool is_input, real *spare)
{
    const size_t pitch = whole_vectors(b->rows);
    const tile t = {spare, (ptrdiff_t)pitch, true};
    if (is_input) {
        for (size_t k = 1; b->rows < pitch && k <= b->classes; k++)
            store(spare + k * pitch - LANES, splat(0));
        load_block(v, b, &t);
    }
    return t;
}

outcome run_embeddings(const plan *p, const chunk *c, comparison *compare)
{
    const unsigned arrays = p->batch.roles & ROW_ARRAYS;
    const blocking blocks = choose_blocking(p);
    const size_t end = c->part.first_row + c->part.rows;
    term_sum total = {0};
    bool valid = true;
    for (block b = c->part; b.first_row < end; b.first_row += b.rows) {
        b.rows = smaller(blocks.rows, end - b.first_row);
        for (unsigned plain = arrays & ~blocks.staged; plain;)
            b.rows = view_run(&p->batch.array[take_role(&plain)], b.first_row, b.rows);

        tile tiles[PAIR_ROLES];
        real *spare = c->scratch;
        for (unsigned roles = arrays; roles;) {
            const int r = take_role(&roles);
            const view *v = &p->batch.array[r];
            tiles[r] = blocks.panels       ? load_panel(v, &b, r < PAIR_GRADIENT, spare)
                       : r < PAIR_GRADIENT ? load_rows(v, &b, spare)
                                           : place_rows(v, &b, spare);
            if (blocks.staged & ROLE_BIT(r))
                spare += blocks.values;
        }
        ALIGNED real terms[MOST_ROWS];
        valid &= compare_rows(p, &b, tiles, compare, terms);
        for (unsigned roles = blocks.staged & p->batch.outputs; roles;) {
            const int r = take_role(&roles);
            store_block(&tiles[r], &b, &p->batch.array[r]);
        }
        add_terms(&total, terms, b.rows);
        if (plan_has(p, PAIR_TERMS))
            store_run(terms, &(block){b.first_row, b.rows, 0, 1}, &p->batch.array[PAIR_TERMS]);
    }
    if (blocks.panels)
        route_was_taken(ROUTE_PAIR_PANELS);
    return (outcome){term_total(&total), !valid};
}
