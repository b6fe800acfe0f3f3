/* Numbers in the library's storage types. */
#ifndef TESTS_STORAGE_H
#define TESTS_STORAGE_H

#include "reference/memory.h"

#include <loss.h>

typedef struct type_traits {
    const char *name;
    size_t bytes;
    double epsilon, smallest, largest; /* smallest normal; epsilon is 0 for an integer type */
} type_traits;

const type_traits *traits(loss_type type);
/* To nearest; a floating type overflows to infinity. */
double round_to(loss_type type, double x);

/* At any alignment. `x` is a value of the type. */
void store(loss_type type, void *to, double x);
double load(loss_type type, const void *from);

#endif
