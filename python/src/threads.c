#include "threads.h"

#include <unistd.h>

static long cpu_quota = MOST_THREADS, thread_limit = MOST_THREADS;

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sched.h>

typedef struct places {
    cpu_set_t own, all;
} places;

/* A process may have several OpenMP runtimes. They cannot be opened while the loader lists them. */
enum { MOST_RUNTIMES = 16 };

static int list_runtime(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *context)
{
    const char **paths = context;
    const char *name = strrchr(info->dlpi_name, '/');
    for (int i = 0; name && strstr(name, "omp") && i < MOST_RUNTIMES; i++)
        if (!paths[i])
            return paths[i] = info->dlpi_name, 0;
    return 0;
}

/* If the calling thread sits on the first place of this runtime, adds all its places. */
static void add_places(places *p, const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return;
    int (*count)(void) = (int (*)(void))dlsym(library, "omp_get_num_places");
    int (*size_of)(int) = (int (*)(int))dlsym(library, "omp_get_place_num_procs");
    void (*list)(int, int *) = (void (*)(int, int *))dlsym(library, "omp_get_place_proc_ids");
    cpu_set_t seen = {0};
    int cpus[CPU_SETSIZE];
    for (int place = 0;
         count && size_of && list && place < count() && size_of(place) <= CPU_SETSIZE; place++) {
        list(place, cpus);
        for (int i = 0; i < size_of(place); i++)
            CPU_SET(cpus[i], &seen);
        if (place == 0 && !CPU_EQUAL(&seen, &p->own))
            break;
        CPU_OR(&p->all, &p->all, &seen);
    }
    dlclose(library);
    (void)sched_setaffinity(0, sizeof p->own, &p->own); /* LLVM's pins a thread when first asked */
}

/* Under these settings, loading OpenMP pins the thread to one place, though the process has all. */
static bool find_cpus(places *p)
{
    if (sched_getaffinity(0, sizeof p->own, &p->own) != 0)
        return false;
    p->all = p->own;
    const char *paths[MOST_RUNTIMES] = {0};
    const bool pins = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") ||
                      getenv("GOMP_CPU_AFFINITY") || getenv("KMP_AFFINITY");
    if (pins && CPU_COUNT(&p->own) < sysconf(_SC_NPROCESSORS_ONLN))
        dl_iterate_phdr(list_runtime, paths);
    for (int i = 0; i < MOST_RUNTIMES && paths[i]; i++)
        add_places(p, paths[i]);
    return true;
}

static long usable_cpus(void)
{
    places p;
    return find_cpus(&p) ? CPU_COUNT(&p.all) : sysconf(_SC_NPROCESSORS_ONLN);
}

/* New threads inherit the affinity of the one that starts them. */
static loss_status create_pool(int threads, loss_pool **pool)
{
    places p;
    const bool widened = find_cpus(&p) && !CPU_EQUAL(&p.own, &p.all) &&
                         sched_setaffinity(0, sizeof p.all, &p.all) == 0;
    const loss_status status = loss_pool_create((size_t)threads, pool);
    if (widened)
        (void)sched_setaffinity(0, sizeof p.own, &p.own);
    return status;
}
#else
#define usable_cpus() sysconf(_SC_NPROCESSORS_ONLN)
#define create_pool loss_pool_create
#endif

/* Asked anew for each large job: workers are often pinned and configured after the import. */
int default_threads(void)
{
    const char *setting = getenv("OMP_NUM_THREADS");
    const long asked = setting ? strtol(setting, NULL, 10) : 0;
    const long cpus = usable_cpus();
    const long allowed = Py_MIN(cpus, Py_MIN(cpu_quota, thread_limit));
    return (int)(asked > 0 ? Py_MIN(asked, allowed) : allowed);
}

static void destroy_pool(PyObject *capsule)
{
    loss_pool_destroy(PyCapsule_GetPointer(capsule, NULL));
}

/* A pool has a fixed size, so a few are cached. One that is evicted outlives the calls on it. */
bool lend_threads(binding *b)
{
    enum { POOLS = 5 };
    static struct {
        int threads;
        PyObject *owner;
    } cache[POOLS];

    const int threads = b->threads ? b->threads : default_threads();
    const int at = threads % POOLS;
    if (threads == 1)
        return true;
    if (cache[at].threads != threads) {
        loss_pool *pool = NULL;
        if (create_pool(threads, &pool) != LOSS_OK)
            return !b->threads || adopt_error(b); /* by default, the calling thread does it all */
        PyObject *owner = PyCapsule_New(pool, NULL, destroy_pool);
        if (!owner) {
            loss_pool_destroy(pool);
            return false;
        }
        Py_XDECREF(cache[at].owner);
        cache[at].owner = owner;
        cache[at].threads = threads;
    }
    b->options.parallel_for = loss_pool_parallel_for;
    b->options.parallel_context = PyCapsule_GetPointer(hold(b, Py_NewRef(cache[at].owner)), NULL);
    return true;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyLong_FromLong(default_threads());
}

static PyObject *set_limit(long *limit, PyObject *threads)
{
    const double count = PyFloat_AsDouble(threads);
    if (PyErr_Occurred())
        return NULL;
    *limit = (long)Py_MAX(1, Py_MIN(count, MOST_THREADS));
    return Py_NewRef(Py_None);
}

static PyObject *set_cpu_quota(PyObject *Py_UNUSED(module), PyObject *cpus)
{
    return set_limit(&cpu_quota, cpus);
}

static PyObject *set_thread_limit(PyObject *Py_UNUSED(module), PyObject *threads)
{
    return set_limit(&thread_limit, threads);
}

PyMethodDef thread_methods[] = {
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads()\n--\n\n"
     "The number of threads that a large call uses by default.\n\n"
     "Returns\n-------\n"
     "int\n"
     "    The CPUs that the process may run on, limited by its container's quota, by\n"
     "    OMP_NUM_THREADS and by threadpoolctl.\n\n"
     "Examples\n--------\n"
     ">>> libloss.get_num_threads() >= 1\n"
     "True"},
    METHOD("set_cpu_quota", set_cpu_quota, METH_O),
    METHOD("set_thread_limit", set_thread_limit, METH_O),
    {0},
};
