/* The extension libloss._core. A function that returns bool or a pointer gives false or NULL with
 * a Python exception set. */
#ifndef LIBLOSS_MODULE_H
#define LIBLOSS_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <loss.h>
#include <stdbool.h>

/* An entry of a method table, for a function of any calling convention. */
#define METHOD(name, function, flags)                                \
    {                                                                \
        (name), (PyCFunction)(void (*)(void))(function), flags, NULL \
    }

extern PyMethodDef loss_methods[], linear_methods[], tensor_methods[], thread_methods[];

bool init_arrays(void);
bool init_names(PyObject *module);
bool init_losses(PyObject *module);
bool init_linear(PyObject *module);

/* Sets an exception, as PyErr_Format does, and returns false. */
bool fail(PyObject *exception, const char *format, ...);

#endif
