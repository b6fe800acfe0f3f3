/* Copies of a packed product's operands. */
#ifndef LOSS_KERNELS_LINEAR_PACKING_H
#define LOSS_KERNELS_LINEAR_PACKING_H

#include "kernels/linear/blocks.h"

#ifdef PAIRS_HEADER
#define HAS_PAIRS true
#include PAIRS_HEADER
#else
#define HAS_PAIRS false
INLINE bool pairs_pay(void) { return false; }
INLINE bool has_pairs(void) { return false; }
#define pair_neighbours(first, second) ((first) + (second))
#define pair_up pair_neighbours
#define mul_add_pairs mul_add
#endif

/* Lanes that are summed in a row. A panel of B then has at most 32 KB. */
#define PACKED_DEPTH ((size_t)(MANY_REGISTERS ? 128 : 1024 / sizeof(lane)))

#define pack VARIANT(pack)

/* As load_block, where the classes are the product's depth. In pairs, a lane takes two neighbouring
 * classes as bfloat16, and an odd last one is paired with 0. */
void pack(const view *from, const block *b, const tile *to, bool in_pairs);

#endif
