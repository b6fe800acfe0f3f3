/* This variant's tables, one for each family. */
#include "core/kernels.h"
#include "simd/vec.h"

#define FAMILY(name) extern const struct name##_kernels VARIANT(name##_kernels);
#include "catalogue/losses.def"

extern const kernels VARIANT(kernels);
const kernels VARIANT(kernels) = {
    .type = REAL_TYPE,
#define FAMILY(name) .name = &VARIANT(name##_kernels),
#include "catalogue/losses.def"
};
