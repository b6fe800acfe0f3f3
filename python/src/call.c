#include "call.h"

#include "run.h"

const keyword call_keywords[] = {
    CALL_KEYWORD(call, activation, OBJECT),   CALL_KEYWORD(call, labels, OBJECT),
    CALL_KEYWORD(call, threads, OBJECT),      CALL_KEYWORD(call, sample_weight, OBJECT),
    CALL_KEYWORD(call, class_weight, OBJECT), CALL_KEYWORD(call, pos_weight, OBJECT),
    CALL_KEYWORD(call, level, OBJECT),        {0},
};

/* ---- References ------------------------------------------------------------------------------ */

void begin_call(call *c)
{
    memset(c, 0, offsetof(call, plan));
    c->options.size = sizeof c->options;
}

PyObject *end_call(call *c, PyObject *result)
{
    while (c->held_count > 0)
        Py_DECREF(c->held[--c->held_count]);
    return result;
}

void *hold(call *c, void *object)
{
    if (object)
        c->held[c->held_count++] = object;
    return object;
}

PyObject *hold_float(call *c, const double *value)
{
    return value ? hold(c, PyFloat_FromDouble(*value)) : NULL;
}

PyObject *new_result(PyTypeObject *type, PyObject *const *fields, size_t count)
{
    PyObject *result = PyErr_Occurred() ? NULL : PyStructSequence_New(type);
    for (size_t i = 0; result && i < count; i++)
        PyStructSequence_SET_ITEM(result, i, Py_NewRef(fields[i] ? fields[i] : Py_None));
    return result;
}

/* ---- Arguments as arrays --------------------------------------------------------------------- */

PyArrayObject *as_values(call *c, PyObject *object, const char *name)
{
    return type_of(object) ? (PyArrayObject *)object
                           : hold(c, convert("to_values", "(Os)", object, name));
}

PyArrayObject *as_floating(call *c, PyObject *object, const char *name)
{
    return is_floating(type_of(object)) ? (PyArrayObject *)object
                                        : hold(c, convert("to_floating", "(Os)", object, name));
}

PyArrayObject *as_output(call *c, PyObject *object, const char *name)
{
    PyObject *plain = PyArray_Check(object) && !PyArray_CheckExact(object)
                          ? hold(c, convert("to_plain", "(Os)", object, name))
                          : object;
    if (!plain)
        return NULL;
    if (!is_floating(type_of(plain)))
        fail(PyExc_TypeError, "%s must be a NumPy array of floats in native byte order", name);
    else if (!PyArray_ISWRITEABLE((PyArrayObject *)plain))
        fail(PyExc_ValueError, "%s is read-only", name);
    else
        return (PyArrayObject *)plain;
    return NULL;
}

/* ---- Shapes ---------------------------------------------------------------------------------- */

bool set_batch(call *c, int ndim, const npy_intp *shape, int64_t axis, bool by_rows)
{
    const int axes = by_rows ? ndim : Py_MAX(ndim, 1);
    if (axis < -axes || axis >= axes)
        return fail(PyExc_ValueError, "axis %lld is out of range for a prediction of %d dimensions",
                    (long long)axis, ndim);

    layout *plan = &c->plan;
    c->ndim = plan->ndim = ndim;
    plan->axis = (int)(axis < 0 ? axis + ndim : axis);
    for (int d = 0; d < ndim; d++)
        plan->shape[d] = shape[d];
    if (!by_rows && ndim < 2) {
        plan->axis = plan->ndim++;
        plan->shape[plan->axis] = 1;
    }
    if (by_rows && shape[plan->axis] == 0)
        return fail(PyExc_ValueError, "the prediction has no classes: axis %lld is empty",
                    (long long)axis);
    return true;
}

