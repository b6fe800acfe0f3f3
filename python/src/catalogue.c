/* The catalogue of losses, for Python to read. */
#include "module.h"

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

bool add_catalogue(PyObject *module)
{
    PyObject *records = PyDict_New();
    PyTypeObject *type = new_record_type();
    bool ok = records && type && PyModule_AddType(module, type) == 0;
    for (const loss_entry *loss = loss_catalogue; ok && loss < loss_catalogue + LOSS_COUNT;
         loss++) {
        if (loss->function == LOSS_NO_FUNCTION)
            continue;
        PyObject *record = PyObject_CallFunction((PyObject *)type, "(N)", describe_loss(loss));
        ok = record && PyDict_SetItemString(records, loss->name, record) == 0;
        Py_XDECREF(record);
    }
    ok = ok && PyModule_AddObject(module, "catalogue", PyDictProxy_New(records)) == 0;
    Py_XDECREF(records);
    Py_XDECREF((PyObject *)type);
    return ok;
}
