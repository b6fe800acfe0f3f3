/* Checks a loss_dice_job, and cuts its two passes into chunks. */
#include <inttypes.h>

#include "core/structs.h"
#include "families/common/numbers.h"
#include "families/overlap/overlap.h"
#include "runtime/chunks.h"

#define MOST_CLASSES ((size_t)1 << 24) /* a float holds every label */
#define SUMMING_CHUNKS 64              /* at most, since each has sums for every class */
#define LEAST_ROWS 512                 /* in a chunk, which then has far more values than sums */

#define LEAVE_OUT_BACKGROUND "pass include_background=False (in C, exclude_background)"

static const operand operands[ROLES] = {
    [PREDICTION] = {"prediction", FLOATS, PER_ELEMENT},
    [TARGET] = {"target", NUMBERS, PER_ELEMENT},
    [CLASS_WEIGHT] = {"class_weight", NUMBERS, PER_CLASS},
    [LABEL] = {"label", LABELS, PER_ROW},
    [GRADIENT] = {"gradient", FLOATS, PER_ELEMENT, true},
};

static bool is_ignored_target(const plan *p, size_t row, size_t k)
{
    return p->reduction.ignores && plan_has(p, TARGET) &&
           value_as_seen(p, TARGET, row, k) == (double)p->reduction.ignore_label;
}

static loss_status check_row(const plan *p, int activation, size_t row)
{
    if (plan_has(p, LABEL)) {
        const view *v = &p->batch.array[LABEL];
        const int64_t label = loss_read_integer(view_at(v, row, 0), v->type);
        if (p->reduction.ignores && label == p->reduction.ignore_label)
            return LOSS_OK;
        if (label < 0 || (uint64_t)label >= p->batch.classes)
            return REJECT("label", at_row(row), "is %" PRId64 ", but must be in [0, %zu)%s", label,
                          p->batch.classes, p->reduction.ignores ? " or the ignored label" : "");
    }
    for (size_t k = 0; activation == LOSS_SOFTMAX && k < p->batch.classes; k++)
        if (is_ignored_target(p, row, k))
            return LOSS_OK;
    for (size_t k = 0; k < p->batch.classes; k++) {
        const double t = value_as_seen(p, TARGET, row, k);
        const double z = value_as_seen(p, PREDICTION, row, k);
        if (is_ignored_target(p, row, k))
            continue;
        if (t < 0 || t > 1)
            return reject_value(p, "target", TARGET, row, k, false,
                                "must be in [0, 1] or the ignored label; divide a mask of 0 and "
                                "255 by 255");
        if (activation == LOSS_IDENTITY && (z < 0 || z > 1))
            return reject_value(p, "prediction", PREDICTION, row, k, false,
                                "a probability must be in [0, 1]; for logits, use the softmax or "
                                "the sigmoid activation");
    }
    return LOSS_OK;
}

static loss_status diagnose(const plan *p, size_t first_row)
{
    const overlap_state *state = p->state;
    for (size_t row = first_row; row < p->batch.rows; row++)
        TRY(check_row(p, state->job->activation, row));
    return reject_changed_input();
}

static loss_status check_numbers(const loss_dice_job *job)
{
    if ((unsigned)job->activation > LOSS_SOFTMAX)
        return REFUSE("activation", "is %d, but a loss takes the identity, a sigmoid or a softmax",
                      (int)job->activation);
    TRY(CHECK_FIELD(job, smooth, BOUNDS_NONNEGATIVE));
    TRY(CHECK_FIELD(job, alpha, BOUNDS_NONNEGATIVE));
    TRY(CHECK_FIELD(job, beta, BOUNDS_NONNEGATIVE));
    TRY(CHECK_FIELD(job, ce_weight, BOUNDS_NONNEGATIVE));
    if (job->ce_weight != 0 && job->activation == LOSS_IDENTITY)
        return REFUSE("ce_weight", "is %g, but needs logits, with the softmax or the sigmoid",
                      job->ce_weight);
    if (job->squared && job->alpha != job->beta)
        return REFUSE("alpha", "is %g and beta %g, but with squared they must be equal", job->alpha,
                      job->beta);
    if (job->classes == 1 && job->exclude_background)
        return REFUSE(NULL, "with one class, leaving out the background leaves no term");
    if (job->classes > MOST_CLASSES)
        return REFUSE("classes", "is %zu, but must be at most %zu", job->classes, MOST_CLASSES);
    if (job->classes == 1 && job->activation == LOSS_SOFTMAX)
        return REFUSE("activation", "is the softmax, which over one class is always 1; for one "
                                    "score of two classes, use the sigmoid");
    return LOSS_OK;
}

