/* loss_gaussian_nll, loss_cosine_embedding and loss_triplet_margin. */
#include "core/structs.h"
#include "families/common/numbers.h"
#include "families/common/weighing.h"
#include "kernels/pairs/table.h"
#include "runtime/chunks.h"

#define PREDICTION_AT(k, name)                                             \
    [PAIR_PREDICTION + (k)] = {name, (k) ? NUMBERS : FLOATS, PER_ELEMENT}, \
                       [PAIR_GRADIENT + (k)] = {name "_gradient", FLOATS, PER_ELEMENT, true}
#define WEIGHTED_TERMS                                                                             \
    [PAIR_WEIGHT] = {"sample_weight", NUMBERS, PER_ROW_OR_ELEMENT}, [PAIR_TERMS] = {               \
                                                                        "terms", FLOATS, PER_TERM, \
                                                                        true}

static const operand gaussian_operands[PAIR_ROLES] = {PREDICTION_AT(0, "mean"),
                                                      PREDICTION_AT(1, "target"),
                                                      PREDICTION_AT(2, "variance"), WEIGHTED_TERMS};
static const operand cosine_operands[PAIR_ROLES] = {
    PREDICTION_AT(0, "first"),
    PREDICTION_AT(1, "second"), [PAIR_SIGN] = {"target", NUMBERS, PER_ROW}, WEIGHTED_TERMS};
static const operand triplet_operands[PAIR_ROLES] = {PREDICTION_AT(0, "anchor"),
                                                     PREDICTION_AT(1, "positive"),
                                                     PREDICTION_AT(2, "negative"), WEIGHTED_TERMS};

static loss_status survey(plan *p)
{
    for (int r = PAIR_PREDICTION; r < PAIR_PREDICTION + MOST_PREDICTIONS; r++)
        if (p->batch.rows > 0 && p->family->operands[r].name && !plan_has(p, r))
            return REFUSE(p->family->operands[r].name, "is NULL");
    return loss_weigh_terms(p, PAIR_WEIGHT, PAIR_TERMS);
}

static loss_status run_on_embeddings(const plan *p, kernel *k, outcome *result)
{
    if (p->batch.rows == 0)
        return LOSS_OK;
    const size_t least_rows = view_is_class_major(leading_view(p)) ? 64 : 1;
    const size_t rows = loss_chunk_length(p->batch.rows, p->batch.classes, MOST_CHUNKS, least_rows);
    return loss_run_work(p, &(work){k, rows, p->batch.classes, p->kernels->pairs->scratch_bytes(p)},
                         result);
}

/* ---- Gaussian NLL ---- */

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
            const double v = value_as_seen(p, PAIR_VARIANCE, row, k);
            if ((floored ? v < 0 : v <= 0) && value_as_seen(p, PAIR_WEIGHT, row, k) != 0)
                return reject_value(p, "variance", PAIR_VARIANCE, row, k, false,
                                    v < 0 ? "must not be negative"
                                          : "without a floor must be positive, also in the mean's "
                                            "type");
        }
    return reject_changed_input();
}

loss_status loss_gaussian_nll(const loss_gaussian_job *job, const loss_options *options)
{
    static const family gaussian = {gaussian_operands, survey, run_gaussian, diagnose_variance};
    loss_gaussian_job spare_job;
    loss_options spare_options;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(CHECK_FIELD(job, variance_floor, BOUNDS_NONNEGATIVE));

    const void *const arrays[PAIR_ROLES] = {&job->mean,
                                            &job->target,
                                            &job->variance,
                                            [PAIR_WEIGHT] = &options->sample_weight,
                                            &job->terms,
                                            &job->mean_gradient,
                                            &job->target_gradient,
                                            &job->variance_gradient};
    const arguments given = {{job->outer, job->classes, job->inner}, PAIR_ROLES, arrays};
    plan p;
    TRY(loss_plan(&gaussian, &job_catalogue[JOB_gaussian_nll], options, &given, TOTALS_OF(job),
                  &p));
    const double least = p.kernels->type == LOSS_FLOAT32 ? FLT_MIN : DBL_MIN;
    p.range[PAIR_VARIANCE] = job->variance_floor >= least ? RANGE_NONNEGATIVE : RANGE_POSITIVE;
    p.state = job;
    return loss_complete(&p, TOTALS_OF(job));
}

/* ---- Cosine embedding ---- */

static loss_status run_cosine(const plan *p, outcome *result)
{
    return run_on_embeddings(p, p->kernels->pairs->cosine_embedding, result);
}

static loss_status diagnose_sign(const plan *p, size_t first_row)
{
    for (size_t row = first_row; row < p->batch.rows; row++)
        if (fabs(value_as_seen(p, PAIR_SIGN, row, 0)) != 1 &&
            value_as_seen(p, PAIR_WEIGHT, row, 0) != 0)
            return reject_value(p, "target", PAIR_SIGN, row, 0, true,
                                "must be 1 for a similar pair, or -1 for a dissimilar one");
    return reject_changed_input();
}

loss_status loss_cosine_embedding(const loss_cosine_job *job, const loss_options *options)
{
    static const family cosine = {cosine_operands, survey, run_cosine, diagnose_sign};
    loss_cosine_job spare_job;
    loss_options spare_options;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(CHECK_FIELD(job, margin, BOUNDS_FINITE));
    if (job->reserved)
        return REFUSE("job", ".reserved is %d, but must be 0", (int)job->reserved);

    const void *const arrays[PAIR_ROLES] = {
        &job->first, &job->second,         [PAIR_SIGN] = &job->target, &options->sample_weight,
        &job->terms, &job->first_gradient, &job->second_gradient};
    const arguments given = {{job->outer, job->classes, job->inner}, PAIR_ROLES, arrays};
    plan p;
    TRY(loss_plan(&cosine, &job_catalogue[JOB_cosine_embedding], options, &given, TOTALS_OF(job),
                  &p));
    p.state = job;
    return loss_complete(&p, TOTALS_OF(job));
}

/* ---- Triplet margin ---- */

static loss_status run_triplet(const plan *p, outcome *result)
{
    return run_on_embeddings(p, p->kernels->pairs->triplet_margin, result);
}

loss_status loss_triplet_margin(const loss_triplet_job *job, const loss_options *options)
{
    static const family triplet = {triplet_operands, survey, run_triplet, NULL};
    loss_triplet_job own;
    loss_options spare_options;
    TRY(READ_STRUCT(job, own));
    TRY(loss_read_options(&options, &spare_options));
    own = *job;
    own.p = own.p == 0 ? 2 : own.p;
    TRY(CHECK_FIELD(&own, p, BOUNDS_UP_TO_INFINITY));
    TRY(CHECK_FIELD(job, margin, BOUNDS_NONNEGATIVE));
    TRY(CHECK_FIELD(job, eps, BOUNDS_FINITE));

    const void *const arrays[PAIR_ROLES] = {&job->anchor,
                                            &job->positive,
                                            &job->negative,
                                            [PAIR_WEIGHT] = &options->sample_weight,
                                            &job->terms,
                                            &job->anchor_gradient,
                                            &job->positive_gradient,
                                            &job->negative_gradient};
    const arguments given = {{job->outer, job->classes, job->inner}, PAIR_ROLES, arrays};
    plan p;
    TRY(loss_plan(&triplet, &job_catalogue[JOB_triplet_margin], options, &given, TOTALS_OF(job),
                  &p));
    p.state = &own;
    return loss_complete(&p, TOTALS_OF(job));
}
