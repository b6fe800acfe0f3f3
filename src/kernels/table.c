#include "kernels/drivers.h"

extern const struct linear_kernels VARIANT(linear_kernels);
extern const kernels VARIANT(kernels);
const kernels VARIANT(kernels) = {
    .type = REAL_TYPE,
    .elements = run_elements,
    .labels = run_labels,
    .rows = run_rows,
    .element_survey = survey_elements,
    .row_survey = survey_rows,
    .linear = &VARIANT(linear_kernels),
};
