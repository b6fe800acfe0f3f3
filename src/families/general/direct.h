/* The short way in, for small batches of contiguous floats or doubles. It spares them the general
 * checks, the survey and the chunks, and runs the same kernels. */
#ifndef LOSS_DIRECT_H
#define LOSS_DIRECT_H

#include "engine/description.h"

/* Row-major arrays of one type, and int64 labels. */
typedef struct plain_job {
    int function, activation, type;
    size_t rows, classes;
    const void *prediction;
    const void *second; /* a dense target, or the upstream gradient of an activation */
    const void *label;
    void *output;
    totals totals;
} plain_job;

/* False if anything is unusual or wrong. The general path must then take the job, and word any
 * error; no input has changed. `options` has this version's size. */
bool loss_evaluate_plain(const plain_job *job, const loss_options *options);

/* The same for general jobs, if they are plain ones. */
bool loss_evaluate_if_plain(const loss_job *job, const loss_options *options);
bool loss_activate_if_plain(const loss_activation_job *job, const loss_options *options);

#endif
