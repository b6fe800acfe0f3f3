/* The products of a wide model: the library's own on the caller's threads, or the caller's GEMM. */
#ifndef LOSS_LINEAR_WIDE_H
#define LOSS_LINEAR_WIDE_H

#include "families/linear/model.h"

#define THIN_ROWS ((size_t)24) /* up to which a product waits for memory */

/* ---- share.c ---- */

/* The kernels' transfer, which threads share if the model is wide. */
void loss_linear_transfer(const model *m, view to, view from, size_t rows, size_t columns,
                          bool adds);

/* ---- wide.c ---- */

/* The scratch that products need. It never shrinks as rows are added. */
size_t loss_linear_product_bytes(const model *m);

/* ---- gemm.c ---- */

bool loss_linear_suits_gemm(const model *m, const product *p);
loss_status loss_linear_call_gemm(const model *m, const product *given);

#endif
