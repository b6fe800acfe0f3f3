/* The solvers as functions of the extension. Only libloss.fitting calls them, and it has checked
 * that the sparse indices are in range. */
#include "module.h"
#include "numpy.h"
#include "solvers/solvers.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define NO_IMPORT_ARRAY
#include <numpy/arrayobject.h>

/* The build lists the instruction sets, as SOLVERS(scalar) SOLVERS(avx2) and so on. */
#define SOLVERS(isa)                           \
    lasso_solver loss_solve_lasso_##isa##_f64; \
    dual_solver loss_solve_dual_##isa##_f64;
LOSS_SOLVER_ISAS
#undef SOLVERS

static struct solvers {
    const char *isa;
    lasso_solver *lasso;
    dual_solver *dual;
} in_use;

/* The data of a contiguous array of that type and count, or NULL for None or with an exception. */
static void *data_of(PyObject *object, loss_type type, size_t count)
{
    PyArrayObject *a = (PyArrayObject *)object;
    if (object == Py_None || PyErr_Occurred())
        return NULL;
    size_t size = type_of(object) == type && PyArray_CHKFLAGS(a, NPY_ARRAY_CARRAY_RO);
    const bool is_valid = size;
    for (int d = 0; is_valid && d < PyArray_NDIM(a); d++)
        size *= (size_t)PyArray_DIM(a, d);
    if (!is_valid || size < count)
        return PyErr_Format(PyExc_SystemError, "a solver got an array of the wrong type or size");
    return PyArray_DATA(a);
}

static double *doubles(PyObject *object, size_t count)
{
    return data_of(object, LOSS_FLOAT64, count);
}

/* For O&: a tuple (count, length, values, starts, indices). */
static int to_lines(PyObject *tuple, void *to)
{
    lines *m = to;
    PyObject *arrays[3];
    if (!PyArg_ParseTuple(tuple, "nnOOO", &m->count, &m->length, arrays, arrays + 1, arrays + 2))
        return 0;
    m->starts = data_of(arrays[1], LOSS_INT64, m->count + 1);
    const size_t entries = m->starts ? (size_t)m->starts[m->count] : m->count * m->length;
    m->values = doubles(arrays[0], entries);
    m->indices = data_of(arrays[2], LOSS_INT32, entries);
    return !PyErr_Occurred();
}

static PyObject *solve_lasso(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    lasso_problem p = {0};
    PyObject *a[7];
    int positive = 0;
    if (!PyArg_ParseTuple(arguments, "(nnOOOdp)(OnO&nOOOd)(ddn)", &p.size, &p.penalised, a, a + 5,
                          a + 1, &p.l1, &positive, a + 2, &p.pitch, to_lines, &p.columns,
                          &p.outputs, a + 3, a + 4, a + 6, &p.l2, &p.enough, &p.share,
                          &p.most_passes))
        return NULL;
    p.positive = positive;
    p.gradient = doubles(a[0], p.size);
    p.start = doubles(a[5], p.size);
    p.diagonal = doubles(a[6], p.outputs * p.columns.length);
    p.x = doubles(a[1], p.size);
    p.matrix = doubles(a[2], p.size * p.pitch);
    p.curvature = doubles(a[3], p.outputs * p.columns.length);
    p.probability = doubles(a[4], p.outputs * p.columns.length);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    const solver_status status = in_use.lasso(&p);
    PyEval_RestoreThread(state);
    return status == NO_MEMORY ? PyErr_NoMemory() : Py_BuildValue("ind", status, p.passes, p.gain);
}

static PyObject *solve_dual(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    dual_problem p = {0};
    PyObject *a[13];
    int form = 0;
    unsigned long long seed = 0;
    if (!PyArg_ParseTuple(arguments, "O&n(iOOOOOOO)dd(nOOO)(OOOK)dn", to_lines, &p.rows, &p.outputs,
                          &form, a, a + 1, a + 2, a + 3, a + 4, a + 5, a + 6, &p.l2, &p.bias_step,
                          &p.large, a + 10, a + 11, a + 12, a + 7, a + 8, a + 9, &seed, &p.enough,
                          &p.most_passes))
        return NULL;
    const size_t rows = p.rows.count;
    p.form = (slope_form)form;
    p.seed = seed;
    p.knot = doubles(a[0], rows);
    p.compliance = doubles(a[1], rows);
    p.low = doubles(a[2], rows);
    p.high = doubles(a[3], rows);
    p.mass = doubles(a[4], rows);
    p.target = doubles(a[5], rows * p.outputs);
    p.offset = doubles(a[6], rows * p.outputs);
    p.parameters = doubles(a[7], (p.rows.length + 1) * p.outputs);
    p.slopes = doubles(a[8], rows * p.outputs);
    p.scores = doubles(a[9], 2 * rows * p.outputs);
    p.large_columns = data_of(a[10], LOSS_INT64, p.large);
    p.shrink = doubles(a[11], p.large);
    p.centres = doubles(a[12], p.large * p.outputs);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    const solver_status status = in_use.dual(&p);
    PyEval_RestoreThread(state);
    return status == NO_MEMORY ? PyErr_NoMemory()
                               : Py_BuildValue("ind", status, p.passes, p.change);
}

static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    lines rows;
    PyObject *a[3];
    if (!PyArg_ParseTuple(arguments, "O&OOO", to_lines, &rows, a, a + 1, a + 2))
        return NULL;
    const double *c = doubles(a[0], rows.count);
    const double *v = doubles(a[1], rows.length + 1);
    double *product = doubles(a[2], rows.length + 1);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    multiply_by_rows(&rows, c, v, product);
    PyEval_RestoreThread(state);
    return Py_NewRef(Py_None);
}

static PyObject *fold_columns(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    lines rows;
    PyObject *a[4];
    if (!PyArg_ParseTuple(arguments, "O&OOOO", to_lines, &rows, a, a + 1, a + 2, a + 3))
        return NULL;
    const size_t entries = (size_t)rows.starts[rows.count];
    int32_t *place = data_of(a[0], LOSS_INT32, rows.length);
    double *values = doubles(a[1], entries);
    int64_t *starts = data_of(a[2], LOSS_INT64, rows.count + 1);
    int32_t *indices = data_of(a[3], LOSS_INT32, entries);
    if (PyErr_Occurred())
        return NULL;
    return PyLong_FromLongLong(fold_private_columns(&rows, place, values, starts, indices));
}

bool add_solvers(PyObject *module)
{
#define SOLVERS(isa) {#isa, loss_solve_lasso_##isa##_f64, loss_solve_dual_##isa##_f64},
    static const struct solvers all[] = {LOSS_SOLVER_ISAS};
    static PyMethodDef methods[] = {METHOD("solve_lasso", solve_lasso, METH_VARARGS),
                                    METHOD("solve_dual", solve_dual, METH_VARARGS),
                                    METHOD("multiply_by_rows", multiply, METH_VARARGS),
                                    METHOD("fold_columns", fold_columns, METH_VARARGS),
                                    {0}};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (i == 0 || strcmp(all[i].isa, loss_isa()) == 0)
            in_use = all[i];
    return PyModule_AddFunctions(module, methods) == 0;
}
