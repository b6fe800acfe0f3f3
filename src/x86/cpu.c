#include "runtime/cpu.h"

#include <cpuid.h>
#include <xmmintrin.h>

extern const kernels loss_kernels_avx2_f32, loss_kernels_avx2_f64;
extern const kernels loss_kernels_avx512_f32, loss_kernels_avx512_f64;

/* A hypervisor may hide it, and Clang 14's __builtin_cpu_supports does not know it. */
static bool has_f16c(void)
{
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

const instruction_set *loss_cpu_instruction_sets(void)
{
    static const instruction_set sets[] = {
#ifdef LOSS_HAS_avx512
        INSTRUCTION_SET(avx512),
#endif
#ifdef LOSS_HAS_avx2
        INSTRUCTION_SET(avx2),
#endif
        INSTRUCTION_SET(scalar)};
    /* These also check that the system saves the wide registers. */
    __builtin_cpu_init();
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512vl");
    const instruction_set *best = sets;
    best += !avx512 && strcmp(best->name, "avx512") == 0;
    best += !avx2 && strcmp(best->name, "avx2") == 0;
    return best;
}

uint64_t loss_cpu_enter_kernel_mode(void)
{
    const unsigned mode = _mm_getcsr();
    _mm_setcsr((mode & _MM_EXCEPT_MASK) | _MM_MASK_MASK | _MM_FLUSH_ZERO_ON);
    return mode;
}

void loss_cpu_restore_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

void loss_cpu_relax(void) { _mm_pause(); }
