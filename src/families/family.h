/* A family is a shape of loss. Every call takes the same steps: its entry point makes a plan, and
 * loss_complete takes that through the family's table. */
#ifndef LOSS_FAMILY_H
#define LOSS_FAMILY_H

#include "core/kernels.h"
#include "core/operands.h"

typedef struct family {
    const operand *operands;
    /* Finds the divisor, and checks the data that must be checked before any write. */
    loss_status (*survey)(plan *p);
    /* Writes the outputs and sums the weighted terms, by one or more passes of runtime/chunks.h. */
    loss_status (*run)(const plan *p, outcome *result);
    /* Names the first bad value, after a kernel has noticed one. The plan's rows are the caller's
     * from `first_row` on. */
    loss_status (*diagnose)(const plan *p, size_t first_row);
} family;

/* Where a job wants its totals. Each may be NULL. */
typedef struct totals {
    double *value, *sum, *total_weight;
} totals;

/* The totals of any job that has the three fields. */
#define TOTALS_OF(job) ((totals){(job)->value, (job)->sum, (job)->total_weight})

/* Makes a plan from options of this version's size and a job's arrays. Whether the prediction is
 * there is checked later: without data it only gives its type. */
loss_status loss_plan(const family *f, const loss_entry *loss, const loss_options *options,
                      const arguments *given, totals wanted, plan *p);

void loss_report(const plan *p, double weighted_sum, totals wanted);

/* Survey, run and report. */
loss_status loss_complete(plan *p, totals wanted);

#endif
