/* The Python names of the losses and activations. */
#ifndef LIBLOSS_NAMES_H
#define LIBLOSS_NAMES_H

#include "module.h"

typedef struct loss_choice {
    int32_t function, activation;
} loss_choice;

/* `activation` may be NULL, and is refused where the loss's name implies one. */
bool choose_loss(PyObject *name, PyObject *activation, loss_choice *choice);

/* NULL is the identity. */
bool choose_activation(PyObject *name, int32_t *activation);

static inline bool has_term_per_row(loss_choice choice)
{
    return choice.function == LOSS_CATEGORICAL_CROSS_ENTROPY || choice.function == LOSS_NLL ||
           choice.function == LOSS_KL_DIVERGENCE;
}

#endif
