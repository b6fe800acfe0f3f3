/* The loops that take a block of a batch through tiles. kernels.h says what each does. */
#ifndef LOSS_KERNELS_DRIVERS_H
#define LOSS_KERNELS_DRIVERS_H

#include "kernels.h"
#include "simd/vec.h"

#define run_elements VARIANT(run_elements)
#define run_labels VARIANT(run_labels)
#define run_rows VARIANT(run_rows)
#define survey_elements VARIANT(survey_elements)
#define survey_rows VARIANT(survey_rows)

outcome run_elements(const plan *p, block b);
outcome run_labels(const plan *p, block b);
outcome run_rows(const plan *p, block b);
outcome survey_elements(const plan *p, block b);
outcome survey_rows(const plan *p, block b);

#endif
