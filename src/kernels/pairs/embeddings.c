/* The driver for losses that compare whole rows. */
#include "kernels/pairs/pairs.h"

#define MOST_ROWS ((size_t)64)             /* in a block */
#define BLOCK_VALUES (8192 / sizeof(real)) /* of each array, unless it is class-major */

#define EACH_PREDICTION (ROLE_BIT(MOST_PREDICTIONS) - 1)
#define ROW_ARRAYS (EACH_PREDICTION << PAIR_PREDICTION | EACH_PREDICTION << PAIR_GRADIENT)

/* The arrays that pass through the scratch. */
static unsigned staged_arrays(const plan *p)
{
    unsigned staged = 0;
    for (unsigned roles = p->batch.roles & ROW_ARRAYS; roles;) {
        const int r = take_role(&roles);
        staged |= has_plain_rows(&p->batch.array[r], p->batch.classes) ? 0 : ROLE_BIT(r);
    }
    return staged;
}

static size_t block_rows(const plan *p)
{
    const size_t least = view_is_class_major(leading_view(p)) ? CACHE_LINE / sizeof(real) : 1;
    const size_t rows =
        staged_arrays(p) ? within(BLOCK_VALUES / p->batch.classes, least, MOST_ROWS) : MOST_ROWS;
    return smaller(rows, p->batch.rows);
}

size_t embedding_scratch_bytes(const plan *p)
{
    return (size_t)__builtin_popcount(staged_arrays(p)) *
           whole_vectors(block_rows(p) * p->batch.classes) * sizeof(real);
}

/* A value for each of a block's rows; 1 if the array is absent. */
static void load_column(const plan *p, int role, const block *b, real *to)
{
    if (plan_has(p, role))
        load_block(&p->batch.array[role], &(block){b->first_row, b->rows, 0, 1},
                   &(tile){to, 1, false});
    else
        fill(to, b->rows, splat(1));
}

/* Writes the weighted terms. False if a row that counts has a bad sign. */
static bool compare_rows(const plan *p, const block *b, const tile *tiles, comparison *compare,
                         real *terms)
{
    ALIGNED real weight[MOST_ROWS];
    ALIGNED real sign[MOST_ROWS];
    load_column(p, PAIR_WEIGHT, b, weight);
    load_column(p, PAIR_SIGN, b, sign);
    const double scale = plan_reciprocal(p) * p->parameters.gradient_scale;
    embeddings e = {b->classes, .wants_gradients = p->batch.roles >> PAIR_GRADIENT};
    bool valid = true;
    for (size_t i = 0; i < b->rows; i++) {
        for (int k = 0; k < MOST_PREDICTIONS; k++) {
            if (plan_has(p, PAIR_PREDICTION + k))
                e.x[k] = row_of(tiles[PAIR_PREDICTION + k], i);
            if (plan_has(p, PAIR_GRADIENT + k))
                e.gradient[k] = row_of(tiles[PAIR_GRADIENT + k], i);
        }
        e.sign = sign[i];
        e.scale = weight[i] * scale;
        terms[i] = 0;
        if (weight[i] == 0) {
            zero_gradients(&e);
            continue;
        }
        valid &= fabs(e.sign) == 1;
        terms[i] = (lane)(weight[i] * compare(p->job, &e));
    }
    return valid;
}

outcome run_embeddings(const plan *p, const chunk *c, comparison *compare)
{
    const unsigned arrays = p->batch.roles & ROW_ARRAYS;
    const unsigned staged = staged_arrays(p);
    const size_t most_rows = block_rows(p);
    const size_t end = c->part.first_row + c->part.rows;
    term_sum total = {0};
    bool valid = true;
    for (block b = c->part; b.first_row < end; b.first_row += b.rows) {
        b.rows = smaller(most_rows, end - b.first_row);
        for (unsigned plain = arrays & ~staged; plain;)
            b.rows = view_run(&p->batch.array[take_role(&plain)], b.first_row, b.rows);

        tile tiles[PAIR_ROLES];
        real *spare = c->scratch;
        for (unsigned roles = arrays; roles;) {
            const int r = take_role(&roles);
            const view *v = &p->batch.array[r];
            tiles[r] = r < PAIR_GRADIENT ? load_rows(v, &b, spare) : place_rows(v, &b, spare);
            if (staged & ROLE_BIT(r))
                spare += whole_vectors(most_rows * b.classes);
        }
        ALIGNED real terms[MOST_ROWS];
        valid &= compare_rows(p, &b, tiles, compare, terms);
        for (unsigned roles = staged & p->batch.outputs; roles;) {
            const int r = take_role(&roles);
            store_rows(&tiles[r], &b, &p->batch.array[r]);
        }
        add_terms(&total, terms, b.rows);
        if (plan_has(p, PAIR_TERMS))
            store_run(terms, &(block){b.first_row, b.rows, 0, 1}, &p->batch.array[PAIR_TERMS]);
    }
    return (outcome){term_total(&total), !valid};
}
