/* Numbers in the library's storage types, and memory that ends at a guard page. */
#ifndef TESTS_STORAGE_H
#define TESTS_STORAGE_H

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

/* Zeroed memory, for free(). Aborts if there is none. */
void *allocate(size_t count, size_t size);

/* Touching the byte after this memory is a fault. */
unsigned char *guarded_new(size_t bytes);
void guarded_free(unsigned char *memory, size_t bytes);

#endif
