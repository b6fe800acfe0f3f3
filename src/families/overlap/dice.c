/* loss_dice and its two halves. With N = I + smooth / 2, E = alpha FP + beta FN and D = N + E, a
 * term is E / D, and its gradient by p is ((1 - t) alpha N - t (beta N + E)) / D^2. If the errors
 * are squared, it is (2 alpha N (p - t) - t E) / D^2. */
#include <stdlib.h>

#include "engine/runner.h"
#include "engine/values.h"
#include "families/overlap/overlap.h"

typedef struct overlap {
    double term, absent, present; /* the last two as in class_slopes */
    bool counts;
} overlap;

static overlap overlap_of(const loss_dice_job *job, const double *sums)
{
    const bool occurs = sums[INTERSECTION] + sums[FALSE_NEGATIVES] != 0;
    const double n = sums[INTERSECTION] + job->smooth / 2;
    const double e = job->alpha * sums[FALSE_POSITIVES] + job->beta * sums[FALSE_NEGATIVES];
    const double d = n + e;
    const bool counts = occurs || !job->skip_absent;
    if (d == 0) /* a true 0/0, unless alpha FP underflowed */
        return (overlap){job->alpha != 0 && sums[FALSE_POSITIVES] != 0, 0, 0, counts};
    if (job->squared)
        return (overlap){e / d, 2 * job->alpha * (n / d) / d, occurs ? e / d / d : 0, counts};
    return (overlap){e / d, job->alpha * (n / d) / d,
                     occurs ? (job->beta * (n / d) + e / d) / d : 0, counts};
}

/* The memory of one call, in one block of zeros. */
typedef struct tables {
    double *sums;         /* CLASS_SUMS for each group and class */
    class_slopes *slopes; /* for each group and class */
    double *statistics;   /* LOSS_DICE_STATISTICS for each class */
    double *weights;      /* for each class, the largest being near 1 */
} tables;

static loss_status make_tables(const plan *p, tables *t)
{
    const size_t classes = p->batch.classes;
    const size_t cells = count_groups(p) * classes;
    const size_t per_cell = CLASS_SUMS + sizeof(class_slopes) / sizeof(double);
    const uint64_t count = (uint64_t)cells * per_cell + classes * (LOSS_DICE_STATISTICS + 1) + 1;
    t->sums = count == (size_t)count ? calloc((size_t)count, sizeof(double)) : NULL;
    if (!t->sums)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate the sums of %zu terms", cells);
    t->slopes = (class_slopes *)(t->sums + cells * CLASS_SUMS);
    t->statistics = t->sums + cells * per_cell;
    t->weights = t->statistics + classes * LOSS_DICE_STATISTICS;
    return LOSS_OK;
}

static void read_weights(const plan *p, double *weights)
{
    double largest = 0;
    for (size_t k = 0; k < p->batch.classes; k++) {
        weights[k] = plan_has(p, CLASS_WEIGHT) ? value_as_given(p, CLASS_WEIGHT, 0, k) : 1;
        largest = weights[k] > largest ? weights[k] : largest;
    }
    for (size_t k = 0; largest > 0 && k < p->batch.classes; k++)
        weights[k] /= largest;
}

/* Adds the groups' sums, and the samples' terms. */
static void summarise(const plan *p, const double *sums, double *statistics)
{
    const loss_dice_job *job = p->job;
    const size_t groups = count_groups(p);
    const size_t classes = p->batch.classes;
    for (size_t k = 0; k < classes; k++) {
        long double total[LOSS_DICE_STATISTICS] = {0};
        for (size_t g = 0; g < groups; g++) {
            const double *own = sums + (g * classes + k) * CLASS_SUMS;
            for (int j = 0; j < CLASS_SUMS; j++)
                total[j] += own[j];
            const overlap o = job->per_sample ? overlap_of(job, own) : (overlap){0};
            total[SAMPLE_TERMS] += o.counts ? o.term : 0;
            total[SAMPLE_COUNT] += o.counts;
        }
        for (int j = 0; j < LOSS_DICE_STATISTICS; j++)
            statistics[k * LOSS_DICE_STATISTICS + j] = (double)total[j];
    }
}

