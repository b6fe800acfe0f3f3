#define DEFINE_NUMPY_API
#include "arrays.h"

enum { CACHE_LINE = 64 };

bool init_arrays(void) { return PyArray_ImportNumPyAPI() == 0; }

loss_type type_of_dtype(const PyArray_Descr *dtype)
{
    if (!PyArray_ISNBO(dtype->byteorder))
        return 0;
    switch (dtype->type_num) {
    case NPY_FLOAT:
        return LOSS_FLOAT32;
    case NPY_DOUBLE:
        return LOSS_FLOAT64;
    case NPY_HALF:
        return LOSS_FLOAT16;
    case NPY_BOOL:
    case NPY_UBYTE:
        return LOSS_UINT8;
    case NPY_INT:
    case NPY_LONG:
    case NPY_LONGLONG:
        return PyDataType_ELSIZE(dtype) == sizeof(int64_t) ? LOSS_INT64 : LOSS_INT32;
    default:
        /* Only newer versions of ml_dtypes put the module's name in front. */
        return strstr(dtype->typeobj->tp_name, "bfloat16") ? LOSS_BFLOAT16 : 0;
    }
}

loss_type type_of(PyObject *object)
{
    if (!PyArray_CheckExact(object))
        return 0;
    PyArrayObject *array = (PyArrayObject *)object;
    npy_intp strides = 0;
    for (int d = 0; d < PyArray_NDIM(array); d++)
        strides |= PyArray_STRIDE(array, d);
    /* A field of a packed record has strides that are no multiple of its size. */
    return strides & (PyArray_ITEMSIZE(array) - 1) ? 0 : type_of_dtype(PyArray_DESCR(array));
}

PyObject *convert(const char *function, const char *format, ...)
{
    static PyObject *module;
    if (!module)
        module = PyImport_ImportModule("libloss._convert");
    if (!module)
        return NULL;
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    /* "N" with a tuple spreads it into the arguments. */
    return arguments ? PyObject_CallMethod(module, function, "N", arguments) : NULL;
}

PyArrayObject *view_memory(void *data, PyArray_Descr *dtype, int ndim, const npy_intp *shape,
                           const ptrdiff_t *stride)
{
    npy_intp bytes[NPY_MAXDIMS];
    for (int d = 0; d < ndim; d++)
        bytes[d] = stride[d] * PyDataType_ELSIZE(dtype);
    Py_INCREF(dtype);
    return (PyArrayObject *)PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, bytes, data,
                                                 NPY_ARRAY_WRITEABLE, NULL);
}

/* The memory is a larger array's, so that NumPy's small-block cache and huge pages serve it. */
PyArrayObject *new_array(PyArray_Descr *dtype, int ndim, const npy_intp *shape,
                         const ptrdiff_t *stride)
{
    npy_intp bytes = PyDataType_ELSIZE(dtype);
    bool overflow = false;
    for (int d = 0; d < ndim; d++)
        overflow |= __builtin_mul_overflow(bytes, shape[d], &bytes);
    if (overflow || __builtin_add_overflow(bytes, CACHE_LINE, &bytes))
        return (PyArrayObject *)PyErr_NoMemory();

    PyObject *owner = PyArray_SimpleNew(1, &bytes, NPY_UBYTE);
    if (!owner)
        return NULL;
    char *start = PyArray_BYTES((PyArrayObject *)owner);
    PyArrayObject *array =
        view_memory(start + -(uintptr_t)start % CACHE_LINE, dtype, ndim, shape, stride);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject(array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

bool shape_mismatch(const char *name, PyArrayObject *array, const char *other, int ndim,
                    const npy_intp *shape, const char *hint)
{
    PyObject *given = PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array));
    PyObject *expected = PyArray_IntTupleFromIntp(ndim, shape);
    if (given && expected)
        fail(PyExc_ValueError, "%s has shape %R, but %s has shape %R%s", name, given, other,
             expected, hint);
    Py_XDECREF(given);
    Py_XDECREF(expected);
    return false;
}