static bool fits(const layout *plan, PyArrayObject *array, int shapes, ptrdiff_t *stride)
{
    const int ndim = PyArray_NDIM(array);
    const npy_intp *shape = PyArray_DIMS(array);
    const ptrdiff_t classes = plan->shape[plan->axis];
    if (classes == 1 && (shapes & (PER_ELEMENT | BROADCAST)))
        shapes |= PER_ROW;

    const bool per_class = (shapes & PER_CLASS) && ndim == 1 && shape[0] == classes;
    if (per_class || ((shapes & BROADCAST) && ndim == 0)) {
        for (int d = 0; d < plan->ndim; d++)
            stride[d] = per_class && d == plan->axis ? stride_of(array, 0) : 0;
        return true;
    }

    const bool lacks_axis = (shapes & PER_ROW) && ndim == plan->ndim - 1;
    if (ndim != plan->ndim && !lacks_axis)
        return false;
    for (int d = 0, own = 0; d < plan->ndim; d++) {
        const bool is_axis = d == plan->axis;
        const npy_intp length = is_axis && lacks_axis ? 1 : shape[own++];
        const bool may_be_full = !is_axis || (shapes & (PER_ELEMENT | BROADCAST));
        const bool may_be_one = (shapes & BROADCAST) || (is_axis && (shapes & PER_ROW));
        if (!(may_be_full && length == plan->shape[d]) && !(may_be_one && length == 1))
            return false;
        stride[d] = length == 1 ? 0 : stride_of(array, own - 1);
    }
    return true;
}

bool match_shape(const call *c, PyArrayObject *array, const char *name, int shapes, operand *out)
{
    static const char *const hints[16] = {
        [PER_ROW] = "; expected one value per row",
        [PER_ROW | PER_ELEMENT] = "; expected one value per row or per element",
        [PER_ROW | BROADCAST] = "; expected one value per row or per element",
        [PER_CLASS | BROADCAST] = "; expected one value per class or per element",
    };
    out->array = array;
    return fits(&c->plan, array, shapes, out->stride) ||
           shape_mismatch(name, array, "the prediction", c->ndim, c->plan.shape,
                          hints[shapes] ? hints[shapes] : "");
}

/* One class is the only case where a shape fits both readings. A column of integers for a softmax
 * then holds labels: as a dense target it would give a loss of 0, whatever they are. */
static bool looks_like_labels(const call *c, PyArrayObject *target, loss_choice choice)
{
    ptrdiff_t stride[MAX_DIMENSIONS];
    const bool column = c->plan.shape[c->plan.axis] == 1 && PyArray_NDIM(target) == c->plan.ndim;
    if (column)
        return choice.activation == LOSS_SOFTMAX && c->ndim > 1 && PyArray_ISINTEGER(target);
    return fits(&c->plan, target, PER_ROW, stride);
}

/* From bools, bytes or whole floats. Other values are an error, unless their weight is 0. */
static PyArrayObject *to_labels(call *c, PyArrayObject *target)
{
    PyArrayObject *values =
        hold(c, PyArray_FROM_OTF((PyObject *)target, NPY_DOUBLE, NPY_ARRAY_IN_ARRAY));
    PyArrayObject *labels =
        values ? hold(c, PyArray_SimpleNew(PyArray_NDIM(target), PyArray_DIMS(target), NPY_INT64))
               : NULL;
    if (!labels)
        return NULL;

    const double *value = PyArray_DATA(values);
    int64_t *label = PyArray_DATA(labels);
    bool whole = true;
    for (npy_intp i = 0, count = PyArray_SIZE(labels); i < count; i++) {
        label[i] = fabs(value[i]) < 0x1p63 ? (int64_t)value[i] : 0;
        whole &= (double)label[i] == value[i];
    }
    PyObject *weight = c->sample_weight ? c->sample_weight : Py_None;
    return whole || hold(c, convert("check_labels", "(OOO)", values, labels, weight)) ? labels
                                                                                      : NULL;
}

bool match_target(call *c, PyObject *target, loss_choice choice, operand *out, bool *is_label)
{
    PyArrayObject *array = as_values(c, target, "target");
    if (!array)
        return false;

    const bool expects_labels = !has_trait(choice, IS(unlabelled)) &&
                                (has_term_per_row(choice) || choice.activation == LOSS_SOFTMAX);
    const int labels = c->labels ? PyObject_IsTrue(c->labels)
                                 : expects_labels && looks_like_labels(c, array, choice);
    if (labels < 0)
        return false;
    *is_label = labels;
    if (!match_shape(c, array, "target", labels ? PER_ROW : PER_ELEMENT, out))
        return false;
    if (!labels || is_index(type_of((PyObject *)array)))
        return true;

    array = to_labels(c, array);
    return array && match_shape(c, array, "target", PER_ROW, out);
}

/* ---- Binding to the library's arrays --------------------------------------------------------- */

/* Picks the dimensions that a user's array has, and returns their number. */
static int visible_dimensions(const call *c, bool per_element, const ptrdiff_t *from, ptrdiff_t *to)
{
    int count = 0;
    for (int d = 0; d < c->ndim; d++)
        if (per_element || d != c->plan.axis)
            to[count++] = from[d];
    return count;
}

