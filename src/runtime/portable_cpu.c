/* For CPUs with no kernels of their own. */
#include "runtime/cpu.h"

#include <fenv.h>

const instruction_set *loss_cpu_instruction_sets(void)
{
    static const instruction_set sets[] = {INSTRUCTION_SET(scalar)};
    return sets;
}

uint64_t loss_cpu_enter_kernel_mode(void)
{
    const int rounding = fegetround();
    fesetround(FE_TONEAREST);
    return (uint64_t)rounding;
}

void loss_cpu_restore_mode(uint64_t mode) { fesetround((int)mode); }

void loss_cpu_relax(void) {}
