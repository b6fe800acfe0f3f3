#include "call.h"

static bool index_keyword(entry *e, const char *keyword, long index)
{
    PyObject *key = keyword ? PyUnicode_InternFromString(keyword) : NULL;
    PyObject *value = key ? PyLong_FromLong(index) : NULL;
    const bool ok = !keyword || (value && (PyDict_GetItem(e->by_keyword, key) ||
                                           PyDict_SetItem(e->by_keyword, key, value) == 0));
    Py_XDECREF(value);
    Py_XDECREF(key);
    return ok;
}

entry *add_entry(PyObject *module, const signature *s, bool in_numpy, front *function)
{
    entry *e = PyMem_Malloc(sizeof *e);
    if (!e)
        return (entry *)PyErr_NoMemory();
    *e = (entry){
        s, in_numpy, PyDict_New(),
        .method = METHOD(in_numpy ? s->numpy : s->torch, function, METH_FASTCALL | METH_KEYWORDS)};
    bool ok = e->by_keyword != NULL;
    for (long i = 0; ok && i < s->count; i++)
        ok = index_keyword(e, keyword_of(&s->all[i], in_numpy), i) &&
             index_keyword(e, in_numpy ? s->all[i].buffer : NULL, ~i);
    PyObject *self = ok ? PyCapsule_New(e, NULL, NULL) : NULL;
    PyObject *callable = self ? PyCFunction_New(&e->method, self) : NULL;
    ok = callable && PyModule_AddObjectRef(module, e->method.ml_name, callable) == 0;
    Py_XDECREF(callable);
    Py_XDECREF(self);
    return ok ? e : NULL;
}

void *hold(binding *b, void *object)
{
    call *c = (call *)b;
    if (object)
        c->held[c->held_count++] = object;
    return object;
}

const char *shown(binding *b, PyObject *value)
{
    PyErr_Clear();
    PyObject *text = hold(b, PyObject_Repr(value));
    const char *bytes = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    return bytes ? bytes : "";
}

bool add_object(binding *b, const field *f, const char *name, PyObject *object)
{
    slot *s = add_slot(b, f, name);
    return s && (s->object = object);
}

/* Some options are a number or, under the same keyword, an array of them. */
static bool take_number(call *c, const field *f, const char *keyword, PyObject *value)
{
    binding *b = &c->binding;
    if (!PyFloat_Check(value) && !PyLong_Check(value) && c->entry->in_numpy)
        for (const field *other = f; other < b->signature->all + b->signature->count; other++)
            if (other->kind == FIELD_INPUT && other->keyword &&
                strcmp(other->keyword, keyword) == 0 &&
                (!PyNumber_Check(value) || PySequence_Check(value)))
                return add_object(b, other, keyword, value);
    const double number = PyFloat_AsDouble(value);
    if (number == -1 && PyErr_Occurred())
        return REFUSE_TYPE(b, keyword, "must be a number, not %.80s", shown(b, value));
    return set_number(b, f, number);
}

static bool take_integer(binding *b, const field *f, const char *keyword, PyObject *value)
{
    if (!PyIndex_Check(value))
        return REFUSE_TYPE(b, keyword, "must be an integer, not %.80s", shown(b, value));
    int overflow = 0;
    const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow)
        return refuse(b, keyword, "is out of range: %.80s", shown(b, value));
    return (number != -1 || !PyErr_Occurred()) && set_integer(b, f, number);
}

static bool take(call *c, const field *f, PyObject *value)
{
    binding *b = &c->binding;
    const char *keyword = keyword_of(f, c->entry->in_numpy);
    switch (f->kind) {
    case FIELD_NUMBER:
    case FIELD_POSITIVE:
    case FIELD_NEGATIVE:
        return take_number(c, f, keyword, value);
    case FIELD_INT32:
    case FIELD_INT64:
    case FIELD_SIZE:
        return take_integer(b, f, keyword, value);
    case FIELD_WORD:
    case FIELD_LOSS: {
        const char *word = PyUnicode_Check(value) ? PyUnicode_AsUTF8AndSize(value, NULL) : NULL;
        return set_word(b, f, word ? word : shown(b, value));
    }
    case FIELD_OBJECT:
        *(PyObject **)place_of(b, f) = value;
        return true;
    default:
        if (f->kind == FIELD_INPUT || (f->kind == FIELD_OUTPUT && !c->entry->in_numpy))
            return add_object(b, f, keyword, value);
    }
    const int truth = PyObject_IsTrue(value);
    if (truth < 0 || f->kind != FIELD_OUTPUT)
        return truth >= 0 && set_integer(b, f, truth);
    *(truth ? &b->wanted : &b->declined) |= f->bit;
    return true;
}

