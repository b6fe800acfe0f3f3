/* The matrix products that SciPy and PyTorch provide for a linear model. */
#ifndef LIBLOSS_BLAS_H
#define LIBLOSS_BLAS_H

#include "call.h"

/* NULL, without an exception, if SciPy is not installed. */
loss_gemm scipy_gemm(void);

/* Calls callable(alpha, a, b, beta, c), with each matrix as (memory, shape, strides). */
int call_gemm(void *callable, const loss_gemm_job *job);

#endif
