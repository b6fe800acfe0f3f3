#include "harness/grid.h"

#include <stdlib.h>
#include <string.h>

#include "reference/storage.h"

enum { MARGIN = 64 }; /* bytes, the widest vector's */

static size_t item_bytes(const grid *g) { return traits(g->view.type)->bytes; }

void grid_allocate(grid *g, size_t gap, int blank)
{
    g->count = g->extent[0] * g->extent[1] * g->extent[2];
    size_t first = 0;
    size_t reach = g->count > 0;
    for (int axis = 0; axis < 3 && g->count > 0; axis++) {
        const ptrdiff_t stride = g->view.stride[axis];
        const size_t span = (g->extent[axis] - 1) * (size_t)(stride < 0 ? -stride : stride);
        first += stride < 0 ? span : 0;
        reach += span;
    }
    g->bytes = MARGIN + reach * item_bytes(g) + gap;
    g->memory = memset(guarded_new(g->bytes), blank, g->bytes);
    g->before = allocate(g->bytes, 1);
    g->view.data = g->memory + MARGIN + first * item_bytes(g);
}

void grid_free(grid *g)
{
    if (g->memory)
        guarded_free(g->memory, g->bytes);
    free(g->before);
}

unsigned char *grid_at(const grid *g, size_t outer, size_t k, size_t inner)
{
    const ptrdiff_t *stride = g->view.stride;
    const ptrdiff_t offset =
        (ptrdiff_t)outer * stride[0] + (ptrdiff_t)k * stride[1] + (ptrdiff_t)inner * stride[2];
    return (unsigned char *)g->view.data + offset * (ptrdiff_t)item_bytes(g);
}

static unsigned char *item_at(const grid *g, size_t item)
{
    const size_t *n = g->extent;
    return grid_at(g, item / (n[1] * n[2]), item / n[2] % n[1], item % n[2]);
}

double grid_get(const grid *g, size_t item) { return load(g->view.type, item_at(g, item)); }

void grid_set(const grid *g, size_t item, double x)
{
    store(g->view.type, item_at(g, item), round_to(g->view.type, x));
}

loss_output output_of(const grid *g)
{
    if (!g)
        return (loss_output){0};
    return g->view.strided ? g->view : (loss_output){g->view.data, g->view.type};
}

loss_input input_of(const grid *g)
{
    const loss_output v = output_of(g);
    return (loss_input){v.data, v.type, v.strided, {v.stride[0], v.stride[1], v.stride[2]}};
}

void grid_remember(const grid *g) { memcpy(g->before, g->memory, g->bytes); }

void grid_remember_items(const grid *g)
{
    const size_t bytes = item_bytes(g);
    for (size_t outer = 0; g->memory && outer < g->extent[0]; outer++)
        for (size_t k = 0; k < g->extent[1]; k++)
            for (size_t inner = 0; inner < g->extent[2]; inner++) {
                const unsigned char *item = grid_at(g, outer, k, inner);
                memcpy(g->before + (item - g->memory), item, bytes);
            }
}

bool grid_is_unchanged(const grid *g)
{
    return !g->memory || !memcmp(g->memory, g->before, g->bytes);
}
