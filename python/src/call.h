/* What the calls from Python share: keywords, references and exceptions. A function that returns
 * bool or a pointer gives false or NULL with a Python exception or the binding's failure set. */
#ifndef LIBLOSS_CALL_H
#define LIBLOSS_CALL_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "binder/binding.h"

#ifndef PyBUF_WRITE /* 3.10's limited API has PyMemoryView_FromMemory, but not its flags */
#define PyBUF_WRITE 0x200
#endif

/* An entry of a method table, for a function of any calling convention. */
#define METHOD(name, function, flags)                                \
    {                                                                \
        (name), (PyCFunction)(void (*)(void))(function), flags, NULL \
    }

/* Below this many elements, a job is over before another thread could make use of the time. */
enum { SMALL_JOB = 8192 };

/* A function of the module: a signature, as one front offers it. */
typedef struct entry {
    const signature *signature;
    bool in_numpy;
    PyObject *by_keyword; /* the index of a field, complemented for the keyword of its buffer */
    PyMethodDef method;

    PyTypeObject *result;
    const field *attributes[MOST_FIELDS]; /* of the result; ends with a NULL */
} entry;

typedef struct call {
    binding binding;
    const entry *entry;
    int held_count;
    PyObject *held[3 * MOST_SLOTS + 4]; /* an array may be converted twice, and then copied */
} call;

typedef PyObject *front(PyObject *self, PyObject *const *values, Py_ssize_t count, PyObject *names);

/* The entry lives as long as the process. */
entry *add_entry(PyObject *module, const signature *s, bool in_numpy, front *function);

/* Takes the arguments of a front. Arrays are left in their slots' objects. */
bool begin_call(call *c, PyObject *self, PyObject *const *values, Py_ssize_t count,
                PyObject *names);

/* Keeps a new reference until end_call. NULL passes through. */
void *hold(binding *b, void *object);

/* The repr of a value, for a message. */
const char *shown(binding *b, PyObject *value);

bool add_object(binding *b, const field *f, const char *name, PyObject *object);

/* Runs a job that is bound, without the GIL if it is large. */
bool run_call(call *c);

/* Drops the call's references, and passes `result` through. With NULL it raises the failure. */
PyObject *end_call(call *c, PyObject *result);

#endif
