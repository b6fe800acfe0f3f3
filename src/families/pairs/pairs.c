/* loss_gaussian_nll, loss_cosine_embedding and loss_triplet_margin. */
#include "engine/runner.h"
#include "engine/values.h"
#include "engine/weights.h"
#include "kernels/pairs/table.h"
#include "runtime/chunks.h"

#define LEAST_CLASS_MAJOR_ROWS 64 /* in a chunk, so that it reads whole cache lines */

static loss_status survey(plan *p) { return loss_weigh_terms(p, PAIR_WEIGHT, PAIR_TERMS); }

static loss_status run_on_embeddings(const plan *p, kernel *k, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    const size_t least_rows = view_is_class_major(leading_view(p)) ? LEAST_CLASS_MAJOR_ROWS : 1;
    const size_t rows = loss_chunk_length(p->batch.rows, p->batch.classes, MOST_CHUNKS, least_rows);
    return loss_run_work(p, &(work){k, rows, p->batch.classes, p->kernels->pairs->scratch_bytes(p)},
                         result);
}

/* ---- Gaussian NLL ---- */

static loss_status survey_gaussian(plan *p)
{
    const loss_gaussian_job *job = p->job;
    const double least = p->kernels->type == LOSS_FLOAT32 ? FLT_MIN : DBL_MIN;
    p->range[PAIR_VARIANCE] = job->variance_floor >= least ? RANGE_NONNEGATIVE : RANGE_POSITIVE;
    return survey(p);
}

static loss_status run_gaussian(const plan *p, outcome *result)
{
    *result = loss_run_on_elements(p, p->kernels->pairs->gaussian_nll);
    return LOSS_OK;
}

static loss_status diagnose_variance(const plan *p, size_t first_row)
{
    const bool floored = p->range[PAIR_VARIANCE] == RANGE_NONNEGATIVE;
    for (size_t row = first_row; row < p->batch.rows; row++)
        for (size_t k = 0; k < p->batch.classes; k++) {
            const double v = loss_value_as_seen(p, PAIR_VARIANCE, row, k);
            if ((floored ? v < 0 : v <= 0) && loss_value_as_seen(p, PAIR_WEIGHT, row, k) != 0)
                return loss_reject_value(
                    p, PAIR_VARIANCE, (position){row, k},
                    v < 0 ? "must not be negative"
                          : "without a floor must be positive, also in the mean's "
                            "type");
        }
    return loss_reject_changed_input();
}

loss_status loss_gaussian_nll(const loss_gaussian_job *job, const loss_options *options)
{
    static const job_field fields[] = {
#include "catalogue/jobs/gaussian_nll.def"
        {0}};
    static const job_description gaussian = {JOB_SIZE(loss_gaussian_job),
                                             fields,
                                             {"gaussian_nll", .options = REDUCED},
                                             {survey_gaussian, run_gaussian, diagnose_variance}};
    return loss_run(&gaussian, job, options, NULL);
}

/* ---- Cosine embedding ---- */

static loss_status run_cosine(const plan *p, outcome *result)
{
    return run_on_embeddings(p, p->kernels->pairs->cosine_embedding, result);
}

static loss_status diagnose_sign(const plan *p, size_t first_row)
{
    for (size_t row = first_row; row < p->batch.rows; row++)
        if (fabs(loss_value_as_seen(p, PAIR_SIGN, row, 0)) != 1 &&
            loss_value_as_seen(p, PAIR_WEIGHT, row, 0) != 0)
            return loss_reject_value(p, PAIR_SIGN, (position){row},
                                     "must be 1 for a similar pair, or -1 for a dissimilar one");
    return loss_reject_changed_input();
}

loss_status loss_cosine_embedding(const loss_cosine_job *job, const loss_options *options)
{
    static const job_field fields[] = {
#include "catalogue/jobs/cosine_embedding.def"
        {0}};
    static const job_description cosine = {
        JOB_SIZE(loss_cosine_job),
        fields,
        {"cosine_embedding", .options = REDUCED, .traits = IS(per_row)},
        {survey, run_cosine, diagnose_sign}};
    return loss_run(&cosine, job, options, NULL);
}

/* ---- Triplet margin ---- */

static loss_status run_triplet(const plan *p, outcome *result)
{
    return run_on_embeddings(p, p->kernels->pairs->triplet_margin, result);
}

loss_status loss_triplet_margin(const loss_triplet_job *job, const loss_options *options)
{
    static const job_field fields[] = {
#include "catalogue/jobs/triplet_margin.def"
        {0}};
    static const job_description triplet = {
        JOB_SIZE(loss_triplet_job),
        fields,
        {"triplet_margin", .options = REDUCED, .traits = IS(per_row)},
        {survey, run_triplet}};
    return loss_run(&triplet, job, options, NULL);
}
