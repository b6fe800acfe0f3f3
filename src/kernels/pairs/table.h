/* The kernels of losses that have several predictions. */
#ifndef LOSS_KERNELS_PAIRS_TABLE_H
#define LOSS_KERNELS_PAIRS_TABLE_H

#include "core/kernels.h"

#define MOST_PREDICTIONS 3

/* Predictions and gradients are in the job's order. */
enum pair_role {
    PAIR_PREDICTION,
    PAIR_VARIANCE = PAIR_PREDICTION + 2,
    PAIR_SIGN = PAIR_PREDICTION + MOST_PREDICTIONS, /* the cosine's target */
    PAIR_WEIGHT,
    PAIR_TERMS,
    PAIR_GRADIENT,
    PAIR_ROLES = PAIR_GRADIENT + MOST_PREDICTIONS
};

typedef struct pairs_kernels {
    kernel *gaussian_nll;                      /* on any block of elements */
    kernel *cosine_embedding, *triplet_margin; /* on whole rows, with scratch: */
    size_t (*scratch_bytes)(const plan *p);
} pairs_kernels;

#endif
