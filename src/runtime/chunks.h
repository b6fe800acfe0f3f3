/* Cuts a batch into chunks for the threads. The cuts depend on the shape alone, and the chunks'
 * sums are added in a fixed order, so that any number of threads gives the same bits. */
#ifndef LOSS_CHUNKS_H
#define LOSS_CHUNKS_H

#include "core/kernels.h"

#define MOST_CHUNKS 256      /* balance many threads, and their sums fit on the stack */
#define CHUNK_ELEMENTS 16384 /* at least: some microseconds of work */

/* One pass over a batch. */
typedef struct work {
    kernel *kernel;
    size_t rows, classes; /* of a chunk; they make at most MOST_CHUNKS */
    size_t scratch_bytes; /* for each thread */
    size_t sum_count;     /* besides the outcome's own */
    double *sums;         /* their totals */
} work;

/* Fails only if the scratch or the sums cannot be had. Kernels run in kernel mode. */
loss_status loss_run_work(const plan *p, const work *w, outcome *result);

/* The length of a chunk along an axis of `extent`, each index of which costs `cost` elements. */
size_t loss_chunk_length(size_t extent, size_t cost, size_t most_chunks, size_t least_length);

/* Runs a kernel over chunks of whole rows, given what a row costs in elements. */
outcome loss_run_on_rows(const plan *p, kernel *k, size_t row_cost);

/* Runs a kernel over chunks of elements, in the order in which the leading array lies in memory. */
outcome loss_run_on_elements(const plan *p, kernel *k);

#endif
