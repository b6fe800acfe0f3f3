/* The threads of calls on NumPy's arrays. */
#ifndef LIBLOSS_THREADS_H
#define LIBLOSS_THREADS_H

#include "call.h"

extern PyMethodDef thread_methods[];

/* The CPUs that the process may use now, within its quota, OMP_NUM_THREADS and threadpoolctl's
 * limit. */
int default_threads(void);

/* Gives the job a pool, which stays alive until the call ends. */
bool lend_threads(binding *b);

#endif
