/* Chooses how Dice walks its rows, and cuts them into chunks. */
#include "core/routes.h"
#include "families/overlap/overlap.h"
#include "runtime/chunks.h"

#define SUMMING_CHUNKS 64 /* at most, since each has sums for every class */
#define LEAST_ROWS 512    /* in a chunk, which then has far more values than sums */

/* A panel reduces each line across the lanes, and has some fixed work of its own. */
#define SHORT_GROUP \
    256 /* bytes of a line, below which the reductions cost more than a slab's transposes */
#define SMALL_GROUP 1024 /* bytes, below which the fixed work does, and a table is no smaller */
#define SHORT_BATCH 128  /* rows, below which the narrowest panel is no smaller than the input */
#define MANY_CLASSES 48  /* that fill a slab's lanes */
#define LONG_SOFTMAX \
    1024               /* classes, up to which a panel's loops for a softmax repay its transposes */
#define SHORT_LINE 128 /* classes, beside which a slab's own fixed work matters */

void loss_choose_passes(const plan *p)
{
    dice_state *d = p->state;
    const loss_dice_job *job = p->job;
    const view *z = &p->batch.array[PREDICTION];
    const size_t rows = d->kernels.group_rows;
    const size_t classes = p->batch.classes;
    const bool small = rows * classes * loss_type_size(z->type) < SMALL_GROUP;
    const bool by_rows = classes >= MANY_CLASSES && !view_is_class_major(z);
    const bool wide = by_rows && (job->activation != LOSS_SOFTMAX || classes > LONG_SOFTMAX);
    /* With per_sample, threads cannot share a group of slabs. */
    const bool pays = (classes >= MANY_CLASSES && p->batch.rows < SHORT_BATCH) ||
                      (job->per_sample ? rows * loss_type_size(p->kernels->type) < SHORT_GROUP ||
                                             small || (wide && rows <= LEAST_ROWS)
                                       : wide);
    const overlap_kernels *k = p->kernels->overlap;
    d->passes = takes_route(ROUTE_SLABS, pays) ? &k->slabs : &k->panels;
    d->kernels.groups_in_lanes =
        count_groups(p) >= MOST_LANES / 2 && classes < SHORT_LINE && (small || !by_rows);
}

static loss_status run_pass(const plan *p, work w, outcome *result)
{
    w.classes = p->batch.classes;
    w.scratch_bytes = ((const dice_state *)p->state)->passes->scratch_bytes(p);
    return loss_run_work(p, &w, result);
}

/* The rows of a chunk that has whole groups. */
static size_t whole_groups(const plan *p, size_t least)
{
    const size_t rows = ((const overlap_state *)p->state)->group_rows;
    return rows * loss_chunk_length(count_groups(p), rows * p->batch.classes, MOST_CHUNKS, least);
}

loss_status loss_scan_groups(const plan *p, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    overlap_state *state = p->state;
    kernel *scan = ((const dice_state *)p->state)->passes->scan;
    const size_t groups = count_groups(p);
    const size_t rows = state->group_rows;
    const size_t cut = loss_chunk_length(rows, p->batch.classes, SUMMING_CHUNKS, LEAST_ROWS);
    state->scans_to_tables = divide_up(rows, cut) <= groups; /* whole groups make more chunks */
    if (state->scans_to_tables)
        return run_pass(p, (work){scan, whole_groups(p, 1)}, result);
    const size_t size = table_size(p->batch.classes);
    plan group = *p;
    group.batch.rows = rows;
    for (size_t g = 0; g < groups && !result->bad_data; g++) {
        state->first_row = g * rows;
        TRY(run_pass(&group, (work){scan, cut, .sum_count = size, .sums = state->tables + g * size},
                     result));
    }
    state->first_row = 0;
    return LOSS_OK;
}

loss_status loss_emit_groups(const plan *p, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    const size_t rows = loss_chunk_length(p->batch.rows, p->batch.classes, MOST_CHUNKS, LEAST_ROWS);
    return run_pass(p, (work){((const dice_state *)p->state)->passes->emit, rows}, result);
}

loss_status loss_take_samples(const plan *p, double *parts, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    const size_t least = ((const overlap_state *)p->state)->groups_in_lanes ? MOST_LANES : 1;
    return run_pass(p,
                    (work){p->kernels->overlap->samples, whole_groups(p, least),
                           .sum_count = MEAN_PARTS, .sums = parts},
                    result);
}
