/* This variant's functions for linear models. table.h says what each does. */
#ifndef LOSS_KERNELS_LINEAR_LINEAR_H
#define LOSS_KERNELS_LINEAR_LINEAR_H

#include "kernels/io/tile.h"
#include "kernels/linear/table.h"

#define multiply_inner VARIANT(multiply_inner)
#define multiply_outer VARIANT(multiply_outer)
#define gather VARIANT(gather)
#define scatter VARIANT(scatter)
#define sort_entries VARIANT(sort_entries)
#define scatter_bucket VARIANT(scatter_bucket)
#define add_totals VARIANT(add_totals)
#define scatter_doubled VARIANT(scatter_doubled)
#define add_doubled VARIANT(add_doubled)
#define fold VARIANT(fold)
#define all_below VARIANT(all_below)
#define ascend VARIANT(ascend)
#define add_dense_gram VARIANT(add_dense_gram)
#define add_sparse_gram VARIANT(add_sparse_gram)
#define symmetrise VARIANT(symmetrise)
#define multiply_packed VARIANT(multiply_packed)
#define can_multiply_pairs VARIANT(can_multiply_pairs)
#define deliver VARIANT(deliver)

void multiply_inner(const product *p);
void multiply_outer(const product *p);
void gather(const sparse_product *p);
void scatter(const sparse_product *p);
void sort_entries(const sparse_product *p, size_t first, size_t n, size_t line, sorted_entries *to);
void scatter_bucket(const sparse_product *p, sorted_entries *runs, size_t count, size_t bucket);
void add_totals(const sparse_product *p);
void scatter_doubled(const sparse_product *given);
void add_doubled(view to, view sums, size_t rows, size_t columns);
void fold(void *sums, void *compensations, const void *parts, size_t bytes);
bool all_below(view indices, size_t count, size_t limit);
bool ascend(view indices, size_t count);
void add_dense_gram(const gram *g);
void add_sparse_gram(const gram *g);
void symmetrise(view sums, size_t order, size_t top, bool sparse);
void multiply_packed(const product *p, void *space);
bool can_multiply_pairs(void);
void deliver(const product *p, const block *b, view sums);

/* A short loop with a constant count, unrolled so that arrays indexed by it live in registers. With
 * Clang's AddressSanitizer that would only multiply the build time by ten. */
#define UNROLLED _Pragma("GCC unroll 8")
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#undef UNROLLED
#define UNROLLED
#endif
#endif
#define UNROLL(i, count) UNROLLED for (size_t i = 0; (i) != (count); (i)++)

/* One piece of a vector. */
typedef lane piece __attribute__((vector_size(GROUP * sizeof(lane))));
typedef piece stored_piece __attribute__((aligned(1), may_alias));

#endif
