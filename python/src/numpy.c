#include "numpy.h"

#include "core/sizes.h"
#include "module.h"
#include "threads.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#define SMALL_ARRAY 4096 /* bytes, up to which making it costs more than filling it */

/* ml_dtypes registers it, under a number that depends on what was registered before. */
static bool is_bfloat16(const PyArray_Descr *dtype)
{
    static int number = NPY_NOTYPE;
    if (number == NPY_NOTYPE && PyTypeNum_ISUSERDEF(dtype->type_num)) {
        PyObject *name = PyObject_GetAttrString((PyObject *)dtype->typeobj, "__name__");
        if (name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
            number = dtype->type_num;
        Py_XDECREF(name);
    }
    return dtype->type_num == number;
}

/* 0 if the library has no such type. */
static loss_type type_of_dtype(const PyArray_Descr *dtype)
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
        return LOSS_BOOL;
    case NPY_UBYTE:
        return LOSS_UINT8;
    case NPY_INT:
    case NPY_LONG:
    case NPY_LONGLONG:
        return PyDataType_ELSIZE(dtype) == sizeof(int64_t) ? LOSS_INT64 : LOSS_INT32;
    default:
        return is_bfloat16(dtype) ? LOSS_BFLOAT16 : 0;
    }
}

loss_type type_of(PyObject *object)
{
    if (!PyArray_CheckExact(object))
        return 0;
    PyArrayObject *plain = (PyArrayObject *)object;
    npy_intp strides = 0;
    for (int d = 0; d < PyArray_NDIM(plain); d++)
        strides |= PyArray_STRIDE(plain, d);
    /* A field of a packed record has strides that are no multiple of its size. */
    return strides & (PyArray_ITEMSIZE(plain) - 1) ? 0 : type_of_dtype(PyArray_DESCR(plain));
}

/* Calls libloss._convert.<function>(the slot's object, its name, other), and holds the result.
 * `other` may be NULL. */
static PyObject *convert(binding *b, const char *function, const slot *s, PyObject *other)
{
    static PyObject *module;
    if (!module)
        module = PyImport_ImportModule("libloss._convert");
    return module ? hold(b, PyObject_CallMethod(module, function, other ? "(OsO)" : "(Os)",
                                                s->object, s->name, other))
                  : NULL;
}

/* A new reference. NumPy has no bfloat16 of its own, so that comes from the caller. */
static PyArray_Descr *dtype_for(binding *b, loss_type type)
{
    static const int numbers[] = {[LOSS_FLOAT32] = NPY_FLOAT,
                                  [LOSS_FLOAT64] = NPY_DOUBLE,
                                  [LOSS_FLOAT16] = NPY_HALF,
                                  [LOSS_INT64] = NPY_INT64,
                                  [LOSS_UINT8] = NPY_UBYTE};
    if (type != LOSS_BFLOAT16)
        return PyArray_DescrFromType(numbers[type]);
    return (PyArray_Descr *)Py_NewRef(b->dtype ? b->dtype
                                               : (void *)PyArray_DESCR(first_input(b)->object));
}

/* A new object that owns the memory. A bytearray is the quicker to make, and NumPy has huge pages.
 */
static PyObject *new_memory(npy_intp bytes, bool zeroed, char **start)
{
    const bool small = bytes <= SMALL_ARRAY && !zeroed;
    PyObject *owner = small    ? PyByteArray_FromStringAndSize(NULL, bytes)
                      : zeroed ? PyArray_ZEROS(1, &bytes, NPY_UBYTE, 0)
                               : PyArray_SimpleNew(1, &bytes, NPY_UBYTE);
    if (owner)
        *start = small ? PyByteArray_AsString(owner) : PyArray_BYTES((PyArrayObject *)owner);
    return owner;
}

