/* The family of losses whose elements do not interact. */
#ifndef LOSS_FAMILIES_POINTWISE_H
#define LOSS_FAMILIES_POINTWISE_H

#include "families/family.h"

extern const family loss_pointwise_losses, loss_pointwise_activations;

#endif
