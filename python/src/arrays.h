/* NumPy arrays, one at a time: what the library can read as it lies, and new outputs. */
#ifndef LIBLOSS_ARRAYS_H
#define LIBLOSS_ARRAYS_H

#include "module.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL libloss_numpy_api
#ifndef DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

/* 0 if the library has no such type. */
loss_type type_of_dtype(const PyArray_Descr *dtype);

/* 0 unless `object` is a plain ndarray whose type and strides the library can take. */
loss_type type_of(PyObject *object);

static inline bool is_floating(loss_type type)
{
    return type == LOSS_FLOAT32 || type == LOSS_FLOAT64 || type == LOSS_BFLOAT16 ||
           type == LOSS_FLOAT16;
}

static inline bool is_index(loss_type type) { return type == LOSS_INT32 || type == LOSS_INT64; }

/* In elements. The array's type_of is not 0, so its item size is a power of two. */
static inline ptrdiff_t stride_of(PyArrayObject *array, int dimension)
{
    return PyArray_STRIDE(array, dimension) >> __builtin_ctzl(PyArray_ITEMSIZE(array));
}

/* Calls a function of libloss._convert, with arguments as for Py_BuildValue, in parentheses. */
PyObject *convert(const char *function, const char *format, ...);

/* An array over memory that it does not own. Strides are in elements. */
PyArrayObject *view_memory(void *data, PyArray_Descr *dtype, int ndim, const npy_intp *shape,
                           const ptrdiff_t *stride);

/* An uninitialised array that starts on a cache line. The strides leave no gaps. */
PyArrayObject *new_array(PyArray_Descr *dtype, int ndim, const npy_intp *shape,
                         const ptrdiff_t *stride);

/* Raises "<name> has shape <its shape>, but <other> has shape <shape><hint>". */
bool shape_mismatch(const char *name, PyArrayObject *array, const char *other, int ndim,
                    const npy_intp *shape, const char *hint);

#endif
