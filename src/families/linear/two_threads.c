/* A scatter on two threads. Each reads all the entries of CSR, and copies those that it will add.
 */
#include "core/routes.h"
#include "families/linear/row_tile.h"

#define STRIPE 512            /* neighbouring indices, which keep threads off each other's lines */
#define SEGMENT ((size_t)512) /* entries of a line at a time, and the most lines of a copy */
#define COPIED (2 * SEGMENT)  /* entries, which stay in the L1 cache */
#define FIRST_ROWS ((size_t)64)   /* of C, fetched before the kernel can fetch for itself */
#define FIRST_BYTES ((size_t)256) /* of each */

typedef struct halves {
    const model *model;
    const sparse_product *whole;
} halves;

/* Consecutive lines, of which the first and the last may be parts. */
typedef struct copy_of_lines {
    _Alignas(double) char values[(COPIED + SEGMENT) * sizeof(double)];
    int64_t index[COPIED + SEGMENT], start[SEGMENT + 1];
    size_t first_line, lines;
} copy_of_lines;

static void add_copy(const halves *h, copy_of_lines *c)
{
    const model *m = h->model;
    sparse_product p = *h->whole;
    p.b = corner(p.b, c->first_line, 0);
    p.x = (sparse_lines){.values = matrix_at(c->values, m->size, 0, m->type),
                         .index = matrix_at(c->index, sizeof(int64_t), 0, LOSS_INT64),
                         .start = matrix_at(c->start, sizeof(int64_t), 0, LOSS_INT64),
                         .count = c->lines,
                         .nonzeros = (size_t)c->start[c->lines]};
    for (size_t i = 0; i < smaller(p.x.nonzeros, FIRST_ROWS); i++)
        for (size_t j = 0; j < smaller(p.outputs * m->size, FIRST_BYTES); j += CACHE_LINE)
            __builtin_prefetch(corner(p.c, (size_t)c->index[i], 0).data + j);
    m->kernels->scatter(&p);
    c->lines = 0;
}

/* Appends a line, without a branch that would be mispredicted. */
static inline void keep_half(sparse_lines x, size_t entry, size_t end, size_t half, size_t size,
                             copy_of_lines *c)
{
    size_t kept = (size_t)c->start[c->lines];
    for (; entry < end; entry++) {
        const size_t index = index_in(&x.index, entry);
        c->index[kept] = (int64_t)index;
        memcpy(c->values + kept * size, x.values.data + entry * size, size);
        kept += index / STRIPE % 2 == half;
    }
    c->start[++c->lines] = (int64_t)kept;
}

static void scatter_halves(void *context, size_t begin, size_t end)
{
    const halves *h = context;
    const sparse_lines *x = &h->whole->x;
    if (end - begin == 2) {
        h->model->kernels->scatter(h->whole);
        return;
    }
    copy_of_lines c;
    c.first_line = c.lines = 0;
    c.start[0] = 0;
    for (size_t line = 0, entry = start_of(x, 0); line < x->count;) {
        if (c.lines == SEGMENT || (size_t)c.start[c.lines] > COPIED ||
            c.first_line + c.lines != line) {
            add_copy(h, &c);
            c.first_line = line;
        }
        const size_t last = start_of(x, line + 1);
        const size_t stop = smaller(entry + SEGMENT, last);
        if (h->model->size == sizeof(float))
            keep_half(*x, entry, stop, begin, sizeof(float), &c);
        else
            keep_half(*x, entry, stop, begin, sizeof(double), &c);
        entry = stop;
        line += stop == last;
    }
    add_copy(h, &c);
}

bool loss_linear_scatter_in_halves(const model *m, const sparse_product *p)
{
    if (m->format != CSR || !p->x.values.data || p->x.values.type != m->type)
        return false;
    loss_linear_parallel_for(m, 2, scatter_halves, &(halves){m, p});
    return route_was_taken(ROUTE_TWO_THREADS);
}
