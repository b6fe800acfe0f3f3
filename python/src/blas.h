#ifndef LIBLOSS_BLAS_H
#define LIBLOSS_BLAS_H

#include "module.h"

/* The matrix product of the BLAS that NumPy has loaded, or NULL if it has none that we know. Needs
 * the GIL, which the product itself does not. */
loss_gemm numpy_gemm(void);

#endif
