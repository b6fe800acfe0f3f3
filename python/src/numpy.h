/* The front for NumPy's arrays, and for anything that converts to them. */
#ifndef LIBLOSS_NUMPY_H
#define LIBLOSS_NUMPY_H

#include "call.h"

/* 0 unless `object` is a plain ndarray whose type and strides the library can take. */
loss_type type_of(PyObject *object);

/* For binding.allocate: an array that starts on a cache line. */
void *allocate_array(binding *b, array *a, bool zeroed);

#endif
