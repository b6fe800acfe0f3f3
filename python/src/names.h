/* The catalogue's losses and activations, by their Python names. */
#ifndef LIBLOSS_NAMES_H
#define LIBLOSS_NAMES_H

#include "catalogue/catalogue.h"
#include "module.h"

typedef struct loss_choice {
    int32_t function, activation;
} loss_choice;

/* `activation` may be NULL, and is refused where the loss's name implies one. */
bool choose_loss(PyObject *name, PyObject *activation, loss_choice *choice);

/* NULL is the identity. */
bool choose_activation(PyObject *name, int32_t *activation);

static inline bool has_trait(loss_choice choice, unsigned traits)
{
    const loss_entry *entry = loss_find(choice.function, choice.activation);
    return entry && (entry->traits & traits);
}

static inline bool has_term_per_row(loss_choice choice) { return has_trait(choice, IS(per_row)); }

#endif
