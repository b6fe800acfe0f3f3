/* Memory for tests. */
#ifndef TESTS_MEMORY_H
#define TESTS_MEMORY_H

#include <stddef.h>

/* Zeroed memory, for free(). Aborts if there is none. */
void *allocate(size_t count, size_t size);

/* Touching the byte after this memory is a fault. */
unsigned char *guarded_new(size_t bytes);
void guarded_free(unsigned char *memory, size_t bytes);

#endif
