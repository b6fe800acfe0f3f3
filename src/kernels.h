/* What each (instruction set, type) offers to the code above it. */
#ifndef LOSS_KERNELS_H
#define LOSS_KERNELS_H

#include "plan.h"

/* What a kernel reports of a block. It only notes bad data; diagnose.c finds the words. */
typedef struct outcome {
    double sum;
    bool bad_data;
} outcome;

typedef outcome (*kernel)(const plan *p, block b);

typedef struct kernels {
    int type; /* of the arithmetic */

    /* These sum the weighted terms, and write the plan's outputs. */
    kernel elements; /* any block */
    kernel labels;   /* whole rows */
    kernel rows;     /* whole rows */

    /* These check data and sum weights, and write nothing. */
    kernel element_survey; /* any block: the ranges; sums the elements' weights */
    kernel row_survey;     /* whole labelled rows: the labels; sums the rows' weights */

    const struct linear_kernels *linear;
} kernels;

/* The kernels that compute on predictions of a type, for the instruction set in use. */
const kernels *loss_kernels(int type);

#endif