/* A keyword cannot replace one of the `positional` first fields, such as the loss's name. */
static bool take_keyword(call *c, Py_ssize_t positional, PyObject *keyword, PyObject *value)
{
    binding *b = &c->binding;
    PyObject *found = PyDict_GetItemWithError(c->entry->by_keyword, keyword);
    const long index = found ? PyLong_AsLong(found) : 0;
    if (!found || (index >= 0 && index < positional))
        return REFUSE_TYPE(b, NULL, "unexpected keyword argument %.80s", shown(b, keyword));
    const field *f = &b->signature->all[index < 0 ? ~index : index];
    if (value == Py_None && !(f->words && f->words[0]))
        return true;
    return index < 0 ? add_object(b, f, f->buffer, value) : take(c, f, value);
}

bool begin_call(call *c, PyObject *self, PyObject *const *values, Py_ssize_t count, PyObject *names)
{
    c->entry = PyCapsule_GetPointer(self, NULL);
    c->held_count = 0;
    const signature *s = c->entry->signature;
    begin_binding(&c->binding, s);
    bool fits = count > 0 && count <= s->count && PyDict_Check(values[count - 1]);
    for (Py_ssize_t i = 0; fits && i < count - 1; i++)
        if ((fits = keyword_of(&s->all[i], c->entry->in_numpy)) && values[i] != Py_Ellipsis &&
            !take(c, &s->all[i], values[i]))
            return false;
    if (!fits)
        return REFUSE_TYPE(&c->binding, NULL, "expected the first arguments, a dict and keywords");

    PyObject *keyword = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(values[count - 1], &at, &keyword, &value);)
        if (!take_keyword(c, count - 1, keyword, value))
            return false;
    for (Py_ssize_t i = 0, named = names ? PyTuple_Size(names) : 0; i < named; i++)
        if (!take_keyword(c, count - 1, PyTuple_GetItem(names, i), values[count + i]))
            return false;
    return true;
}

bool run_call(call *c)
{
    PyThreadState *state = c->binding.work < SMALL_JOB ? NULL : PyEval_SaveThread();
    const bool ok = run_job(&c->binding);
    if (state)
        PyEval_RestoreThread(state);
    return ok;
}

static void raise_failure(const failure *f)
{
    PyObject *type = f->status == LOSS_OUT_OF_MEMORY ? PyExc_MemoryError
                     : f->wrong_type                 ? PyExc_TypeError
                                                     : PyExc_ValueError;
    PyObject *index = PyTuple_New(f->ndim);
    for (int d = 0; index && d < f->ndim; d++)
        PyTuple_SetItem(index, d, PyLong_FromSsize_t(f->index[d]));
    PyObject *parts =
        Py_BuildValue("{sisssN}", "status", f->status, "argument", f->argument, "index", index);
    PyObject *text = PyUnicode_DecodeUTF8(f->message, (Py_ssize_t)strlen(f->message), "replace");
    PyObject *exception = PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(type, text, NULL);
    if (exception && PyObject_SetAttrString(exception, "__dict__", parts) == 0)
        PyErr_SetObject(type, exception);
    Py_XDECREF(exception);
    Py_XDECREF(text);
    Py_XDECREF(parts);
}

PyObject *end_call(call *c, PyObject *result)
{
    if (!result && !PyErr_Occurred())
        raise_failure(&c->binding.failure);
    while (c->held_count > 0)
        Py_DECREF(c->held[--c->held_count]);
    return result;
}
