/* From a loss of the catalogue to its formula. */
#include "kernels/pointwise/formula.h"

formula_kernel *formula_of(loss_id id)
{
    static formula_kernel *const table[LOSS_COUNT] = {
#define FORMULA(name, ...) [ID_##name] = KERNEL(name),
#include "catalogue/losses.def"
    };
    return table[id];
}
