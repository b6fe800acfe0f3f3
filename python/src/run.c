#include "run.h"

#include "catalogue/catalogue.h"

#include <sched.h>
#include <unistd.h>

bool check_status(loss_status status)
{
    if (status == LOSS_OK || PyErr_Occurred())
        return status == LOSS_OK;
    const loss_error *error = loss_last_error_parts();
    const char *argument = error->argument;
    for (int i = 0; argument && i < OPTION_COUNT; i++)
        if (strcmp(argument, option_catalogue[i].name) == 0)
            argument = option_catalogue[i].keyword;
    const char *rest = loss_last_error() + (argument ? strlen(error->argument) : 0);
    const long long at[] = {error->row < 0 ? error->class_index : error->row, error->class_index};
    const char *const formats[] = {"", "(L)", "(LL)"};
    PyObject *parts = Py_BuildValue(
        "{sisssN}", "status", status, "argument", argument, "index",
        Py_BuildValue(formats[(error->row >= 0) + (error->class_index >= 0)], at[0], at[1]));
    PyObject *type = status == LOSS_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_ValueError;
    PyObject *exception =
        parts ? PyObject_CallFunction(type, "N",
                                      PyUnicode_FromFormat("%s%s", argument ? argument : "", rest))
              : NULL;
    if (exception && PyObject_SetAttrString(exception, "__dict__", parts) == 0)
        PyErr_SetObject(type, exception);
    Py_XDECREF(exception);
    Py_XDECREF(parts);
    return false;
}

static long cpu_quota = MAX_THREADS;

static long usable_cpus(void)
{
#ifdef __linux__
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        return CPU_COUNT(&cpus);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

/* Asked anew for each large job: workers are often pinned and configured after the import. */
int default_threads(void)
{
    const char *setting = getenv("OMP_NUM_THREADS");
    const long asked = setting ? strtol(setting, NULL, 10) : 0;
    const long cpus = usable_cpus();
    const long allowed = Py_MIN(cpus, cpu_quota);
    return (int)(asked > 0 ? Py_MIN(asked, allowed) : allowed);
}

static void destroy_pool(PyObject *capsule)
{
    loss_pool_destroy(PyCapsule_GetPointer(capsule, NULL));
}

/* A pool has a fixed size, so a few are cached. One that is evicted outlives the calls on it. */
PyObject *lend_pool(int threads, loss_options *options)
{
    enum { SLOTS = 5 };
    static struct {
        int threads;
        loss_pool *pool;
        PyObject *owner;
    } cache[SLOTS];

    const int slot = threads % SLOTS;
    if (cache[slot].threads != threads) {
        loss_pool *pool = NULL;
        if (!check_status(loss_pool_create((size_t)threads, &pool)))
            return NULL;
        PyObject *owner = PyCapsule_New(pool, NULL, destroy_pool);
        if (!owner) {
            loss_pool_destroy(pool);
            return NULL;
        }
        Py_XSETREF(cache[slot].owner, owner);
        cache[slot].threads = threads;
        cache[slot].pool = pool;
    }
    options->parallel_for = loss_pool_parallel_for;
    options->parallel_context = cache[slot].pool;
    return Py_NewRef(cache[slot].owner);
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyLong_FromLong(default_threads());
}

static PyObject *set_cpu_quota(PyObject *Py_UNUSED(module), PyObject *cpus)
{
    const double count = PyFloat_AsDouble(cpus);
    if (PyErr_Occurred())
        return NULL;
    cpu_quota = (long)Py_MAX(1, Py_MIN(count, MAX_THREADS));
    Py_RETURN_NONE;
}

PyMethodDef thread_methods[] = {
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads()\n--\n\nThe threads that a large call uses by default: the CPUs of the "
     "process's affinity,\nwithin its container's quota and OMP_NUM_THREADS."},
    METHOD("set_cpu_quota", set_cpu_quota, METH_O),
    {0},
};
