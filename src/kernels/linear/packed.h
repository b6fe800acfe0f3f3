/* This variant's functions for the products of wide models. table.h says what each does. */
#ifndef LOSS_KERNELS_LINEAR_PACKED_H
#define LOSS_KERNELS_LINEAR_PACKED_H

#include "kernels/linear/linear.h"

#define multiply_packed VARIANT(multiply_packed)
#define deliver VARIANT(deliver)

void multiply_packed(const product *p, void *space);
void deliver(const product *p, const block *b, view sums);

#endif
