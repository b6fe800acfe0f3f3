/* Copies the rows of a tile from one of the caller's matrices. */
#include "families/linear/row_tile.h"

#define COPIED_ROWS ((size_t)16) /* at a time, so that a column has whole cache lines */

static void copy_groups(void *context, size_t begin, size_t end)
{
    const row_copy *c = context;
    const linear_kernels *table = c->tile->model->kernels;
    const size_t last = smaller(end * COPIED_ROWS, c->tile->rows);
    for (size_t i = begin * COPIED_ROWS, n; i < last; i += n) {
        n = run_from(c->tile, i, last);
        const view from = corner(c->from, row_number(c->tile, i), 0);
        if (c->center)
            table->subtract_row(corner(c->to, i, 0), from, c->center, n, c->columns);
        else
            table->transfer(corner(c->to, i, 0), from, n, c->columns, 1, c->adds);
    }
}

void loss_linear_read_rows(row_copy c)
{
    const row_tile *t = c.tile;
    const size_t groups = divide_up(t->rows, COPIED_ROWS);
    if (t->pipeline->route.name == NARROW)
        copy_groups(&c, 0, groups);
    else
        loss_linear_share(t->model, groups, COPIED_ROWS * c.columns * t->model->size, copy_groups,
                          &c);
}
