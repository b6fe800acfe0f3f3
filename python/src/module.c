#include "module.h"

bool fail(PyObject *exception, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(exception, format, arguments);
    va_end(arguments);
    return false;
}

static PyObject *isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyUnicode_FromString(loss_isa());
}

static PyMethodDef methods[] = {
    {"isa", isa, METH_NOARGS,
     "isa()\n--\n\nThe instruction set in use: 'scalar', 'avx2', 'avx512' or 'neon'."},
    {0},
};

static PyMethodDef *const method_tables[] = {
    loss_methods,
    linear_methods,
    tensor_methods,
    thread_methods,
};

static bool populate(PyObject *module)
{
    for (size_t i = 0; i < sizeof method_tables / sizeof(PyMethodDef *); i++)
        if (PyModule_AddFunctions(module, method_tables[i]) < 0)
            return false;
    return PyModule_AddStringConstant(module, "version", loss_version()) == 0 &&
           PyModule_AddIntConstant(module, "SHARD_STATISTICS", LOSS_SHARD_STATISTICS) == 0 &&
           init_arrays() && init_names(module) && init_losses(module) && init_linear(module);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "libloss._core", .m_size = -1,
                                     .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module))
        Py_CLEAR(module);
    return module;
}