/* A weighted mean, which is 0 if the weights are. */
typedef struct mean {
    long double sum, weight;
} mean;

static void add_to_mean(mean *m, double weight, double sum, double count)
{
    m->sum += weight != 0 && count != 0 ? weight * sum : 0;
    m->weight += weight != 0 ? weight * count : 0;
}

static double over_weight(double x, const mean *m)
{
    return m->weight == 0 ? 0 : x / (double)m->weight;
}

/* slope share. The slope of a class that is hardly predicted may be larger than the kernels can
 * add, so it saturates, and leaves room for a share as large as a loss scaler's. */
static double saturated(const plan *p, double slope, double share)
{
    const double largest = p->kernels->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX;
    const double most = largest / 8 / fmin(fmax(fabs(share), 1), 0x1p32);
    return (slope > most ? most : slope) * share;
}

static double term_weight(const loss_dice_job *job, const tables *t, size_t k)
{
    return k == 0 && job->exclude_background ? 0 : t->weights[k];
}

/* From the whole batch's statistics. With per_sample, the tables have this part's sums. The
 * result's sum is the value, since the plan's divisor is 1. */
static loss_status finish(const plan *p, const tables *t, const double *statistics, outcome *result)
{
    const loss_dice_job *job = p->job;
    const size_t classes = p->batch.classes;
    read_weights(p, t->weights);
    mean terms = {0};
    mean entropy = {0};
    for (size_t k = 0; k < classes; k++) {
        const double *of = statistics + k * LOSS_DICE_STATISTICS;
        const overlap o = overlap_of(job, of);
        add_to_mean(&terms, term_weight(job, t, k), job->per_sample ? of[SAMPLE_TERMS] : o.term,
                    job->per_sample ? of[SAMPLE_COUNT] : o.counts);
        add_to_mean(&entropy, t->weights[k], of[ENTROPY], of[ENTROPY_WEIGHT]);
    }

    const double scale = p->parameters.gradient_scale;
    for (size_t cell = 0, cells = count_groups(p) * classes; cell < cells; cell++) {
        const overlap o =
            overlap_of(job, job->per_sample ? t->sums + cell * CLASS_SUMS
                                            : statistics + cell * LOSS_DICE_STATISTICS);
        if (job->terms)
            job->terms[cell] = o.term;
        const size_t k = cell % classes;
        const double weight = term_weight(job, t, k);
        const double share = over_weight(weight, &terms) * scale;
        if (o.counts && weight != 0)
            t->slopes[cell] =
                (class_slopes){saturated(p, o.absent, share), saturated(p, o.present, share)};
        t->slopes[cell].entropy = job->ce_weight * over_weight(t->weights[k], &entropy) * scale;
    }
    if (plan_has(p, GRADIENT))
        TRY(loss_emit_groups(p, t->slopes, result));
    result->sum = over_weight((double)terms.sum, &terms) +
                  job->ce_weight * over_weight((double)entropy.sum, &entropy);
    return LOSS_OK;
}

static loss_status run_with(const plan *p, const tables *t, outcome *result)
{
    const loss_dice_job *job = p->job;
    dice_state *d = p->state;
    const bool scans = !d->merged || job->per_sample;
    d->kernels.group_rows = job->per_sample ? p->batch.inner : p->batch.rows;
    d->kernels.keeps_exponentials = scans && !d->scanned && job->activation != LOSS_IDENTITY &&
                                    plan_has(p, GRADIENT) &&
                                    view_holds(&p->batch.array[GRADIENT], p->kernels->type);
    if (scans)
        TRY(loss_scan_groups(p, t->sums, result));
    if (result->bad_data)
        return LOSS_OK;
    if (!d->merged)
        summarise(p, t->sums, d->scanned ? d->scanned : t->statistics);
    return d->scanned ? LOSS_OK : finish(p, t, d->merged ? d->merged : t->statistics, result);
}

static loss_status run(const plan *p, outcome *result)
{
    tables t;
    TRY(make_tables(p, &t));
    const loss_status status = run_with(p, &t, result);
    free(t.sums);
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
