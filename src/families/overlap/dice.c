/* loss_dice and its two halves. */
#include <stdlib.h>

#include "core/kahan.h"
#include "engine/runner.h"
#include "engine/values.h"
#include "families/overlap/overlap.h"
#include "runtime/cpu.h"

#define FEW_ROWS 16 /* of a batch that is then finished as one sample is */

static void read_weights(const plan *p, double *weights)
{
    double largest = 0;
    for (size_t k = 0; k < p->batch.classes; k++)
        weights[k] = 1;
    for (size_t k = 0; plan_has(p, CLASS_WEIGHT) && k < p->batch.classes; k++) {
        weights[k] = value_as_given(p, CLASS_WEIGHT, 0, k);
        largest = weights[k] > largest ? weights[k] : largest;
    }
    for (size_t k = 0; largest > 0 && k < p->batch.classes; k++)
        weights[k] /= largest;
}

/* A mean is 0 if its weights are. */
static double mean_of(double sum, double divisor) { return divisor == 0 ? 0 : sum / divisor; }

/* The outcome's sum is the value, since the plan's divisor is 1. */
static double value_of(const plan *p, const double *whole)
{
    const loss_dice_job *job = p->job;
    return mean_of(whole[TERMS_SUM], whole[TERMS_DIVISOR]) +
           job->ce_weight * mean_of(whole[ENTROPY_SUM], whole[ENTROPY_DIVISOR]);
}

/* Sets the divisors, if they do not depend on the targets. That saves a pass. */
static bool foresee_divisors(const plan *p, double *whole)
{
    const loss_dice_job *job = p->job;
    const overlap_state *state = p->state;
    if (job->skip_absent || job->ce_weight != 0)
        return false;
    const size_t first = job->exclude_background ? 1 : 0;
    const bool weighted = plan_has(p, CLASS_WEIGHT);
    double sum = weighted ? 0 : (double)(p->batch.classes - first);
    double compensation = 0;
    for (size_t k = first; weighted && k < p->batch.classes; k++)
        add_compensated(&sum, &compensation, state->weights[k]);
    whole[TERMS_DIVISOR] = sum * (double)count_groups(p);
    return true;
}

static bool scans(const plan *p)
{
    return !((const dice_state *)p->state)->merged || ((const loss_dice_job *)p->job)->per_sample;
}

static bool wants_cells(const plan *p)
{
    return plan_has(p, GRADIENT) || ((const loss_dice_job *)p->job)->terms;
}

/* On slabs of whole groups, whose cells are finished as they are summed. */
static loss_status run_samples(const plan *p, outcome *result)
{
    dice_state *d = p->state;
    double whole[MEAN_PARTS] = {0};
    double parts[MEAN_PARTS] = {0};
    if (d->scanned)
        return loss_take_samples(p, d->scanned, result);
    const bool foreseen = !d->merged && wants_cells(p) && foresee_divisors(p, whole);
    if (d->merged)
        memcpy(whole, d->merged, sizeof whole);
    else if (!foreseen)
        TRY(loss_take_samples(p, whole, result));
    d->kernels.whole = whole;
    const loss_status status =
        wants_cells(p) && !result->bad_data ? loss_take_samples(p, parts, result) : LOSS_OK;
    d->kernels.whole = NULL;
    result->sum = value_of(p, foreseen ? parts : whole);
    return status;
}

/* Returns the means of the groups' tables. Given `whole`, it also makes their slopes and terms. */
static means finish_tables(const plan *p, const double *whole)
{
    const overlap_state *state = p->state;
    double *terms = ((const loss_dice_job *)p->job)->terms;
    const size_t classes = p->batch.classes;
    const size_t pitch = table_pitch(classes);
    means sums = {0};
    for (size_t g = 0, groups = count_groups(p); g < groups; g++) {
        double *table = state->tables + g * table_size(classes);
        state->finish(p, (cell_table){table, pitch, state->weights, 1}, whole, &sums);
        if (whole && terms)
            memcpy(terms + g * classes, table + CELL_TERM * pitch, classes * sizeof(double));
    }
    return sums;
}

