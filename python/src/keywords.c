#include "keywords.h"

#include "catalogue/catalogue.h"

#include <stddef.h>

#define KIND_OF_INT32 KEYWORD_REDUCTION
#define KIND_OF_INT64 KEYWORD_INT64
#define KIND_OF_FLAG KEYWORD_FLAG
#define KIND_OF_ARRAY KEYWORD_ELSEWHERE
#define KIND_WITHIN(low, high, words) \
    ((low) > 0 ? KEYWORD_POSITIVE : (high) < 0 ? KEYWORD_NEGATIVE : KEYWORD_DOUBLE)

const keyword option_keywords[] = {
#define NUMBER(name, default_value, bounds, flag) \
    {#name, KIND_WITHIN(bounds), flag, offsetof(loss_options, name)},
#define SETTING(name, kind, flag, word) {#word, KIND_OF_##kind, flag, FIELD_OF_##kind(name)},
#include "catalogue/options.def"
    {0},
};

static PyObject *index_by_name(const keyword_set *set)
{
    PyObject *index = PyDict_New();
    for (const keyword *const *table = set->tables; *table; table++) {
        for (const keyword *entry = *table; index && entry->name; entry++) {
            if (entry->kind == KEYWORD_ELSEWHERE)
                continue;
            PyObject *address = PyLong_FromVoidPtr((void *)entry);
            if (!address || PyDict_SetItemString(index, entry->name, address) < 0)
                Py_CLEAR(index);
            Py_XDECREF(address);
        }
    }
    return index;
}

static bool store_reduction(PyObject *value, int32_t *field)
{
    static const char *const names[] = {[LOSS_MEAN] = "mean",
                                        [LOSS_BATCH_MEAN] = "batchmean",
                                        [LOSS_SUM] = "sum",
                                        [LOSS_NO_REDUCTION] = "none"};
    for (*field = 0; PyUnicode_Check(value) && *field <= LOSS_NO_REDUCTION; ++*field)
        if (PyUnicode_CompareWithASCIIString(value, names[*field]) == 0)
            return true;
    return fail(PyExc_ValueError, "reduction must be 'mean', 'batchmean', 'sum' or 'none', not %R",
                value);
}

static bool store_double(const keyword *entry, PyObject *value, double *field)
{
    *field = PyFloat_AsDouble(value);
    if (*field == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        return fail(PyExc_TypeError, "%s must be a number, not %.80R", entry->name, value);
    }
    if (*field == 0 && entry->kind != KEYWORD_DOUBLE)
        return fail(PyExc_ValueError, "%s must be %s, not 0", entry->name,
                    entry->kind == KEYWORD_POSITIVE ? "positive" : "negative");
    return true;
}

static bool store_integer(const keyword *entry, PyObject *value, void *field)
{
    if (!PyIndex_Check(value))
        return fail(PyExc_TypeError, "%s must be an integer, not %.80R", entry->name, value);
    int overflow = 0;
    const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (number == -1 && PyErr_Occurred())
        return false;
    if (overflow || (entry->kind == KEYWORD_INT32 && number != (int32_t)number) ||
        (entry->kind == KEYWORD_SIZE && number < 0))
        return fail(PyExc_ValueError, "%s is out of range: %R", entry->name, value);

    if (entry->kind == KEYWORD_INT32)
        *(int32_t *)field = (int32_t)number;
    else if (entry->kind == KEYWORD_INT64)
        *(int64_t *)field = number;
    else
        *(size_t *)field = (size_t)number;
    return true;
}

static bool store(const keyword *entry, PyObject *value, loss_options *destination)
{
    void *field = (char *)destination + entry->offset;
    if (entry->kind == KEYWORD_BOOL || entry->kind == KEYWORD_FLAG) {
        const int truth = PyObject_IsTrue(value);
        if (entry->kind == KEYWORD_BOOL)
            *(bool *)field = truth > 0;
        else if (truth > 0)
            destination->flags |= entry->flag;
        return truth >= 0;
    }
    if (entry->kind == KEYWORD_REDUCTION)
        return store_reduction(value, field);
    if (value == Py_None)
        return true;

    destination->flags |= entry->flag;
    switch (entry->kind) {
    case KEYWORD_OBJECT:
        *(PyObject **)field = value;
        return true;
    case KEYWORD_INT32:
    case KEYWORD_INT64:
    case KEYWORD_SIZE:
        return store_integer(entry, value, field);
    default:
        return store_double(entry, value, field);
    }
}

static bool parse_keyword(keyword_set *set, PyObject *name, PyObject *value, void *destination)
{
    if (!set->by_name)
        set->by_name = index_by_name(set);
    if (!set->by_name)
        return false;
    PyObject *address = PyDict_GetItem(set->by_name, name);
    if (!address)
        return fail(PyExc_TypeError, "unexpected keyword argument %R", name);
    return store(PyLong_AsVoidPtr(address), value, destination);
}

bool parse_keywords(keyword_set *set, PyObject *const *values, PyObject *names, void *destination)
{
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++)
        if (!parse_keyword(set, PyTuple_GET_ITEM(names, i), values[i], destination))
            return false;
    return true;
}

bool parse_keyword_dict(keyword_set *set, PyObject *dict, void *destination)
{
    PyObject *name = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &name, &value);)
        if (!parse_keyword(set, name, value, destination))
            return false;
    return true;
}
