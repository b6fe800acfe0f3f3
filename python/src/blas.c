/* numpy.matmul cannot add to its output, so its BLAS is called directly. */
#include "blas.h"

#include "core/storage.h"

#include <dlfcn.h>

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, TRANSPOSE = 112 };

/* CBLAS, for one width of integers and one floating type. */
#define GEMM_TYPE(integer, real)                                                                  \
    void (*)(int, int, int, integer, integer, integer, real, const void *, integer, const void *, \
             integer, real, void *, integer)
#define GEMM_ARGUMENTS(job)                                                                        \
    ROW_MAJOR, (job)->transpose_a ? TRANSPOSE : NO_TRANSPOSE,                                      \
        (job)->transpose_b ? TRANSPOSE : NO_TRANSPOSE, (job)->m, (job)->n, (job)->k, (job)->alpha, \
        (job)->a, (job)->lda, (job)->b, (job)->ldb, (job)->beta, (job)->c, (job)->ldc

static void *sgemm, *dgemm;

static int gemm_64(void *Py_UNUSED(context), const loss_gemm_job *job)
{
    if (job->type == LOSS_FLOAT32)
        ((GEMM_TYPE(int64_t, float))sgemm)(GEMM_ARGUMENTS(job));
    else
        ((GEMM_TYPE(int64_t, double))dgemm)(GEMM_ARGUMENTS(job));
    return 0;
}

static int gemm_32(void *Py_UNUSED(context), const loss_gemm_job *job)
{
    if ((job->m | job->n | job->k | job->lda | job->ldb | job->ldc) > INT32_MAX)
        return 1;
    if (job->type == LOSS_FLOAT32)
        ((GEMM_TYPE(int32_t, float))sgemm)(GEMM_ARGUMENTS(job));
    else
        ((GEMM_TYPE(int32_t, double))dgemm)(GEMM_ARGUMENTS(job));
    return 0;
}

/* A library's handle also finds the symbols of what it links. */
static loss_gemm find_gemm(const char *path, bool wide)
{
    /* NumPy 2's wheels, NumPy 1's, and the builds of conda and the distributions. */
    static const char *const names[][2] = {
        {"scipy_cblas_sgemm64_", "scipy_cblas_dgemm64_"},
        {"cblas_sgemm64_", "cblas_dgemm64_"},
        {"cblas_sgemm", "cblas_dgemm"},
    };
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = wide ? 0 : 2; library && i < (wide ? 2 : 3); i++) {
        sgemm = dlsym(library, names[i][0]);
        dgemm = dlsym(library, names[i][1]);
        if (sgemm && dgemm)
            return wide ? gemm_64 : gemm_32;
    }
    return NULL;
}

loss_gemm numpy_gemm(void)
{
    static bool searched;
    static loss_gemm found;
    if (searched)
        return found;

    PyObject *module = PyImport_ImportModule("numpy.linalg._umath_linalg");
    PyObject *path = module ? PyModule_GetFilenameObject(module) : NULL;
    PyObject *wide = path ? PyObject_GetAttrString(module, "_ilp64") : NULL;
    const char *name = wide ? PyUnicode_AsUTF8AndSize(path, NULL) : NULL;
    found = name ? find_gemm(name, wide == Py_True) : NULL;
    searched = true;
    PyErr_Clear();
    Py_XDECREF(wide);
    Py_XDECREF(path);
    Py_XDECREF(module);
    return found;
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