void *allocate_array(binding *b, array *a, bool zeroed)
{
    PyArray_Descr *dtype = dtype_for(b, a->type);
    npy_intp strides[MAX_DIMENSIONS];
    npy_intp bytes = PyDataType_ELSIZE(dtype);
    bool overflow = false;
    for (int d = 0; d < a->ndim; d++) {
        strides[d] = a->stride[d] * PyDataType_ELSIZE(dtype);
        overflow |= __builtin_mul_overflow(bytes, a->shape[d], &bytes);
    }
    overflow |= __builtin_add_overflow(bytes, CACHE_LINE, &bytes);
    PyObject *owner = overflow ? PyErr_NoMemory() : new_memory(bytes, zeroed, &a->data);
    if (!owner) {
        Py_DECREF((PyObject *)dtype);
        return NULL;
    }
    a->data += -(uintptr_t)a->data % CACHE_LINE;
    PyArrayObject *view =
        hold(b, PyArray_NewFromDescr(&PyArray_Type, dtype, a->ndim, a->shape, strides, a->data,
                                     NPY_ARRAY_WRITEABLE, NULL));
    if (!view)
        Py_DECREF(owner);
    return view && PyArray_SetBaseObject(view, owner) == 0 ? view : NULL;
}

/* ---- Arguments ------------------------------------------------------------------------------- */

/* The slot's object itself if the library can read it, and otherwise a converted copy. */
static PyObject *as_input(binding *b, slot *s, loss_type type)
{
    if (s->field->content != FLOATS)
        return type ? s->object : convert(b, "to_values", s, NULL);
    if (is_floating(type))
        return s->object;
    const field *target =
        has_trait(b, IS(cross_entropy)) ? field_named(b->signature, "target") : NULL;
    const slot *given = target ? slot_of(b, place_of(b, target)) : NULL;
    return s->object = convert(b, "to_floating", s, given ? given->object : NULL);
}

static PyObject *as_output(binding *b, const slot *s)
{
    PyObject *plain = PyArray_Check(s->object) && !PyArray_CheckExact(s->object)
                          ? convert(b, "to_plain", s, NULL)
                          : s->object;
    if (!plain)
        return NULL;
    const loss_type type = type_of(plain);
    if (!is_floating(type) || (s->field->content == MODEL && type != LOSS_FLOAT64 &&
                               type != (b->type ? b->type : type_of(first_input(b)->object))))
        (void)REFUSE_TYPE(b, s->name, "must be a NumPy array of %s in native byte order",
                          s->field->content == MODEL ? "X's dtype or float64" : "floats");
    else if (!PyArray_ISWRITEABLE((PyArrayObject *)plain))
        refuse(b, s->name, "is read-only");
    else if (b->declined & b->signature->by_default & s->field->bit)
        refuse(b, s->name, "is the buffer of an output, but %s is false",
               keyword_of(s->field, true));
    else
        return plain;
    return NULL;
}

static bool view_array(binding *b, slot *s)
{
    array *a = &s->array;
    a->type = type_of(s->object);
    PyObject *given = s->object;
    PyArrayObject *plain =
        (void *)(s->field->kind == FIELD_INPUT ? as_input(b, s, a->type) : as_output(b, s));
    if (!plain)
        return false;
    if ((PyObject *)plain != given)
        a->type = type_of((PyObject *)plain);
    a->data = PyArray_DATA(plain);
    a->ndim = PyArray_NDIM(plain);
    a->shape = PyArray_DIMS(plain);
    for (int d = 0; d < a->ndim; d++)
        a->stride[d] = PyArray_STRIDE(plain, d) >> __builtin_ctzl(PyArray_ITEMSIZE(plain));
    return true;
}

static bool choose_dtype(binding *b)
{
    PyArray_Descr *dtype = NULL;
    if (!PyArray_DescrConverter(b->dtype, &dtype))
        return false;
    b->dtype = hold(b, dtype);
    b->type = type_of_dtype(dtype);
    return is_floating(b->type) ||
           REFUSE_TYPE(b, "dtype", "must be float16, bfloat16, float32 or float64, not %s",
                       shown(b, b->dtype));
}

