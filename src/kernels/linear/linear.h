/* This variant's functions for linear models. linear/operations.h says what each does. */
#ifndef LOSS_KERNELS_LINEAR_LINEAR_H
#define LOSS_KERNELS_LINEAR_LINEAR_H

#include "kernels/io/tile.h"
#include "kernels/linear/table.h"

#define multiply_inner VARIANT(multiply_inner)
#define multiply_outer VARIANT(multiply_outer)
#define multiply_sparse VARIANT(multiply_sparse)
#define scatter_sparse VARIANT(scatter_sparse)
#define all_below VARIANT(all_below)

void multiply_inner(const product *p);
void multiply_outer(const product *p);
void multiply_sparse(const sparse_rows *x, const void *w, size_t pitch, void *z);
void scatter_sparse(const sparse_rows *x, const void *g, size_t pitch, void *s);
bool all_below(view indices, size_t count, size_t limit);

/* A short loop with a constant count, unrolled so that arrays indexed by it live in registers. With
 * Clang's AddressSanitizer that would only multiply the build time by ten. */
#define UNROLLED _Pragma("GCC unroll 6")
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
