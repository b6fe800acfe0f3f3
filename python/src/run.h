/* What surrounds a call into the library: the GIL, the threads and the status. */
#ifndef LIBLOSS_RUN_H
#define LIBLOSS_RUN_H

#include "module.h"

/* Below this many elements, a job is over before another thread could make use of the time. */
enum { SMALL_JOB = 8192 };
enum { MAX_THREADS = 1024 };

static inline PyThreadState *release_gil(size_t elements)
{
    return elements < SMALL_JOB ? NULL : PyEval_SaveThread();
}

static inline void restore_gil(PyThreadState *state)
{
    if (state)
        PyEval_RestoreThread(state);
}

/* True for LOSS_OK. An exception that a callback has raised is kept. */
bool check_status(loss_status status);

/* The CPUs that the process may use now: its affinity, its quota and OMP_NUM_THREADS. */
int default_threads(void);

/* Lends a pool to `options`, which stays alive as long as the new reference that is returned. */
PyObject *lend_pool(int threads, loss_options *options);

#endif
