/* Dice and Tversky: scan the rows, turn each class's sums into terms and slopes, and emit. */
#ifndef LOSS_FAMILIES_OVERLAP_H
#define LOSS_FAMILIES_OVERLAP_H

#include "engine/description.h"
#include "kernels/overlap/table.h"

/* A class's statistics, which add across the parts of a batch: the scan's sums, and these. */
enum {
    SAMPLE_TERMS = CLASS_SUMS, /* with per_sample, the sum of those that count */
    SAMPLE_COUNT,
    STATISTICS_IN_USE
};

_Static_assert(STATISTICS_IN_USE <= LOSS_DICE_STATISTICS, "a class's block");

/* A call scans if `scanned` is given, finishes if `merged` is, and given neither does both. */
typedef struct dice_state {
    overlap_state kernels; /* first, so that they find it as the plan's state */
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

/* Adds to CLASS_SUMS zeros for each group and class. */
loss_status loss_scan_groups(const plan *p, double *sums, outcome *result);
loss_status loss_emit_groups(const plan *p, const class_slopes *slopes, outcome *result);

#endif
