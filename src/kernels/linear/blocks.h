/* Dense products have two forms, outer.c and inner.c. Each keeps a block of C in registers. */
#ifndef LOSS_KERNELS_LINEAR_BLOCKS_H
#define LOSS_KERNELS_LINEAR_BLOCKS_H

#include "kernels/linear/linear.h"

/* Blocks are sized for 32 registers if vectors have 512 bits, and otherwise for 16. */
#define MANY_REGISTERS (sizeof(vec) == 64)

/* The most terms that a lane adds in a row. */
#define SHORT_SUM ((size_t)64)
#define LONG_SUM ((size_t)(MANY_REGISTERS ? 128 : 256))

#define STEP_LINES \
    ((size_t)(MANY_REGISTERS ? 2 : 1)) /* of the cache: the most that a step fetches */
#define NEAR_BYTES 8192                /* cover the latency of memory */

/* A prefetch that moves on by `pace` bytes with each step of a block. CPUs drop the requests that
 * come too fast, so lines are asked for twice: also `lead` bytes ahead of `address` in the outer
 * form, and of each load from B in the inner one. */
typedef struct fetch {
    uintptr_t address, pace, lead;
} fetch;

/* With nothing to come, the fetch rests on A: an unmapped address would cost a page walk. */
INLINE fetch fetch_upcoming(const product *p, size_t steps, size_t lead)
{
    if (p->upcoming_bytes == 0)
        return (fetch){(uintptr_t)p->a.data, 0, 0};
    const size_t pace = smaller(divide_up(p->upcoming_bytes, steps), STEP_LINES * CACHE_LINE);
    return (fetch){(uintptr_t)p->upcoming, pace, lead};
}

/* Into the L1 cache, since Zen 5 drops fewer of those requests. The lines need not exist. Scalar
 * code is too slow to wait for memory. */
INLINE void fetch_lines(uintptr_t address, size_t lines)
{
    UNROLL (i, LANES > 1 ? lines : 0) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        __builtin_prefetch((const void *)(address + CACHE_LINE * i));
}

/* One block's share of a product. Strides are in bytes. */
typedef struct operands {
    const char *a, *b;
    char *c;
    ptrdiff_t a_row, a_step, b_line, c_row, c_column;
    size_t depth, columns;
    bool adds;
    fetch fetch;
} operands;

/* The operands, to be read afresh. Otherwise GCC holds their fields through a block's loop, and
 * spills the loop's own pointers. */
INLINE const operands *reread(const operands *o)
{
    __asm__("" : "+r"(o));
    return o;
}

/* A load for so many multiply-adds. GCC would repeat a plain one in each of two or three. */
INLINE vec load_for(size_t uses, const real *from)
{
    typedef vec stored_vec __attribute__((aligned(1), may_alias));
    if (uses == 2 || uses == 3)
        return *(const volatile stored_vec *)from;
    return load(from);
}

/* The rows of the next block, such that the last blocks are about equal. */
INLINE size_t block_rows(size_t left, size_t most)
{
    return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

/* The outer form's block, of up to BLOCK_ROWS rows and BLOCK_VECTORS vectors, for any C. The lines
 * of B have a whole vector at least. */
#define BLOCK_ROWS ((size_t)6)
#define BLOCK_VECTORS ((size_t)(MANY_REGISTERS ? 4 : 2))
#define multiply_block VARIANT(multiply_block)
void multiply_block(const operands *o, size_t rows);

/* A block whose rows of C are not whole vectors in memory writes to a buffer, which is then put. */
INLINE operands buffered(const operands *o, real *buffer, size_t pitch)
{
    operands whole = *o;
    whole.c = (char *)buffer;
    whole.c_row = (ptrdiff_t)(pitch * sizeof(real));
    whole.adds = false;
    return whole;
}

INLINE void put_block(const operands *o, const operands *whole, size_t rows)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)rows; i++)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)o->columns; j++) {
            real *to = (real *)(o->c + i * o->c_row + j * o->c_column);
            const lane x = ((const real *)(whole->c + i * whole->c_row))[j];
            *to = o->adds ? *to + x : x;
        }
}

#endif
