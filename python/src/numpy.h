/* The front for NumPy's arrays, and for anything that converts to them. */
#ifndef LIBLOSS_NUMPY_H
#define LIBLOSS_NUMPY_H

#include "call.h"

/* 0 unless `object` is a plain ndarray whose type and strides the library can take. */
loss_type type_of(PyObject *object);

/* Calls libloss._convert.<function>(the slot's object, its name, other), and holds the result.
 * `other` may be NULL. */
PyObject *convert(binding *b, const char *function, const slot *s, PyObject *other);

/* For binding.allocate: an array that starts on a cache line. */
void *allocate_array(binding *b, array *a, bool zeroed);

#endif
