#include "runtime/cpu.h"

extern const kernels loss_kernels_neon_f32, loss_kernels_neon_f64;

/* Every AArch64 CPU that runs Linux or macOS has Advanced SIMD. */
const instruction_set *loss_cpu_instruction_sets(void)
{
    static const instruction_set sets[] = {
#ifdef LOSS_HAS_neon
        INSTRUCTION_SET(neon),
#endif
        INSTRUCTION_SET(scalar)};
    return sets;
}

/* Subnormals are full speed here, and flushing would zero subnormal inputs too: FPCR stays 0. */
uint64_t loss_cpu_enter_kernel_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    if (mode)
        __asm__ volatile("msr fpcr, xzr");
    return mode;
}

void loss_cpu_restore_mode(uint64_t mode)
{
    if (mode)
        __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

void loss_cpu_relax(void) { __asm__ volatile("isb"); }
