#ifndef LOSS_KERNELS_TRANSPOSE_H
#define LOSS_KERNELS_TRANSPOSE_H

#include "simd/vec.h"

#define transpose VARIANT(transpose)

/* to[j * to_pitch + i] = from[i * from_pitch + j], for i < lines and j < length. If it
 * `fetches`, and one side has packed short lines, it asks for the piece that follows them. */
void transpose(const real *from, ptrdiff_t from_pitch, size_t lines, size_t length, real *to,
               ptrdiff_t to_pitch, bool fetches);

#endif
