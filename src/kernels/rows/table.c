#include "kernels/rows/programs.h"

extern const rows_kernels VARIANT(rows_kernels);
const rows_kernels VARIANT(rows_kernels) = {
#define PROGRAM(name, ...) .program[ID_##name] = ROW_KERNEL(name),
#include "catalogue/losses.def"
    .labelled = ROW_KERNEL(labelled),
    .separable = ROW_KERNEL(separable),
    .survey_labels = ROW_KERNEL(survey_labels),
    .survey_targets = ROW_KERNEL(survey_targets),
};
