/* numpy.matmul cannot add to its output, and NumPy has no interface to its BLAS. SciPy has one. */
#include "blas.h"

#include "core/storage.h"

/* Fortran's, which takes every argument by reference. */
typedef void (*fortran_gemm)(const char *transpose_a, const char *transpose_b, const int *m,
                             const int *n, const int *k, const void *alpha, const void *a,
                             const int *lda, const void *b, const int *ldb, const void *beta,
                             void *c, const int *ldc);

static fortran_gemm sgemm, dgemm;

/* A row-major C = A B is the column-major C' = B' A'. */
static int gemm(void *Py_UNUSED(context), const loss_gemm_job *job)
{
    if ((job->m | job->n | job->k | job->lda | job->ldb | job->ldc) > INT_MAX)
        return 1;
    const int m = (int)job->m, n = (int)job->n, k = (int)job->k;
    const int lda = (int)job->lda, ldb = (int)job->ldb, ldc = (int)job->ldc;
    const char *a = job->transpose_a ? "T" : "N", *b = job->transpose_b ? "T" : "N";
    if (job->type == LOSS_FLOAT32)
        sgemm(b, a, &n, &m, &k, &(float){(float)job->alpha}, job->b, &ldb, job->a, &lda,
              &(float){(float)job->beta}, job->c, &ldc);
    else
        dgemm(b, a, &n, &m, &k, &job->alpha, job->b, &ldb, job->a, &lda, &job->beta, job->c, &ldc);
    return 0;
}

/* The capsule's name is the function's signature, which says whether its integers are ints. */
static fortran_gemm find(const char *name)
{
    static const char start[] = "void (char *, char *, int *,";
    PyObject *blas = PyImport_ImportModule("scipy.linalg.cython_blas");
    PyObject *table = blas ? PyObject_GetAttrString(blas, "__pyx_capi__") : NULL;
    PyObject *capsule = table ? PyDict_GetItemString(table, name) : NULL;
    const char *declared = capsule ? PyCapsule_GetName(capsule) : NULL;
    const bool fits = declared && strncmp(declared, start, sizeof start - 1) == 0;
    void *function = fits ? PyCapsule_GetPointer(capsule, declared) : NULL;
    PyErr_Clear();
    Py_XDECREF(table);
    Py_XDECREF(blas);
    return (fortran_gemm)function;
}

loss_gemm scipy_gemm(void)
{
    static bool searched;
    if (!searched) {
        sgemm = find("sgemm");
        dgemm = find("dgemm");
        searched = true;
    }
    return sgemm && dgemm ? gemm : NULL;
}

/* (the bytes spanned, shape, strides) for a rows x columns operand of a product. */
static PyObject *operand(const loss_gemm_job *job, const void *data, bool transposed, size_t rows,
                         size_t columns, size_t leading)
{
    const size_t down = transposed ? 1 : leading;
    const size_t across = transposed ? leading : 1;
    const size_t span = (rows - 1) * down + (columns - 1) * across + 1;
    const size_t size = loss_type_size(job->type);
    const size_t item = data == job->c ? Py_MAX(size, sizeof(float)) : size;
    PyObject *bytes = PyMemoryView_FromMemory((char *)data, (Py_ssize_t)(span * item), PyBUF_WRITE);
    return Py_BuildValue("N(nn)(nn)", bytes, rows, columns, down, across);
}

int call_gemm(void *callable, const loss_gemm_job *job)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *outcome =
        PyObject_CallFunction(callable, "dNNdN", job->alpha,
                              operand(job, job->a, job->transpose_a, job->m, job->k, job->lda),
                              operand(job, job->b, job->transpose_b, job->k, job->n, job->ldb),
                              job->beta, operand(job, job->c, false, job->m, job->n, job->ldc));
    const int failed = outcome == NULL;
    Py_XDECREF(outcome);
    PyGILState_Release(state);
    return failed;
}