static bool view_arguments(binding *b)
{
    const signature *s = b->signature;
    if ((s->convert && !s->convert(b)) || (b->dtype && !choose_dtype(b)))
        return false;
    for (int i = 0; i < b->slot_count; i++)
        if (!view_array(b, &b->slots[i]))
            return false;
    b->allocate = allocate_array;
    b->converts_model = true;
    b->options.flags |= s->threads_only ? 0 : LOSS_REFUSE_MISTAKES;
    b->wanted |= (s->by_default & ~b->declined) | s->total_weight;
    if (b->value)
        b->wanted |=
            s->sum | (b->options.reduction == LOSS_NO_REDUCTION && s->terms ? s->terms : s->value);
    return true;
}

/* ---- Results --------------------------------------------------------------------------------- */

/* A new reference, which is None for an output that was not made. */
static PyObject *output_of(binding *b, const field *f)
{
    if (f->bit == b->signature->value && b->wanted & b->signature->terms)
        f = field_at(b->signature, b->signature->terms);
    if (!(b->wanted & f->bit))
        return Py_NewRef(Py_None);
    return f->kind == FIELD_TOTAL ? PyFloat_FromDouble(*total_of(b, f))
                                  : Py_NewRef((PyObject *)slot_of(b, place_of(b, f))->object);
}

static PyObject *result_of(call *c)
{
    binding *b = &c->binding;
    if (!c->entry->result)
        return output_of(b, &b->signature->all[63 - __builtin_clzll(b->wanted)]);
    PyObject *result = PyStructSequence_New(c->entry->result);
    for (int i = 0; result && c->entry->attributes[i]; i++) {
        PyObject *output = output_of(b, c->entry->attributes[i]);
        PyStructSequence_SetItem(result, i, output);
        if (!output)
            Py_CLEAR(result);
    }
    return result;
}

static PyObject *call_on_arrays(PyObject *self, PyObject *const *values, Py_ssize_t count,
                                PyObject *names)
{
    call c;
    binding *b = &c.binding;
    const bool ok = begin_call(&c, self, values, count, names) && view_arguments(b) &&
                    bind_job(b) && (b->work < SMALL_JOB || lend_threads(b)) && run_call(&c);
    return end_call(&c, ok ? result_of(&c) : NULL);
}

/* The outputs of the signature's first table, with those that the result unpacks as in front.
 * Signatures that name the same type share it. */
static bool add_result(PyObject *module, entry *e)
{
    const signature *s = e->signature;
    PyStructSequence_Field members[MOST_FIELDS] = {0};
    PyStructSequence_Desc description = {
        s->result, "A loss and its derivatives. What was not asked for is None.", members, 0};
    int count = 0;
    for (int unpacked = 1; unpacked >= 0; unpacked--) {
        description.n_in_sequence = count;
        for (const field *f = s->all; s->fields[0][f - s->all].name; f++) {
            if ((f->kind != FIELD_OUTPUT && f->kind != FIELD_TOTAL) || f->bit == s->terms ||
                (f->bit == s->value || f->by_default) != unpacked)
                continue;
            e->attributes[count] = f;
            members[count++] = (PyStructSequence_Field){f->attribute ? f->attribute
                                                        : f->keyword ? f->keyword
                                                                     : f->name,
                                                        f->doc};
        }
    }
    e->result = (void *)PyDict_GetItemString(PyModule_GetDict(module), strchr(s->result, '.') + 1);
    if (!e->result)
        e->result = PyStructSequence_NewType(&description);
    return e->result && PyModule_AddType(module, e->result) == 0;
}

bool add_numpy_front(PyObject *module)
{
    bool ok = PyArray_ImportNumPyAPI() == 0;
    for (const signature *s = signatures; ok && s; s = s->next) {
        entry *e = s->numpy ? add_entry(module, s, true, call_on_arrays) : NULL;
        ok = !s->numpy || (e && (!s->result || add_result(module, e)));
    }
    return ok;
}
