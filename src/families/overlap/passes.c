/* Cuts Dice's two passes into chunks. */
#include "families/overlap/overlap.h"
#include "runtime/chunks.h"

#define SUMMING_CHUNKS 64 /* at most, since each has sums for every class */
#define LEAST_ROWS 512    /* in a chunk, which then has far more values than sums */

static loss_status run_pass(const plan *p, work w, outcome *result)
{
    w.classes = p->batch.classes;
    w.scratch_bytes = p->kernels->overlap->scratch_bytes(p);
    return loss_run_work(p, &w, result);
}

loss_status loss_scan_groups(const plan *p, double *sums, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    overlap_state *state = p->state;
    kernel *scan = p->kernels->overlap->scan;
    const size_t classes = p->batch.classes;
    const size_t groups = count_groups(p);
    const size_t rows = state->group_rows;
    const size_t cut = loss_chunk_length(rows, classes, SUMMING_CHUNKS, LEAST_ROWS);
    if (divide_up(rows, cut) <= groups) { /* whole groups make more chunks */
        state->group_sums = sums;
        const size_t together = loss_chunk_length(groups, rows * classes, MOST_CHUNKS, 1);
        return run_pass(p, (work){scan, together * rows}, result);
    }
    plan group = *p;
    group.batch.rows = rows;
    for (size_t g = 0; g < groups && !result->bad_data; g++, sums += classes * CLASS_SUMS) {
        state->first_row = g * rows;
        TRY(run_pass(&group, (work){scan, cut, .sum_count = classes * CLASS_SUMS, .sums = sums},
                     result));
    }
    state->first_row = 0;
    return LOSS_OK;
}

loss_status loss_emit_groups(const plan *p, const class_slopes *slopes, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    ((overlap_state *)p->state)->slopes = slopes;
    const size_t rows = loss_chunk_length(p->batch.rows, p->batch.classes, MOST_CHUNKS, LEAST_ROWS);
    return run_pass(p, (work){p->kernels->overlap->emit, rows}, result);
}
