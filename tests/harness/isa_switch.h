/* Stands in for the library's dispatch.c, so that one process can use every instruction set. */
#ifndef TESTS_ISA_SWITCH_H
#define TESTS_ISA_SWITCH_H

#include <stddef.h>

/* How many instruction sets this CPU has. The first is the best, and the last is scalar. */
size_t isa_count(void);
/* For the calls that follow, on all threads. */
void use_isa(size_t index);

#endif
