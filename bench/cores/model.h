/* A model of a call on more cores than the machine has. */
#ifndef BENCH_CORES_MODEL_H
#define BENCH_CORES_MODEL_H

#include <loss.h>

typedef loss_status job_runner(void *job, const loss_options *options);

typedef struct estimate {
    double seconds;
    double work;   /* the seconds of all its steps */
    double serial; /* of those outside any parallel loop */
    size_t loops;
} estimate;

/* On one core it is a measurement, with no threads lent. */
estimate time_on_cores(job_runner *run, void *job, size_t cores);

/* Zeros. Exits if there is no memory. */
void *allocate(size_t count, size_t size);
/* Exits with the library's message. */
void require_ok(loss_status status);

#endif
