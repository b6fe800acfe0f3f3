#include "names.h"

static PyObject *index_by_name;

static bool add_word(PyObject *set, const char *word)
{
    PyObject *item = set ? PyUnicode_InternFromString(word) : NULL;
    const bool ok = item && PySet_Add(set, item) == 0;
    Py_XDECREF(item);
    return ok;
}

static PyObject *lower(const char *word)
{
    PyObject *upper = PyUnicode_FromString(word);
    PyObject *result = upper ? PyObject_CallMethod(upper, "lower", NULL) : NULL;
    Py_XDECREF(upper);
    return result;
}

static PyObject *describe_loss(const loss_entry *loss)
{
#define WORD(name) #name,
#define LOSS(family, name, function, activation, prediction, target, ...) \
    {#function, #activation, #prediction, #target},
    static const char *const columns[][4] = {
#include "catalogue/losses.def"
    };
    static const char *const trait_names[] = {LOSS_TRAITS(WORD)};

    PyObject *options = PyFrozenSet_New(NULL);
    PyObject *traits = PyFrozenSet_New(NULL);
    for (unsigned i = 0; i < OPTION_COUNT; i++)
        if (loss->options >> i & 1)
            add_word(options, option_catalogue[i].keyword);
    for (unsigned i = 0; i < sizeof trait_names / sizeof *trait_names; i++)
        if (loss->traits >> i & 1)
            add_word(traits, trait_names[i]);
    const char *const *column = columns[loss->id];
    return Py_BuildValue("(sNNNNNN)", loss->name, lower(column[0]),
                         loss->activation ? lower(column[1]) : Py_NewRef(Py_None), lower(column[2]),
                         lower(column[3]), options, traits);
}

static PyTypeObject *new_record_type(void)
{
    static PyStructSequence_Field fields[] = {
        {"name", NULL},   {"function", NULL}, {"activation", NULL}, {"prediction", NULL},
        {"target", NULL}, {"options", NULL},  {"traits", NULL},     {0}};
    static PyStructSequence_Desc description = {"libloss._core.Loss", NULL, fields, 7};
    return PyStructSequence_NewType(&description);
}

bool init_names(PyObject *module)
{
    index_by_name = PyDict_New();
    PyObject *records = PyDict_New();
    PyTypeObject *type = new_record_type();
    bool ok = index_by_name && records && type && PyModule_AddType(module, type) == 0;
    for (const loss_entry *loss = loss_catalogue; ok && loss < loss_catalogue + LOSS_COUNT;
         loss++) {
        if (loss->function == LOSS_NO_FUNCTION)
            continue;
        PyObject *index = PyLong_FromLong(loss->id);
        PyObject *record = PyObject_CallFunction((PyObject *)type, "(N)", describe_loss(loss));
        ok = index && record && PyDict_SetItemString(records, loss->name, record) == 0 &&
             ((loss->traits & IS(unnamed)) ||
              PyDict_SetItemString(index_by_name, loss->name, index) == 0);
        Py_XDECREF(index);
        Py_XDECREF(record);
    }
    ok = ok && PyModule_AddObject(module, "catalogue", PyDictProxy_New(records)) == 0;
    Py_XDECREF(records);
    Py_XDECREF(type);
    return ok;
}

bool choose_activation(PyObject *name, int32_t *activation)
{
    static const char *const names[] = {
        [LOSS_SIGMOID] = "sigmoid", [LOSS_SOFTMAX] = "softmax", [LOSS_LOG_SOFTMAX] = "log_softmax"};
    if (!name)
        return true;
    for (int32_t i = LOSS_SIGMOID; PyUnicode_Check(name) && i <= LOSS_LOG_SOFTMAX; i++) {
        if (PyUnicode_CompareWithASCIIString(name, names[i]) == 0) {
            *activation = i;
            return true;
        }
    }
    return fail(
        PyExc_ValueError,
        "activation must be None, 'sigmoid', 'softmax' or, for predictions, 'log_softmax', not %R",
        name);
}

bool choose_loss(PyObject *name, PyObject *activation, loss_choice *choice)
{
    PyObject *index = PyDict_GetItem(index_by_name, name);
    if (!index) {
        PyObject *known = PyDict_Keys(index_by_name);
        if (known)
            fail(PyExc_ValueError, "loss must be one of %R, not %R", known, name);
        Py_XDECREF(known);
        return false;
    }
    const loss_entry *loss = &loss_catalogue[PyLong_AsSize_t(index)];
    *choice = (loss_choice){loss->function, loss->activation};
    if (activation && choice->activation != LOSS_IDENTITY)
        return fail(PyExc_TypeError, "%U includes its activation, and takes no other", name);
    return choose_activation(activation, &choice->activation);
}
