/* From a product's sums to a compensated total, or to a C of another type or layout. */
#include "kernels/io/convert.h"
#include "kernels/linear/linear.h"
#include "simd/sum.h"

void fold(void *sums, void *compensations, const void *parts, size_t bytes)
{
    real *sum = sums;
    real *compensation = compensations;
    for (size_t i = 0, count = bytes / sizeof(real); i < count; i += LANES) {
        const size_t n = smaller(LANES, count - i);
        accumulator a = {.sum = load_some(sum + i, n),
                         .compensation = load_some(compensation + i, n)};
        add_block(&a, load_some((const real *)parts + i, n));
        store_some(sum + i, a.sum, n);
        store_some(compensation + i, a.compensation, n);
    }
}

static void add_to_sums(const char *from, int type, ptrdiff_t step, size_t n, real *sums)
{
    ALIGNED real given[TILE];
    read_run(from, type, step, n, given);
    for (size_t j = 0; j < n; j++)
        sums[j] += given[j];
}

static void deliver_run(const product *p, size_t row, size_t column, size_t n, real *sums)
{
    char *c = corner(p->c, row, column).data;
    const size_t place = (row * p->n + column) * sizeof(uint16_t);
    if (p->residue_before)
        add_to_sums(p->residue_before + place, LOSS_BFLOAT16, sizeof(uint16_t), n, sums);
    if (p->adds)
        add_to_sums(c, p->c.type, p->c.class_stride, n, sums);
    write_run(sums, n, c, p->c.type, p->c.class_stride);
    if (!p->residue_after)
        return;
    ALIGNED real dropped[TILE];
    read_run(c, p->c.type, p->c.class_stride, n, dropped);
    for (size_t j = 0; j < n; j++)
        dropped[j] = dropped[j] * 0 == 0 ? sums[j] - dropped[j] : 0;
    write_run(dropped, n, p->residue_after + place, LOSS_BFLOAT16, sizeof(uint16_t));
}

void deliver(const product *p, const block *b, view sums)
{
    for (size_t i = 0; i < b->rows; i++)
        for (size_t j = 0; j < b->classes; j += TILE)
            deliver_run(p, b->first_row + i, b->first_class + j, smaller(TILE, b->classes - j),
                        (real *)corner(sums, i, j).data);
}
