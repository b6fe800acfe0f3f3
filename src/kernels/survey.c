/* The pass over labelled rows that precedes any write. */
#include "kernels/check.h"
#include "kernels/drivers.h"
#include "kernels/row_inputs.h"
#include "simd/sum.h"

static bool predictions_are_out_of_range(const plan *p, size_t first_row, size_t rows)
{
    const view *v = &p->array[PREDICTION];
    const range allowed = p->range[PREDICTION];
    const real *run = as_run(v, &(block){first_row, rows, 0, p->classes});
    if (run)
        return is_out_of_range(run, NULL, rows * p->classes, allowed);

    ALIGNED real spare[TILE];
    const bool panel = view_is_class_major(v) || p->classes < LANES;
    const size_t tile_rows = panel ? rows : 1;
    for (size_t row = 0; row < rows; row += tile_rows)
        for (size_t k = 0; k < p->classes; k += TILE / tile_rows) {
            const block b = {first_row + row, tile_rows, k,
                             smaller(TILE / tile_rows, p->classes - k)};
            load_block(v, &b, &(tile){spare, (ptrdiff_t)(panel ? b.rows : b.classes), panel});
            if (is_out_of_range(spare, NULL, b.rows * b.classes, allowed))
                return true;
        }
    return false;
}

/* Checks each run of rows that count. */
static bool has_bad_prediction(const plan *p, size_t first_row, size_t rows, const real *weight)
{
    if (!predictions_are_out_of_range(p, first_row, rows))
        return false;
    for (size_t begin = 0, end = 0; begin < rows; begin = ++end) {
        while (end < rows && weight[end] != 0)
            end++;
        if (begin < end && predictions_are_out_of_range(p, first_row + begin, end - begin))
            return true;
    }
    return false;
}

outcome survey_rows(const plan *p, block b)
{
    tally total = {0};
    bool bad_data = false;
    for (size_t done = 0; done < b.rows; done += ROWS) {
        const size_t rows = smaller(ROWS, b.rows - done);
        row_inputs in;
        bad_data |= !load_row_inputs(p, b.first_row + done, rows, &in);
        if (p->finds_divisor && plan_has(p, SAMPLE_WEIGHT))
            bad_data |= is_out_of_range(in.weight, NULL, rows, NONNEGATIVE);
        if (plan_has(p, PREDICTION) && p->range[PREDICTION] != ANY)
            bad_data |= has_bad_prediction(p, b.first_row + done, rows, in.weight);
        if (plan_has(p, CLASS_WEIGHT))
            for (size_t i = 0; i < rows; i += LANES)
                store(in.weight + i, both_weights(load(in.weight + i), load(in.label_weight + i)));
        add_terms(&total, in.weight, whole_vectors(rows));
    }
    return (outcome){tally_total(&total), bad_data};
}
