#include "kernels/pairs/pairs.h"

extern const pairs_kernels VARIANT(pairs_kernels);
const pairs_kernels VARIANT(pairs_kernels) = {gaussian_kernel, cosine_kernel, triplet_kernel,
                                              embedding_scratch_bytes};
