/* Memory for tests. */
#ifndef TESTS_MEMORY_H
#define TESTS_MEMORY_H

#include <stddef.h>

/* Zeroed memory, for free(). Aborts if there is none. */
void *allocate(size_t count, size_t size);

/* Address space that is a fault to touch, but for the pages allowed. Both abort if they fail. */
typedef enum access_right { READ_ONLY, READ_AND_WRITE } access_right;
void *pages_reserve(size_t bytes);
void pages_allow(void *start, size_t bytes, access_right right);
void pages_free(void *start, size_t bytes);

/* Touching the byte after this memory is a fault. */
unsigned char *guarded_new(size_t bytes);
void guarded_free(unsigned char *memory, size_t bytes);

#endif
