/* Elementwise formulas on a sheet. */
#ifndef LOSS_KERNELS_ROWS_SEPARABLE_H
#define LOSS_KERNELS_ROWS_SEPARABLE_H

#include "kernels/rows/sheet.h"

/* The formula's targets and weights, and the odds that a softmax may hand it. */
enum { FORMULA_TARGET = SPARE_MATRIX, FORMULA_WEIGHT, ODDS, FORMULA_SPARE_MATRIX };

#define report_matrix_sums VARIANT(report_matrix_sums)
void report_matrix_sums(sheet *s, int which, int column);

/* Applies the plan's formula to the matrix z, writes the TERMS, GRADIENT and HESSIAN matrices that
 * the sheet has, and reports ROW_TERM. If `directed`, any DIRECTION multiplies the Hessian. */
#define apply_formula VARIANT(apply_formula)
void apply_formula(sheet *s, int z, bool directed);

#endif
