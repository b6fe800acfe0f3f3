/* What each (instruction set, type) offers to the code above it: a table for each family. */
#ifndef LOSS_KERNELS_H
#define LOSS_KERNELS_H

#include "core/plan.h"

/* A thread's piece of work. */
typedef struct chunk {
    block part;
    void *scratch; /* aligned to 64 bytes; as much as the family asked for */
    double *sums;  /* zeros, as many as it asked for; the chunks' are added in a fixed order */
} chunk;

/* What a kernel reports of a chunk. It only notes bad data; its family finds the words. */
typedef struct outcome {
    double sum;
    bool bad_data;
} outcome;

typedef outcome kernel(const plan *p, const chunk *c);

typedef struct kernels {
    int type; /* of the arithmetic */
#define FAMILY(name) const struct name##_kernels *name;
#include "catalogue/losses.def"
} kernels;

#endif
