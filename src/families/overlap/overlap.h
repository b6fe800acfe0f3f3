/* Dice and Tversky: scan the rows, turn each class's sums into terms and slopes, and emit. */
#ifndef LOSS_FAMILIES_OVERLAP_H
#define LOSS_FAMILIES_OVERLAP_H

#include "engine/description.h"
#include "kernels/overlap/table.h"

/* The statistics add across the parts of a batch. They are a line of each of the CELL_SUMS or, with
 * per_sample, the MEAN_PARTS; then zeros. */
_Static_assert(CELL_SUMS <= LOSS_DICE_STATISTICS && MEAN_PARTS <= LOSS_DICE_STATISTICS, "they fit");

/* A call scans if `scanned` is given, finishes if `merged` is, and given neither does both. */
typedef struct dice_state {
    overlap_state kernels; /* first, so that they find it as the plan's state */
    const overlap_passes *passes;
    double *scanned;
    const double *merged;
} dice_state;

static inline size_t count_groups(const plan *p)
{
    return ((const loss_dice_job *)p->job)->per_sample ? p->batch.rows / p->batch.inner : 1;
}

/* ---- checks.c: steps of the job's description ---- */

loss_status loss_check_dice(job_call *c);
loss_status loss_prepare_dice(const job_call *c, plan *p);
loss_status loss_diagnose_dice(const plan *p, size_t first_row);

/* ---- passes.c ---- */

/* Sets the state's passes, and its groups_in_lanes. */
void loss_choose_passes(const plan *p);

/* The first adds to the groups' tables, and the second reads their slopes. */
loss_status loss_scan_groups(const plan *p, outcome *result);
loss_status loss_emit_groups(const plan *p, outcome *result);

/* Runs the kernel `samples`, and gives this part's MEAN_PARTS. */
loss_status loss_take_samples(const plan *p, double *parts, outcome *result);

#endif
