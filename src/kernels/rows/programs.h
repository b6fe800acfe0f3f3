/* The kernels of rows/table.h. */
#ifndef LOSS_KERNELS_ROWS_PROGRAMS_H
#define LOSS_KERNELS_ROWS_PROGRAMS_H

#include "kernels/rows/table.h"
#include "simd/vec.h"

#define ROW_KERNEL(name) VARIANT(rows_##name)

#define PROGRAM(name, ...) kernel ROW_KERNEL(name);
#include "catalogue/losses.def"

kernel ROW_KERNEL(labelled), ROW_KERNEL(separable);
kernel ROW_KERNEL(survey_labels), ROW_KERNEL(survey_targets);

#endif
