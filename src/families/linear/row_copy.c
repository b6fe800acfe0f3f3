/* Copies the rows of a tile from one of the caller's matrices. */
#include "families/linear/row_tile.h"

#define COPIED_ROWS ((size_t)16) /* at a time, so that a column has whole cache lines */

static void copy_rows(void *context, size_t begin, size_t end)
{
    const row_copy *c = context;
    const linear_kernels *table = c->tile->model->kernels;
    for (size_t i = begin, n; i < end; i += n) {
        n = run_from(c->tile, i, end);
        const view from = corner(c->from, row_number(c->tile, i), 0);
        if (c->center)
            table->subtract_row(corner(c->to, i, 0), from, c->center, n, c->columns);
        else
            table->transfer(corner(c->to, i, 0), from, n, c->columns, 1, c->adds);
    }
}

static void copy_row_groups(void *context, size_t begin, size_t end)
{
    const row_copy *c = context;
    copy_rows(context, begin * COPIED_ROWS, smaller(end * COPIED_ROWS, c->tile->rows));
}

void loss_linear_read_rows(row_copy c)
{
    const row_tile *t = c.tile;
    if (t->pipeline->route.name == NARROW)
        copy_rows(&c, 0, t->rows);
    else
        loss_linear_share(t->model, divide_up(t->rows, COPIED_ROWS),
                          COPIED_ROWS * c.columns * t->model->size, copy_row_groups, &c);
}
