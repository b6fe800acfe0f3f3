/* Arithmetic on counts. */
#ifndef LOSS_SIZES_H
#define LOSS_SIZES_H

#include <stddef.h>

#define CACHE_LINE ((size_t)64) /* bytes */

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t within(size_t x, size_t low, size_t high)
{
    return larger(low, smaller(x, high));
}

/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): callers divide by positive counts */
static inline size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t round_up(size_t a, size_t b) { return divide_up(a, b) * b; }

#endif
