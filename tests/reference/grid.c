#include "reference/grid.h"

#include <string.h>

enum { MARGIN = 64 }; /* bytes, the widest vector's */

grid grid_new(size_t rows, size_t columns, loss_type type)
{
    const size_t count = rows * columns;
    return (grid){rows, columns, count, PER_ELEMENT, type, allocate(count, sizeof(double))};
}

size_t item_of(const grid *g, size_t row, size_t column)
{
    return (g->extent & PER_ROW ? row : 0) * g->columns + (g->extent & PER_CLASS ? column : 0);
}

static size_t length(const grid *g, int axis)
{
    return axis == 0 ? g->rows / g->inner : axis == 1 ? g->columns : g->inner;
}

void grid_place(grid *g, size_t gap, int blank)
{
    size_t first = 0;
    size_t reach = g->count > 0;
    for (int axis = 0; axis < 3 && g->count > 0; axis++) {
        const ptrdiff_t stride = g->stride[axis];
        const size_t span = (length(g, axis) - 1) * (size_t)(stride < 0 ? -stride : stride);
        first += stride < 0 ? span : 0;
        reach += span;
    }
    g->bytes = MARGIN + reach * traits(g->type)->bytes + gap;
    g->memory = memset(allocate_guarded(g->bytes), blank, g->bytes);
    g->before = allocate(g->bytes, 1);
    g->start = g->memory + MARGIN + first * traits(g->type)->bytes;
    for (size_t i = 0; g->data && i < g->count; i++)
        store(g->type, grid_at(g, i / g->columns, i % g->columns), g->data[i]);
    grid_remember(g);
}

void grid_arrange(grid *g, size_t inner, arrangement how, size_t gap)
{
    g->inner = g->extent & PER_ROW ? inner : 1;
    g->strided = how != CONTIGUOUS;
    size_t stride = how == SCATTERED ? 3 : 1;
    for (int i = 0; i < 3; i++) {
        const int axis = how == TRANSPOSED ? i : 2 - i;
        if (!(g->extent & (axis == 1 ? PER_CLASS : PER_ROW)) || !g->rows)
            continue;
        if (how == PADDED && axis == 0)
            stride += 5;
        g->stride[axis] = how == REVERSED ? -(ptrdiff_t)stride : (ptrdiff_t)stride;
        stride = stride * length(g, axis) + (how == SCATTERED);
    }
    grid_place(g, gap, 0xff);
}

void *grid_at(const grid *g, size_t row, size_t column)
{
    if (!g || !g->start)
        return NULL;
    const size_t outer = g->inner == 1 ? row : row / g->inner;
    const ptrdiff_t offset = (ptrdiff_t)outer * g->stride[0] + (ptrdiff_t)column * g->stride[1] +
                             (ptrdiff_t)(row - outer * g->inner) * g->stride[2];
    return (char *)g->start + offset * (ptrdiff_t)traits(g->type)->bytes;
}

double grid_get(const grid *g, size_t item)
{
    return load(g->type, grid_at(g, item / g->columns, item % g->columns));
}

void grid_set(const grid *g, size_t item, double x)
{
    store(g->type, grid_at(g, item / g->columns, item % g->columns), round_to(g->type, x));
}

loss_output output_of(const grid *g)
{
    if (g && g->strided)
        return (loss_output){g->start, g->type, 1, {g->stride[0], g->stride[1], g->stride[2]}};
    return g && g->start ? (loss_output){g->start, g->type} : (loss_output){0};
}

loss_input input_of(const grid *g)
{
    const loss_output v = output_of(g);
    return (loss_input){v.data, v.type, v.strided, {v.stride[0], v.stride[1], v.stride[2]}};
}

void grid_remember(const grid *g)
{
    if (g->memory)
        memcpy(g->before, g->memory, g->bytes);
}

void grid_remember_items(const grid *g)
{
    const size_t bytes = traits(g->type)->bytes;
    for (size_t row = 0; g->memory && row < g->rows; row++)
        for (size_t column = 0; column < g->columns; column++) {
            const unsigned char *item = grid_at(g, row, column);
            memcpy(g->before + (item - g->memory), item, bytes);
        }
}

bool grid_is_unchanged(const grid *g)
{
    return !g->memory || !memcmp(g->memory, g->before, g->bytes);
}

bool grids_have_same_bits(const grid *a, const grid *b, size_t count)
{
    for (; count--; a++, b++)
        if (a->memory &&
            memcmp(a->memory, b->memory, a->bytes < b->bytes ? a->bytes : b->bytes) != 0)
            return false;
    return true;
}
