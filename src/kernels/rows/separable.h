/* Elementwise formulas on a sheet. */
#ifndef LOSS_KERNELS_ROWS_SEPARABLE_H
#define LOSS_KERNELS_ROWS_SEPARABLE_H

#include "kernels/pointwise/formula.h"
#include "kernels/rows/sheet.h"

/* The formula's targets and weights, and the odds that a softmax may hand it. */
enum { FORMULA_TARGET = SPARE_MATRIX, FORMULA_WEIGHT, ODDS, FORMULA_SPARE_MATRIX };

INLINE unsigned formula_matrices(const plan *p)
{
    const bool weighs =
        plan_has(p, SAMPLE_WEIGHT) || plan_has(p, CLASS_WEIGHT) || p->reduction.ignores;
    return ROLE_BIT(FORMULA_TARGET) | (weighs ? ROLE_BIT(FORMULA_WEIGHT) : 0) |
           (wants_terms(p) ? ROLE_BIT(TERMS) : 0);
}

/* Applies a formula to the matrix z, writes the TERMS, GRADIENT and HESSIAN matrices that the sheet
 * has, and reports the rows' terms. Any DIRECTION multiplies the Hessian if z is the prediction.
 * `unmasked` counts each row's classes, for smoothing that spreads over them. */
#define apply_formula VARIANT(apply_formula)
void apply_formula(sheet *s, formula_kernel *apply, int z, const real *unmasked);

#endif
