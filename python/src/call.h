/* What the calls on NumPy arrays share: a batch, the arrays that refer to it, and the options. */
#ifndef LIBLOSS_CALL_H
#define LIBLOSS_CALL_H

#include "arrays.h"
#include "keywords.h"
#include "layout.h"
#include "names.h"

#include <stddef.h>

/* More than any call needs: three for each array that is converted, cast and then copied. */
enum { MAX_HELD = 48 };

typedef struct call {
    loss_options options;

    /* Keywords that wait for the batch's shape. */
    PyObject *activation, *labels, *threads;
    PyObject *sample_weight, *class_weight, *pos_weight, *level;

    int ndim; /* of the prediction as the user sees it; the plan may add a class axis */
    int held_count;

    /* Not cleared by begin_call. */
    layout plan;
    PyObject *held[MAX_HELD];
} call;

/* An entry for a field of `type`, a struct that starts with a call. */
#define CALL_KEYWORD(type, field, kind)                  \
    {                                                    \
#field, KEYWORD_##kind, 0, offsetof(type, field) \
    }

/* Follows option_keywords in a keyword_set. */
extern const keyword call_keywords[];

/* An array, seen through the batch's dimensions. */
typedef struct operand {
    PyArrayObject *array;
    ptrdiff_t stride[MAX_DIMENSIONS];
} operand;

/* The shapes that an argument may have. */
enum {
    PER_ELEMENT = 1, /* the prediction's; (n,) and (n, 1) pair up */
    PER_ROW = 2,     /* the same without the class axis, or with a 1 there */
    PER_CLASS = 4,
    BROADCAST = 8 /* a scalar, or the prediction's with some lengths 1 */
};

void begin_call(call *c);

/* Drops the call's references, and passes `result` through. */
PyObject *end_call(call *c, PyObject *result);

/* Keeps a new reference until end_call. NULL passes through. */
void *hold(call *c, void *object);

PyObject *hold_float(call *c, const double *value);

/* A struct sequence with None for each NULL, unless an exception is pending. */
PyObject *new_result(PyTypeObject *type, PyObject *const *fields, size_t count);

/* The object itself if the library can read it, and otherwise a converted copy. */
PyArrayObject *as_values(call *c, PyObject *object, const char *name);
PyArrayObject *as_floating(call *c, PyObject *object, const char *name);

/* Unless `by_rows`, each element of a vector is a row of its own. */
bool set_batch(call *c, int ndim, const npy_intp *shape, int64_t axis, bool by_rows);

bool match_shape(const call *c, PyArrayObject *array, const char *name, int shapes, operand *out);

/* Tells labels from a dense target by their shape, and converts labels to integers. */
bool match_target(call *c, PyObject *target, loss_choice choice, operand *out, bool *is_label);

/* The functions below follow plan_layout. */

bool bind_operand(call *c, const operand *from, loss_input *to);
bool bind_input(call *c, PyObject *object, const char *name, int shapes, loss_input *to);
bool bind_options(call *c, size_t vocabulary);

/* A new array, laid out as the plan has it. */
PyArrayObject *bind_new_output(call *c, PyArray_Descr *dtype, bool per_element, loss_output *to);

/* Checks an array that the user gave for an output. */
PyArrayObject *as_output(call *c, PyObject *object, const char *name);

/* Lends threads to a job of this size, and returns their number, or 0 on failure. */
int bind_threads(call *c, size_t elements);

#endif
