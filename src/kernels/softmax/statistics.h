/* Softmax cross-entropy is scan -> merge -> finish -> emit. A shard stops after the scan, and
 * resumes at the merge. */
#ifndef LOSS_KERNELS_SOFTMAX_STATISTICS_H
#define LOSS_KERNELS_SOFTMAX_STATISTICS_H

#include "kernels/rows/table.h"
#include "kernels/rows/targets.h"
#include "kernels/softmax/cap.h"

/* What shard_record defines, as columns. The softmax's peak is the maximum, capped. */
typedef struct statistics {
    softmax softmax;
    target_sums target;
    column maximum, target_distance, uniform_mass, uniform_distance, unmasked;
    int64_t best_class[ROWS];
} statistics;

#define scan_statistics VARIANT(scan_statistics)
#define save_statistics VARIANT(save_statistics)
#define merge_statistics VARIANT(merge_statistics)

/* Fills the columns that the plan needs, and keeps the exponentials. */
void scan_statistics(sheet *s, statistics *x);

void save_statistics(const sheet *s, const statistics *x);

/* Fills the same columns from all shards' records. */
void merge_statistics(const sheet *s, statistics *x);

INLINE bool wants_best_class(const plan *p)
{
    return plan_has(p, BEST_CLASS) || shard_of(p)->scans_best_class;
}

/* Whether a row's weight in the divisor depends on its dense target. */
INLINE bool weighs_targets(const plan *p)
{
    return plan_has(p, TARGET) && plan_has(p, CLASS_WEIGHT);
}

#endif
