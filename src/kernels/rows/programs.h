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

/* Whether a row whose weight is not 0 has a prediction out of range. */
#define has_bad_prediction VARIANT(has_bad_prediction)
bool has_bad_prediction(const plan *p, size_t first_row, size_t rows, const real *weight);

#endif
