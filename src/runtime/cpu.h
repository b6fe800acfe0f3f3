/* What differs between CPU families, outside the kernels: x86/cpu.c, arm/cpu.c or portable_cpu.c.
 */
#ifndef LOSS_CPU_H
#define LOSS_CPU_H

#include <stdint.h>

#include "core/kernels.h"

typedef struct instruction_set {
    const char *name;
    const kernels *f32, *f64;
} instruction_set;

extern const kernels loss_kernels_scalar_f32, loss_kernels_scalar_f64;
#define INSTRUCTION_SET(name)                                         \
    {                                                                 \
#name, &loss_kernels_##name##_f32, &loss_kernels_##name##_f64 \
    }

/* The kernels that compute on predictions of a type, for the instruction set in use. */
const kernels *loss_kernels(int type);

/* The sets that this CPU and its operating system can run: best first, and ending with scalar. */
const instruction_set *loss_cpu_instruction_sets(void);

/* Kernels run in one floating-point mode, whichever thread they are on: rounding to nearest, no
 * traps, and where the CPU can, subnormal results flushed to 0, since they cost up to 30 times as
 * much. The first call returns the mode that the second puts back. */
uint64_t loss_cpu_enter_kernel_mode(void);
void loss_cpu_restore_mode(uint64_t mode);

/* One turn of a spin loop. */
void loss_cpu_relax(void);

#endif
