/* What a loss_dice_job must meet besides the bounds of its fields, and the words for bad data. */
#include "engine/values.h"
#include "families/overlap/overlap.h"

#define LEAVE_OUT_BACKGROUND "pass include_background=False (in C, exclude_background)"

static bool is_ignored_target(const plan *p, size_t row, size_t k)
{
    return p->reduction.ignores && plan_has(p, TARGET) &&
           loss_value_as_seen(p, TARGET, row, k) == (double)p->reduction.ignore_label;
}

static loss_status check_row(const plan *p, int activation, size_t row)
{
    if (is_ignored_row(p, row))
        return LOSS_OK;
    TRY(loss_check_label(p, (position){row}));
    for (size_t k = 0; activation == LOSS_SOFTMAX && k < p->batch.classes; k++)
        if (is_ignored_target(p, row, k))
            return LOSS_OK;
    for (size_t k = 0; k < p->batch.classes; k++) {
        const double t = loss_value_as_seen(p, TARGET, row, k);
        const double z = loss_value_as_seen(p, PREDICTION, row, k);
        if (is_ignored_target(p, row, k))
            continue;
        if (t < 0 || t > 1)
            return loss_reject_value(
                p, TARGET, (position){row, k},
                "must be in [0, 1] or the ignored label; divide a mask of 0 and "
                "255 by 255");
        if (activation == LOSS_IDENTITY && (z < 0 || z > 1))
            return loss_reject_value(
                p, PREDICTION, (position){row, k},
                "a probability must be in [0, 1]; for logits, use the softmax or "
                "the sigmoid activation");
    }
    return LOSS_OK;
}

loss_status loss_diagnose_dice(const plan *p, size_t first_row)
{
    const loss_dice_job *job = p->job;
    for (size_t row = first_row; row < p->batch.rows; row++)
        TRY(check_row(p, job->activation, row));
    return loss_reject_changed_input();
}

loss_status loss_check_dice(job_call *c)
{
    const loss_dice_job *job = c->job;
    if (((const dice_state *)c->state)->scanned) /* a scan writes none of the job's outputs */
        c->totals = (totals){0};
    TRY(check_activation(job->activation));
    if (job->ce_weight != 0 && job->activation == LOSS_IDENTITY)
        return REFUSE("ce_weight", "is %g, but needs logits, with the softmax or the sigmoid",
                      job->ce_weight);
    if (job->squared && job->alpha != job->beta)
        return REFUSE("alpha", "is %g and beta %g, but with squared they must be equal", job->alpha,
                      job->beta);
    if (job->classes == 1 && job->exclude_background)
        return REFUSE(NULL, "with one class, leaving out the background leaves no term");
    if (job->classes == 1 && job->activation == LOSS_SOFTMAX)
        return REFUSE("activation", "is the softmax, which over one class is always 1; for one "
                                    "score of two classes, use the sigmoid");
    return LOSS_OK;
}

loss_status loss_prepare_dice(const job_call *c, plan *p)
{
    const loss_dice_job *job = c->job;
    const bool refuses_zeros = c->options->flags & LOSS_REFUSE_MISTAKES && job->ce_weight != 0 &&
                               job->activation == LOSS_SOFTMAX;
    if (plan_has(p, TARGET) && p->reduction.ignores && (uint64_t)p->reduction.ignore_label <= 1)
        return REFUSE(
            "ignore_label", "is %d, which every mask holds%s", (int)p->reduction.ignore_label,
            p->reduction.ignore_label ? "" : "; to leave out class 0, " LEAVE_OUT_BACKGROUND);
    for (size_t k = 0; plan_has(p, CLASS_WEIGHT) && k < p->batch.classes; k++) {
        const double w = value_as_given(p, CLASS_WEIGHT, 0, k);
        if (!(w >= 0 && w <= DBL_MAX))
            return loss_reject_value(p, CLASS_WEIGHT, (position){0, k},
                                     "must be finite and not negative");
        if (w == 0 && refuses_zeros)
            return REJECT("class_weight", ((location){-1, (int64_t)k, 0}),
                          "is 0, which hides that class from the cross-entropy. To leave the "
                          "background out of Dice's terms, " LEAVE_OUT_BACKGROUND
                          "; to leave out pixels, ignore_index (ignore_label). Neither takes a 0");
    }
    return LOSS_OK;
}
