/* The passes over labels and dense targets that precede any write. */
#include "kernels/io/check.h"
#include "kernels/io/row_inputs.h"
#include "kernels/rows/programs.h"
#include "kernels/rows/targets.h"
#include "simd/sum.h"

static bool predictions_are_out_of_range(const plan *p, size_t first_row, size_t rows)
{
    const view *v = &p->batch.array[PREDICTION];
    const range allowed = p->range[PREDICTION];
    const real *run = as_run(v, &(block){first_row, rows, 0, p->batch.classes});
    if (run)
        return is_out_of_range(run, NULL, rows * p->batch.classes, allowed);

    ALIGNED real spare[TILE];
    const bool panel = view_is_class_major(v) || p->batch.classes < LANES;
    const size_t tile_rows = panel ? rows : 1;
    for (size_t row = 0; row < rows; row += tile_rows)
        for (size_t k = 0; k < p->batch.classes; k += TILE / tile_rows) {
            const block b = {first_row + row, tile_rows, k,
                             smaller(TILE / tile_rows, p->batch.classes - k)};
            load_block(v, &b, &(tile){spare, (ptrdiff_t)(panel ? b.rows : b.classes), panel});
            if (is_out_of_range(spare, NULL, b.rows * b.classes, allowed))
                return true;
        }
    return false;
}

/* Checks each run of rows that count. */
bool has_bad_prediction(const plan *p, size_t first_row, size_t rows, const real *weight)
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

outcome ROW_KERNEL(survey_labels)(const plan *p, const chunk *c)
{
    const block b = c->part;
    term_sum total = {0};
    bool bad_data = false;
    for (size_t done = 0; done < b.rows; done += ROWS) {
        const size_t rows = smaller(ROWS, b.rows - done);
        row_inputs in;
        bad_data |= !load_row_inputs(p, b.first_row + done, rows, &in);
        if (p->reduction.finds_divisor && plan_has(p, SAMPLE_WEIGHT))
            bad_data |= is_out_of_range(in.weight, NULL, rows, RANGE_NONNEGATIVE);
        if (surveys_predictions(p))
            bad_data |= has_bad_prediction(p, b.first_row + done, rows, in.weight);
        if (plan_has(p, CLASS_WEIGHT))
            for (size_t i = 0; i < rows; i += LANES)
                store(in.weight + i, both_weights(load(in.weight + i), load(in.label_weight + i)));
        add_terms(&total, in.weight, whole_vectors(rows));
    }
    return (outcome){term_total(&total), bad_data};
}

static void add_shards(const sheet *s, target_sums *t)
{
    for (size_t i = 0; i < s->part.rows; i++) {
        double mass = 0;
        double sum = 0;
        for (size_t shard = 0; shard < shard_of(s->plan)->shards; shard++) {
            mass += gathered_record(s->plan, shard, s->part.first_row + i)->target_mass;
            sum += gathered_record(s->plan, shard, s->part.first_row + i)->target_sum;
        }
        t->mass[i] = (lane)mass;
        t->sum[i] = (lane)sum;
    }
}

/* A row's weight in the divisor: its sample weight times sum(w t) / sum(t), or 1 if that is 0 / 0.
 */
static void weigh_targets(sheet *s)
{
    target_sums t;
    if (shard_of(s->plan)->gathered)
        add_shards(s, &t);
    else
        sweep(s, sum_targets, &t, SCAN);
    const vec one = splat(ldexp(1, s->plan->batch.array[CLASS_WEIGHT].shift));
    FOR_ROWS (i, s) {
        const vec sum = get_column(s, t.sum, i);
        const vec ratio = choose(equal(sum, splat(0)), one, get_column(s, t.mass, i) / sum);
        put_column(s->term, i, times(load(s->in.weight + i), ratio));
    }
}

outcome ROW_KERNEL(survey_targets)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, weigh_targets, 0);
}
