/* Dice and Tversky: scan the rows, turn each class's sums into terms and slopes, and emit. */
#ifndef LOSS_FAMILIES_OVERLAP_H
#define LOSS_FAMILIES_OVERLAP_H

#include "families/family.h"
#include "kernels/overlap/table.h"

/* A class's statistics, which add across the parts of a batch: the scan's sums, and these. */
enum {
    SAMPLE_TERMS = CLASS_SUMS, /* with per_sample, the sum of those that count */
    SAMPLE_COUNT,
    STATISTICS_IN_USE
};

_Static_assert(STATISTICS_IN_USE <= LOSS_DICE_STATISTICS, "a class's block");

typedef struct dice {
    plan plan;
    overlap_state state;
    loss_dice_job job; /* with its defaults filled in */
    size_t groups;
} dice;

/* Checks a job and its options, as the caller gave them. */
loss_status loss_plan_dice(const loss_dice_job *job, const loss_options *options, dice *d);

/* Adds to CLASS_SUMS zeros for each group and class. */
loss_status loss_scan_groups(dice *d, double *sums);
loss_status loss_emit_groups(dice *d, const class_slopes *slopes);

#endif