static loss_status check_arrays(const plan *p, bool refuses_zeros)
{
    if (plan_has(p, LABEL) && plan_has(p, TARGET))
        return REFUSE("target", "and label are both given");
    if (p->batch.rows > 0 && !plan_has(p, PREDICTION))
        return REFUSE("prediction", "is NULL");
    if (p->batch.rows > 0 && !plan_has(p, LABEL) && !plan_has(p, TARGET))
        return REFUSE("target", "and label are both NULL");
    if (plan_has(p, TARGET) && p->reduction.ignores && (uint64_t)p->reduction.ignore_label <= 1)
        return REFUSE("ignore_label",
                      "is %d, which every mask holds; to leave out class 0, " LEAVE_OUT_BACKGROUND,
                      (int)p->reduction.ignore_label);
    const view *weights = &p->batch.array[CLASS_WEIGHT];
    for (size_t k = 0; plan_has(p, CLASS_WEIGHT) && k < p->batch.classes; k++) {
        const double w = loss_read_value(view_at(weights, 0, k), weights->type);
        if (!(w >= 0 && w <= DBL_MAX))
            return REJECT("class_weight", ((location){-1, (int64_t)k, 0}),
                          "is %g, but must be finite and not negative", w);
        if (w == 0 && refuses_zeros)
            return REJECT("class_weight", ((location){-1, (int64_t)k, 0}),
                          "is 0, which hides that class from the cross-entropy. To leave the "
                          "background out of Dice's terms, " LEAVE_OUT_BACKGROUND
                          "; to leave out pixels, ignore_index (ignore_label). Neither takes a 0");
    }
    return LOSS_OK;
}

loss_status loss_plan_dice(const loss_dice_job *job, const loss_options *options, dice *d)
{
    static const family overlap = {operands, .diagnose = diagnose};
    loss_options spare_options;
    TRY(READ_STRUCT(job, d->job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(check_numbers(job));
    d->job = *job;
    if (job->alpha == 0 && job->beta == 0)
        d->job.alpha = d->job.beta = 0.5;

    const void *const arrays[ROLES] = {
        [PREDICTION] = &job->prediction,
        [TARGET] = &job->target,
        [CLASS_WEIGHT] = &options->class_weight,
        [LABEL] = &job->label,
        [GRADIENT] = &job->gradient,
    };
    const arguments given = {{job->outer, job->classes, job->inner}, ROLES, arrays};
    plan *p = &d->plan;
    TRY(loss_plan(&overlap, &job_catalogue[JOB_dice], options, &given, (totals){0}, p));
    d->groups = job->per_sample ? job->outer : 1;
    d->state = (overlap_state){&d->job, job->per_sample ? p->batch.inner : p->batch.rows};
    p->state = &d->state;
    return check_arrays(p, options->flags & LOSS_REFUSE_MISTAKES && job->ce_weight != 0 &&
                               job->activation == LOSS_SOFTMAX);
}

/* A pass over the rows of `part`, which is the plan or a shorter copy of it. */
static loss_status run_pass(const dice *d, const plan *part, work w)
{
    w.classes = part->batch.classes;
    w.scratch_bytes = part->kernels->overlap->scratch_bytes(part);
    outcome result;
    TRY(loss_run_work(part, &w, &result));
    return result.bad_data ? diagnose(&d->plan, 0) : LOSS_OK;
}

loss_status loss_scan_groups(dice *d, double *sums)
{
    const plan *p = &d->plan;
    if (p->batch.rows == 0)
        return LOSS_OK;
    kernel *scan = p->kernels->overlap->scan;
    const size_t classes = p->batch.classes;
    const size_t rows = d->state.group_rows;
    const size_t cut = loss_chunk_length(rows, classes, SUMMING_CHUNKS, LEAST_ROWS);
    if (divide_up(rows, cut) <= d->groups) { /* whole groups make more chunks */
        d->state.group_sums = sums;
        const size_t groups = loss_chunk_length(d->groups, rows * classes, MOST_CHUNKS, 1);
        return run_pass(d, p, (work){scan, groups * rows});
    }
    plan group = *p;
    group.batch.rows = rows;
    for (size_t g = 0; g < d->groups; g++, sums += classes * CLASS_SUMS) {
        d->state.first_row = g * rows;
        TRY(run_pass(d, &group,
                     (work){scan, cut, .sum_count = classes * CLASS_SUMS, .sums = sums}));
    }
    d->state.first_row = 0;
    return LOSS_OK;
}

loss_status loss_emit_groups(dice *d, const class_slopes *slopes)
{
    const plan *p = &d->plan;
    if (p->batch.rows == 0)
        return LOSS_OK;
    d->state.slopes = slopes;
    const size_t rows = loss_chunk_length(p->batch.rows, p->batch.classes, MOST_CHUNKS, LEAST_ROWS);
    return run_pass(d, p, (work){p->kernels->overlap->emit, rows});
}
