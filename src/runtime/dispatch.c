/* Chooses the instruction set, on first use. */
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/cpu.h"

static const instruction_set *choose_set(void)
{
    const instruction_set *best = loss_cpu_instruction_sets();
    const char *wanted = getenv("LOSS_ISA");
    for (const instruction_set *set = best; wanted; set++) {
        if (strcmp(set->name, wanted) == 0)
            return set;
        if (set->f32 == &loss_kernels_scalar_f32)
            break;
    }
    return best;
}

/* Threads that race here all store the same pointer to constant data. */
static const instruction_set *chosen_set(void)
{
    static const instruction_set *_Atomic chosen;
    const instruction_set *set = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (!set) {
        set = choose_set();
        atomic_store_explicit(&chosen, set, memory_order_relaxed);
    }
    return set;
}

const kernels *loss_kernels(int type)
{
    return type == LOSS_FLOAT64 ? chosen_set()->f64 : chosen_set()->f32;
}

const char *loss_isa(void) { return chosen_set()->name; }
