/* Memory for tests. What a thread holds is a stack, which is released after each test and each of
 * the fuzzer's inputs. So only a long loop has to release anything itself. */
#ifndef TESTS_MEMORY_H
#define TESTS_MEMORY_H

#include <stddef.h>

/* Zeroed memory. Aborts if there is none. */
void *allocate(size_t count, size_t size);
/* Touching the byte after this memory is a fault. */
void *allocate_guarded(size_t bytes);
/* Puts anything else on the stack, and returns it. */
void *hold(void *thing, size_t bytes, void (*release)(void *thing, size_t bytes));
/* Releases `first` and all that came after it; everything, if it is NULL. */
void release_from(const void *first);

/* Address space that is a fault to touch, but for the pages allowed. Both abort if they fail. */
typedef enum access_right { READ_ONLY, READ_AND_WRITE } access_right;
void *pages_reserve(size_t bytes);
void pages_allow(void *start, size_t bytes, access_right right);
void pages_free(void *start, size_t bytes);

#endif
