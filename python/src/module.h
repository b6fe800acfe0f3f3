/* The parts of the extension libloss._core. Each adds its names, or sets an exception. */
#ifndef LIBLOSS_MODULE_H
#define LIBLOSS_MODULE_H

#include "call.h"

bool add_catalogue(PyObject *module);
bool add_jax_front(PyObject *module);
bool add_numpy_front(PyObject *module);
bool add_solvers(PyObject *module);
bool add_torch_front(PyObject *module);

#endif
