#include "kernels/linear/packing.h"

#include "kernels/io/transpose.h"

/* A block that is converted on the stack, and then transposed from the L1 cache. */
#define STAGED_DEPTH ((size_t)16)
#define STAGED_ROWS ((size_t)64)

INLINE void interleave(const stored_uint16 *restrict low, const stored_uint16 *restrict high,
                       size_t n, stored_int32 *restrict to)
{
    for (size_t i = 0; i < n; i++)
        to[i] = (int32_t)(low[i] | (uint32_t)high[i] << 16);
}

INLINE void round_lines(const real *low, const real *high, size_t n, real *to)
{
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        store(to + i, pair_up(load(low + i), load(high + i)));
    if (i < n)
        store_partial(to + i, pair_up(load_partial(low + i, n - i), load_partial(high + i, n - i)),
                      n - i);
}

/* The lanes of a tile from a row and a pair on, as a matrix of the compute type. */
static view lanes_of(const tile *t, size_t row, size_t pair)
{
    const view lines = matrix_at(t->data, (size_t)t->pitch * sizeof(real), sizeof(real), REAL_TYPE);
    return corner(t->panel ? transposed(lines) : lines, row, pair);
}

static void pack_staged(view from, size_t rows, size_t depth, view to)
{
    ALIGNED real values[STAGED_DEPTH + 1][STAGED_ROWS];
    for (size_t i = 0; i < rows; i += STAGED_ROWS)
        for (size_t k = 0; k < depth; k += STAGED_DEPTH) {
            const block b = {i, smaller(STAGED_ROWS, rows - i), k,
                             smaller(STAGED_DEPTH, depth - k)};
            load_block(&from, &b, &(tile){values[0], STAGED_ROWS, true});
            fill(values[b.classes], b.rows, splat(0));
            for (size_t line = 0; line < b.classes; line += 2)
                round_lines(values[line], values[line + 1], b.rows, values[line / 2]);
            store_block(&(tile){values[0], STAGED_ROWS, true},
                        &(block){i, b.rows, k / 2, divide_up(b.classes, 2)}, &to);
        }
}

/* Floats whose depth is contiguous. */
static void round_rows(view from, size_t rows, size_t pairs, const tile *to)
{
    ALIGNED real staged[LANES][PACKED_DEPTH];
    for (size_t first = 0; first < rows; first += LANES) {
        const size_t count = smaller(LANES, rows - first);
        for (size_t i = 0; i < count; i++) {
            const real *row = (const real *)corner(from, first + i, 0).data;
            real *line = to->panel ? staged[i] : to->data + (ptrdiff_t)(first + i) * to->pitch;
            for (size_t k = 0; k < pairs; k += LANES)
                store(line + k, pair_neighbours(load(row + 2 * k), load(row + 2 * k + LANES)));
        }
        if (to->panel)
            transpose(staged[0], PACKED_DEPTH, count, pairs, to->data + first, to->pitch, false);
    }
}

/* Returns how many pairs it could take. */
static size_t pack_contiguous(view from, size_t rows, size_t pairs, const tile *to)
{
    const ptrdiff_t size = (ptrdiff_t)loss_type_size(from.type);
    const bool is_rounded = from.type == LOSS_BFLOAT16;
    if (pairs == 0 || (!is_rounded && from.type != REAL_TYPE))
        return 0;
    if (to->panel && from.row_stride == size) {
        for (size_t k = 0; k < pairs; k++) {
            const void *low = corner(from, 0, 2 * k).data;
            const void *high = corner(from, 0, 2 * k + 1).data;
            real *line = to->data + (ptrdiff_t)k * to->pitch;
            if (is_rounded)
                interleave(low, high, rows, (stored_int32 *)line);
            else
                round_lines(low, high, rows, line);
        }
        return pairs;
    }
    if (from.class_stride != size)
        return 0;
    if (!is_rounded && pairs >= LANES) {
        round_rows(from, rows, pairs / LANES * LANES, to);
        return pairs / LANES * LANES;
    }
    if (!is_rounded || from.row_stride % (ptrdiff_t)sizeof(real))
        return 0;
    from.type = REAL_TYPE; /* the pairs are there, and are only moved */
    from.class_stride = sizeof(real);
    load_block(&from, &(block){0, rows, 0, pairs}, to);
    return pairs;
}

void pack(const view *from, const block *b, const tile *to, bool in_pairs)
{
    if (!HAS_PAIRS || !in_pairs) {
        load_block(from, b, to);
        return;
    }
    const view part = corner(*from, b->first_row, b->first_class);
    const size_t done = pack_contiguous(part, b->rows, b->classes / 2, to);
    if (2 * done < b->classes)
        pack_staged(corner(part, 0, 2 * done), b->rows, b->classes - 2 * done,
                    lanes_of(to, 0, done));
}
