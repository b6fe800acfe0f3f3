#include "harness/isa_switch.h"

#include "runtime/cpu.h"

static const instruction_set *in_use;

size_t isa_count(void)
{
    size_t last = 0;
    while (loss_cpu_instruction_sets()[last].f32 != &loss_kernels_scalar_f32)
        last++;
    return last + 1;
}

void use_isa(size_t index) { in_use = loss_cpu_instruction_sets() + index; }

const kernels *loss_kernels(int type) { return type == LOSS_FLOAT64 ? in_use->f64 : in_use->f32; }
const char *loss_isa(void) { return in_use->name; }