static void copy_lines(const double *from, size_t from_pitch, size_t classes, double *to,
                       size_t to_pitch)
{
    for (size_t j = 0; j < CELL_SUMS; j++)
        memcpy(to + j * to_pitch, from + j * from_pitch, classes * sizeof(double));
}

static loss_status run_tables(const plan *p, outcome *result)
{
    const loss_dice_job *job = p->job;
    dice_state *d = p->state;
    const size_t classes = p->batch.classes;
    if (scans(p))
        TRY(loss_scan_groups(p, result));
    else
        copy_lines(d->merged, classes, classes, d->kernels.tables, table_pitch(classes));
    if (result->bad_data)
        return LOSS_OK;
    if (d->scanned && !job->per_sample) {
        copy_lines(d->kernels.tables, table_pitch(classes), classes, d->scanned, classes);
        return LOSS_OK;
    }

    means whole = {0};
    const bool shared = d->merged && job->per_sample;
    const bool foreseen = !shared && !d->scanned && foresee_divisors(p, whole.part);
    if (shared)
        memcpy(whole.part, d->merged, sizeof whole.part);
    else if (!foreseen)
        whole = finish_tables(p, NULL);
    if (d->scanned) {
        memcpy(d->scanned, whole.part, sizeof whole.part);
        return LOSS_OK;
    }
    const means own = finish_tables(p, whole.part);
    if (plan_has(p, GRADIENT))
        TRY(loss_emit_groups(p, result));
    result->sum = value_of(p, shared ? whole.part : own.part);
    return LOSS_OK;
}

static loss_status run(const plan *p, outcome *result)
{
    const loss_dice_job *job = p->job;
    dice_state *d = p->state;
    const size_t classes = p->batch.classes;
    if (d->scanned)
        memset(d->scanned, 0, classes * LOSS_DICE_STATISTICS * sizeof(double));
    if (classes == 0)
        return LOSS_OK;
    d->kernels.group_rows = job->per_sample ? p->batch.inner : p->batch.rows;
    d->kernels.finish = loss_kernels(LOSS_FLOAT64)->overlap->finish;
    d->kernels.keeps_activation = scans(p) && !d->scanned && job->activation != LOSS_IDENTITY &&
                                  plan_has(p, GRADIENT) &&
                                  view_holds(&p->batch.array[GRADIENT], p->kernels->type);
    loss_choose_passes(p);

    const bool is_one_sample =
        p->batch.rows > 0 && p->batch.rows <= FEW_ROWS && !d->scanned && !d->merged;
    const bool tabled =
        !(job->per_sample || is_one_sample) || d->passes == &p->kernels->overlap->panels;
    const uint64_t count =
        table_pitch(classes) + (tabled ? (uint64_t)count_groups(p) * table_size(classes) : 0);
    double *weights = count == (size_t)count ? calloc((size_t)count, sizeof(double)) : NULL;
    if (!weights)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate the sums of %zu classes",
                    classes);
    read_weights(p, weights);
    d->kernels.weights = weights;
    d->kernels.tables = tabled ? weights + table_pitch(classes) : NULL;
    const loss_status status = tabled ? run_tables(p, result) : run_samples(p, result);
    free(weights);
    return status;
}

static const job_field fields[] = {
#include "catalogue/jobs/dice.def"
    {0}};

static const job_description dice = {
    JOB_SIZE(loss_dice_job),
    fields,
    {"dice", .options = TAKES(gradient_scale) | TAKES(class_weight) | TAKES(ignore_label)},
    {NULL, run, loss_diagnose_dice},
    loss_check_dice,
    loss_prepare_dice};

loss_status loss_dice(const loss_dice_job *job, const loss_options *options)
{
    return loss_run(&dice, job, options, &(dice_state){0});
}

loss_status loss_dice_scan(const loss_dice_job *job, double *statistics,
                           const loss_options *options)
{
    return statistics ? loss_run(&dice, job, options, &(dice_state){.scanned = statistics})
                      : REFUSE("statistics", "is NULL");
}

loss_status loss_dice_finish(const loss_dice_job *job, const double *statistics,
                             const loss_options *options)
{
    return statistics ? loss_run(&dice, job, options, &(dice_state){.merged = statistics})
                      : REFUSE("statistics", "is NULL");
}
