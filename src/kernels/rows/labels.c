/* The driver for a row loss that sees only the labelled class: it picks that class from each row,
 * applies the formula once per row, and leaves zeros elsewhere. */
#include "kernels/io/row_inputs.h"
#include "kernels/pointwise/formula.h"
#include "kernels/rows/programs.h"

static void store_derivative(const view *to, const block *b, const int32_t *label, const real *x)
{
    zero_block(to, b);
    store_picked(x, b->first_row, b->rows, label, to);
}

outcome ROW_KERNEL(labelled)(const plan *p, const chunk *c)
{
    const block b = c->part;
    row_inputs in;
    ALIGNED real z[ROWS], direction[ROWS], terms[ROWS], gradient[ROWS], hessian[ROWS];
    formula_tile e;
    formula_kernel *const apply = formula_of(p->loss->id);
    prepare_formula(p, &e);
    e.z = z;
    e.t = in.label_weight;
    e.weight = plan_has(p, SAMPLE_WEIGHT) || p->reduction.ignores ? in.weight : NULL;
    e.direction = plan_has(p, DIRECTION) ? direction : NULL;
    e.terms = p->reduction.wants_sum || plan_has(p, TERMS) ? terms : NULL;
    e.gradient = plan_has(p, GRADIENT) ? gradient : NULL;
    e.hessian = plan_has(p, HESSIAN) ? hessian : NULL;

    term_sum total = {0};
    bool bad_data = false;
    for (size_t done = 0; done < b.rows; done += ROWS) {
        const block part = {b.first_row + done, smaller(ROWS, b.rows - done), 0, p->batch.classes};
        e.count = part.rows;
        bad_data |= !load_row_inputs(p, part.first_row, part.rows, &in);
        if (p->unchecked & ROLE_BIT(PREDICTION))
            bad_data |= has_bad_prediction(p, part.first_row, part.rows, in.weight);
        load_picked(&p->batch.array[PREDICTION], part.first_row, part.rows, in.label, z);
        if (e.direction)
            load_picked(&p->batch.array[DIRECTION], part.first_row, part.rows, in.label, direction);
        apply(&e);
        if (e.terms)
            add_terms(&total, terms, part.rows);
        if (plan_has(p, TERMS))
            store_run(terms, &(block){part.first_row, part.rows, 0, 1}, &p->batch.array[TERMS]);
        if (e.gradient)
            store_derivative(&p->batch.array[GRADIENT], &part, in.label, gradient);
        if (e.hessian)
            store_derivative(&p->batch.array[HESSIAN], &part, in.label, hessian);
    }
    return (outcome){term_total(&total), bad_data};
}
