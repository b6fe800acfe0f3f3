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

/* A hash of the options that decide what the statistics mean, short enough for a double. */
static double fingerprint(const plan *p)
{
    const double options[] = {
        p->parameters.softcap,        p->parameters.inverse_temperature,
        p->parameters.smoothing != 0, plan_has(p, CLASS_WEIGHT),
        plan_has(p, TARGET),          p->ignores ? (double)p->ignore_label : 0.5,
        (double)p->vocabulary};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        uint64_t bits;
        memcpy(&bits, &options[i], sizeof bits);
        hash = (hash ^ hash >> 32 ^ bits ^ bits >> 32) * 0x9E3779B97F4A7C15;
    }
    return (double)(hash >> 11);
}

/* Whether the shards' ranges in the first row, in any order, follow on from 0 to the end. */
static bool covers_vocabulary(const plan *p)
{
    double covered = 0;
    for (size_t found = 0, i = 0; found < p->shards; found++) {
        for (size_t tried = 0; gathered_record(p, i, 0)[SHARD_START] != covered;) {
            if (++tried == p->shards)
                return false;
            i = i + 1 < p->shards ? i + 1 : 0;
        }
        covered = gathered_record(p, i, 0)[SHARD_END];
    }
    return covered == (double)p->vocabulary;
}

static loss_status refuse_ranges(const plan *p, size_t row)
{
    return FAIL(LOSS_INVALID_DATA,
                "the statistics of %zu shards do not cover each of the vocabulary's %zu "
                "classes once in row %zu; check every shard's first_class",
                p->shards, p->vocabulary, row);
}

static loss_status check_statistics(const plan *p)
{
    if (p->rows == 0)
        return LOSS_OK;
    if (!covers_vocabulary(p))
        return refuse_ranges(p, 0);
    const double options = fingerprint(p);
    for (size_t i = 0; i < p->shards; i++) {
        const double *first = gathered_record(p, i, 0);
        for (size_t row = 0; row < p->rows; row++) {
            const double *record = gathered_record(p, i, row);
            if (record[SHARD_START] != first[SHARD_START] || record[SHARD_END] != first[SHARD_END])
                return refuse_ranges(p, row);
            if (record[SHARD_OPTIONS] != options ||
                (plan_has(p, ARG_MAX) && record[BEST_CLASS] < 0))
                return FAIL(
                    LOSS_INVALID_DATA,
                    "shard %zu was scanned with another vocabulary, kind of target, class_weight, "
                    "ignore_label, label_smoothing, softcap, temperature or arg_max",
                    i);
        }
    }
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
    p.wants_sum = p.wants_total_weight = p.finds_divisor = p.checks_first = false;
    TRY(loss_complete(&p, NULL, NULL, NULL));
    const double options_scanned = fingerprint(&p);
    for (size_t row = 0; row < p.rows; row++) {
        double *record = statistics + row * LOSS_SHARD_STATISTICS;
        record[SHARD_START] = (double)p.first_class;
        record[SHARD_END] = (double)(p.first_class + p.classes);
        record[SHARD_OPTIONS] = options_scanned;
    }
    return LOSS_OK;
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
    p.gathered = statistics;
    p.shards = shards;
    TRY(check_statistics(&p));
    return loss_complete(&p, whole_job.value, whole_job.sum, whole_job.total_weight);
}
