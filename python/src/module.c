#include "module.h"

#include "threads.h"

static PyObject *isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyUnicode_FromString(loss_isa());
}

static PyMethodDef methods[] = {
    {"isa", isa, METH_NOARGS,
     "isa()\n--\n\n"
     "The instruction set of the kernels in use.\n\n"
     "Returns\n-------\n"
     "str\n"
     "    The best that the CPU has, unless the environment variable LOSS_ISA chooses another.\n\n"
     "Examples\n--------\n"
     ">>> libloss.isa() in ('scalar', 'avx2', 'avx512', 'neon')\n"
     "True"},
    {0},
};

static bool populate(PyObject *module)
{
    return PyModule_AddStringConstant(module, "version", loss_version()) == 0 &&
           PyModule_AddIntConstant(module, "SHARD_STATISTICS", LOSS_SHARD_STATISTICS) == 0 &&
           PyModule_AddIntConstant(module, "DICE_STATISTICS", LOSS_DICE_STATISTICS) == 0 &&
           PyModule_AddObject(module, "MOST_ELEMENTS", PyLong_FromLongLong(LOSS_MOST_ELEMENTS)) ==
               0 &&
           PyModule_AddFunctions(module, thread_methods) == 0 && add_catalogue(module) &&
           add_numpy_front(module) && add_torch_front(module) && add_jax_front(module) &&
           add_solvers(module);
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
