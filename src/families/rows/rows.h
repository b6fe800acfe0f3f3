/* The family of losses that take a row at a time. */
#ifndef LOSS_FAMILIES_ROWS_H
#define LOSS_FAMILIES_ROWS_H

#include "families/family.h"

extern const family loss_row_losses, loss_row_activations;

/* Whether a plan for an elementwise formula needs this family after all. */
bool loss_needs_rows(const plan *p);

#endif
