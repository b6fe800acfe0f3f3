/* The entry points for a vocabulary that is split over processes. */
#include "pipeline.h"

/* Plans a shard's job, and returns that at this version's size. */
static loss_status plan_shard(const loss_job *job, const loss_shard *shard,
                              const double *statistics, const loss_options *options,
                              loss_job *whole_job, plan *p)
{
    loss_shard spare_shard;
    loss_options spare_options;
    TRY(READ_STRUCT(job, *whole_job));
    TRY(READ_STRUCT(shard, spare_shard));
    TRY(loss_read_options(&options, &spare_options));
    if (job != whole_job)
        *whole_job = *job;

    if (job->function != LOSS_CATEGORICAL_CROSS_ENTROPY || job->activation != LOSS_SOFTMAX)
        return REFUSE("only softmax cross-entropy has shards, but function is %d and activation %d",
                      (int)job->function, (int)job->activation);
    if (job->direction.data)
        return REFUSE("direction does not apply to a shard");
    if (shard->reserved)
        return REFUSE("shard.reserved is %u, but must be 0", (unsigned)shard->reserved);
    if (shard->vocabulary > INT32_MAX)
        return REFUSE("shard.vocabulary is %zu, but the limit is %d", shard->vocabulary, INT32_MAX);
    if (shard->first_class > shard->vocabulary ||
        job->classes > shard->vocabulary - shard->first_class)
        return REFUSE("shard.first_class is %zu, so its %zu classes pass the vocabulary of %zu",
                      shard->first_class, job->classes, shard->vocabulary);
    TRY(loss_plan(job, options, shard, p));
    if (p->rows > 0 && !statistics)
        return REFUSE("statistics is NULL");
    return LOSS_OK;
}

loss_status loss_shard_scan(const loss_job *job, const loss_shard *shard, double *statistics,
                            const loss_options *options)
{
    loss_job whole_job;
    plan p;
    TRY(plan_shard(job, shard, statistics, options, &whole_job, &p));
    p.scanned = statistics;
    p.scans_best_class = plan_has(&p, ARG_MAX);
    p.roles &= INPUT_ROLES;
    p.wants_sum = p.wants_total_weight = p.finds_divisor = p.keeps_outputs = false;
    return loss_complete(&p, NULL, NULL, NULL);
}

loss_status loss_shard_finish(const loss_job *job, const loss_shard *shard, size_t shards,
                              const double *statistics, const loss_options *options)
{
    loss_job whole_job;
    plan p;
    TRY(plan_shard(job, shard, statistics, options, &whole_job, &p));
    if (shards == 0 || shards > p.vocabulary)
        return REFUSE("shards is %zu, but must be from 1 to the vocabulary, %zu", shards,
                      p.vocabulary);
    TRY(loss_check_size((shape){shards, LOSS_SHARD_STATISTICS, p.rows}));
    for (size_t row = 0; row < p.rows; row++) {
        double covered = 0;
        for (size_t i = 0; i < shards; i++)
            covered += statistics[(i * p.rows + row) * LOSS_SHARD_STATISTICS + SHARD_CLASSES];
        if (covered != (double)p.vocabulary)
            return FAIL(LOSS_INVALID_DATA,
                        "the statistics of %zu shards cover %g classes of row %zu, but the "
                        "vocabulary is %zu",
                        shards, covered, row, p.vocabulary);
    }
    p.gathered = statistics;
    p.shards = shards;
    return loss_complete(&p, whole_job.value, whole_job.sum, whole_job.total_weight);
}