PyArrayObject *bind_new_output(call *c, PyArray_Descr *dtype, bool per_element, loss_output *to)
{
    ptrdiff_t stride[MAX_DIMENSIONS];
    dense_strides(&c->plan, per_element, stride);
    fold_strides(&c->plan, stride, to->stride);

    npy_intp shape[MAX_DIMENSIONS];
    const int ndim = visible_dimensions(c, per_element, c->plan.shape, shape);
    visible_dimensions(c, per_element, stride, stride);
    PyArrayObject *array = hold(c, new_array(dtype, ndim, shape, stride));
    to->data = array ? PyArray_DATA(array) : NULL;
    to->type = type_of_dtype(dtype);
    to->strided = 1;
    return array;
}

bool bind_operand(call *c, const operand *from, loss_input *to)
{
    PyArray_Descr *dtype = PyArray_DESCR(from->array);
    *to = (loss_input){PyArray_DATA(from->array), type_of_dtype(dtype), 1, {0}};
    if (fold_strides(&c->plan, from->stride, to->stride))
        return true;

    const bool per_element = from->stride[c->plan.axis] != 0;
    loss_output bound;
    PyArrayObject *copy = bind_new_output(c, dtype, per_element, &bound);
    if (!copy)
        return false;
    memcpy(to, &bound, sizeof bound);

    ptrdiff_t stride[MAX_DIMENSIONS];
    const int ndim = visible_dimensions(c, per_element, from->stride, stride);
    PyArrayObject *source =
        hold(c, view_memory(PyArray_DATA(from->array), dtype, ndim, PyArray_DIMS(copy), stride));
    return source && PyArray_CopyInto(copy, source) == 0;
}

bool bind_input(call *c, PyObject *object, const char *name, int shapes, loss_input *to)
{
    if (!object)
        return true;
    operand from = {0};
    PyArrayObject *array = as_values(c, object, name);
    return array && match_shape(c, array, name, shapes, &from) && bind_operand(c, &from, to);
}

static bool bind_class_weight(call *c, size_t classes)
{
    PyArrayObject *array = as_values(c, c->class_weight, "class_weight");
    if (!array)
        return false;
    const npy_intp shape = (npy_intp)classes;
    if (PyArray_NDIM(array) != 1 || PyArray_DIM(array, 0) != shape)
        return shape_mismatch("class_weight", array, "one weight per class", 1, &shape, "");
    c->options.class_weight = (loss_input){
        PyArray_DATA(array), type_of((PyObject *)array), 1, {0, stride_of(array, 0), 0}};
    return true;
}

/* An option that is one number, or an array of them. */
static bool bind_parameter(call *c, PyObject *object, const char *name, loss_flag flag,
                           double *number, loss_input *array)
{
    if (!object ||
        !(PyFloat_Check(object) || PyLong_Check(object) || PyArray_IsScalar(object, Floating)))
        return bind_input(c, object, name, PER_CLASS | BROADCAST, array);
    c->options.flags |= flag;
    *number = PyFloat_AsDouble(object);
    return !PyErr_Occurred();
}

bool bind_options(call *c, size_t vocabulary)
{
    loss_options *o = &c->options;
    return bind_input(c, c->sample_weight, "sample_weight", PER_ROW | BROADCAST,
                      &o->sample_weight) &&
           (!c->class_weight || bind_class_weight(c, vocabulary)) &&
           bind_parameter(c, c->pos_weight, "pos_weight", LOSS_HAS_POS_WEIGHT, &o->pos_weight,
                          &o->pos_weights) &&
           bind_parameter(c, c->level, "level", LOSS_HAS_LEVEL, &o->level, &o->levels);
}

int bind_threads(call *c, size_t elements)
{
    Py_ssize_t threads = 1;
    if (c->threads) {
        if (!PyIndex_Check(c->threads))
            return fail(PyExc_TypeError, "threads must be an integer, not %.80R", c->threads);
        threads = PyNumber_AsSsize_t(c->threads, NULL);
        if (threads < 1 || threads > MAX_THREADS)
            return !PyErr_Occurred() &&
                   fail(PyExc_ValueError, "threads must be from 1 to %d, not %R", MAX_THREADS,
                        c->threads);
    }
    if (elements < SMALL_JOB)
        return 1;
    if (!c->threads)
        threads = default_threads();
    return threads == 1 || hold(c, lend_pool((int)threads, &c->options)) ? (int)threads : 0;
}
