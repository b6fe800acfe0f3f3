/* The entry points for a vocabulary that is split over processes. */
#include "engine/values.h"
#include "families/general/planner.h"
#include "kernels/rows/table.h"

/* The arguments besides the job and the options. */
typedef struct shard_call {
    const void *shard;
    shard_state state;
} shard_call;

static loss_status check_shard(job_call *c)
{
    const loss_job *job = c->job;
    const loss_options *options = c->options;
    loss_shard spare;
    const void *given = ((const shard_call *)c->state)->shard;
    TRY(loss_read_struct(&given, "shard", &spare, sizeof spare));
    const loss_shard *shard = given;
    if (job->function != LOSS_CATEGORICAL_CROSS_ENTROPY || job->activation != LOSS_SOFTMAX)
        return REFUSE(NULL,
                      "only softmax cross-entropy has shards, but function is %d and activation %d",
                      (int)job->function, (int)job->activation);
    if (job->direction.data)
        return REFUSE("direction", "does not apply to a shard");
    if (job->entropy.data || options->entropy_weight.data)
        return REFUSE(job->entropy.data ? "entropy" : "entropy_weight",
                      "does not apply to a shard");
    if (shard->reserved)
        return REFUSE("shard", ".reserved is %u, but must be 0", (unsigned)shard->reserved);
    if (shard->vocabulary > INT32_MAX)
        return REFUSE("shard", ".vocabulary is %zu, but the limit is %d", shard->vocabulary,
                      INT32_MAX);
    if (shard->first_class > shard->vocabulary ||
        job->classes > shard->vocabulary - shard->first_class)
        return REFUSE("shard", ".first_class is %zu, so its %zu classes pass the vocabulary of %zu",
                      shard->first_class, job->classes, shard->vocabulary);
    c->first_class = shard->first_class;
    c->vocabulary = shard->vocabulary;
    return loss_check_job(c);
}

static loss_status prepare_shard(const job_call *c, plan *p)
{
    p->shard = &((const shard_call *)c->state)->state;
    TRY(loss_prepare_job(c, p));
    if (p->batch.rows > 0 && !p->shard->scanned && !p->shard->gathered)
        return REFUSE("statistics", "is NULL");
    return LOSS_OK;
}

static uint64_t mix(uint64_t hash, double x)
{
    uint64_t bits;
    x += 0; /* -0 becomes 0 */
    memcpy(&bits, &x, sizeof bits);
    return (hash ^ hash >> 32 ^ bits ^ bits >> 32) * 0x9E3779B97F4A7C15;
}

/* A hash of the options that decide what the statistics mean. */
static uint64_t hash_options(const plan *p)
{
    const double options[] = {p->parameters.softcap,
                              p->parameters.inverse_temperature,
                              smooths_rows(p),
                              plan_has(p, TARGET),
                              p->reduction.ignores ? (double)p->reduction.ignore_label : 0.5,
                              (double)p->batch.vocabulary};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        hash = mix(hash, options[i]);
    /* As floats, in case the shards hold them in different types. */
    for (size_t k = 0; plan_has(p, CLASS_WEIGHT) && k < p->batch.vocabulary; k++)
        hash = mix(hash + 1, (float)value_as_given(p, CLASS_WEIGHT, 0, k));
    return hash;
}

/* A double holds 21 bits of that hash, and the row's label, or 0 for a dense target. */
#define LABEL_BITS 32

static double fingerprint(const plan *p, uint64_t options_hash, size_t row)
{
    const int64_t label = plan_has(p, LABEL) ? label_at(p, row) : 0;
    const uint32_t known = (uint64_t)label < p->batch.vocabulary ? (uint32_t)label : UINT32_MAX;
    return (double)(int64_t)(options_hash >> 43 << LABEL_BITS | known);
}

/* Whether the shards' ranges in the first row, in any order, follow on from 0 to the end. */
static bool covers_vocabulary(const plan *p)
{
    double covered = 0;
    for (size_t found = 0, i = 0; found < p->shard->shards; found++) {
        for (size_t tried = 0; gathered_record(p, i, 0)->start != covered;) {
            if (++tried == p->shard->shards)
                return false;
            i = i + 1 < p->shard->shards ? i + 1 : 0;
        }
        covered = gathered_record(p, i, 0)->end;
    }
    return covered == (double)p->batch.vocabulary;
}

static loss_status refuse_ranges(const plan *p, size_t row)
{
    return FAIL(LOSS_INVALID_DATA, "statistics",
                "of %zu shards do not cover each of the vocabulary's %zu "
                "classes once in row %zu; check every shard's first_class",
                p->shard->shards, p->batch.vocabulary, row);
}

static loss_status refuse_fingerprint(double scanned, double own, size_t shard, size_t row)
{
    if (floor(ldexp(scanned, -LABEL_BITS)) == floor(ldexp(own, -LABEL_BITS)) && scanned != own)
        return REJECT("label", at_row(row),
                      "is not the one that shard %zu was scanned with; every shard "
                      "takes the same labels, numbered over the whole vocabulary",
                      shard);
    return FAIL(LOSS_INVALID_DATA, "statistics",
                "of shard %zu were scanned with another vocabulary, kind of target, class_weight, "
                "ignored label, label_smoothing, softcap, temperature or arg_max",
                shard);
}

static loss_status check_statistics(const plan *p)
{
    if (p->batch.rows > 0 && !covers_vocabulary(p))
        return refuse_ranges(p, 0);
    const uint64_t options_hash = hash_options(p);
    for (size_t row = 0; row < p->batch.rows; row++) {
        const double own = fingerprint(p, options_hash, row);
        for (size_t i = 0; i < p->shard->shards; i++) {
            const shard_record *first = gathered_record(p, i, 0);
            const shard_record *record = gathered_record(p, i, row);
            if (record->start != first->start || record->end != first->end)
                return refuse_ranges(p, row);
            if (record->fingerprint != own || (plan_has(p, BEST_CLASS) && record->best_class < 0))
                return refuse_fingerprint(record->fingerprint, own, i, row);
        }
    }
    return LOSS_OK;
}

/* A scan checks the job's outputs, and writes none. */
static loss_status check_scan(job_call *c)
{
    c->totals = (totals){0};
    return check_shard(c);
}

static loss_status run_scan(const plan *p, outcome *result)
{
    TRY(loss_rows_family.run(p, result));
    const uint64_t options_hash = hash_options(p);
    for (size_t row = 0; row < p->batch.rows; row++) {
        shard_record *record = &p->shard->scanned[row];
        record->start = (double)p->batch.first_class;
        record->end = (double)(p->batch.first_class + p->batch.classes);
        record->fingerprint = fingerprint(p, options_hash, row);
    }
    return LOSS_OK;
}

static loss_status prepare_scan(const job_call *c, plan *p)
{
    static const family scanning = {loss_survey, run_scan, loss_diagnose};
    TRY(prepare_shard(c, p));
    ((shard_call *)c->state)->state.scans_best_class = plan_has(p, BEST_CLASS);
    p->batch.roles &= ~p->batch.outputs;
    p->batch.checks_first = p->reduction.finds_divisor = false;
    p->family = &scanning;
    return LOSS_OK;
}

static loss_status prepare_finish(const job_call *c, plan *p)
{
    TRY(prepare_shard(c, p));
    const size_t shards = p->shard->shards;
    if (shards == 0 || shards > p->batch.vocabulary)
        return REFUSE("shards", "is %zu, but must be from 1 to the vocabulary, %zu", shards,
                      p->batch.vocabulary);
    TRY(loss_check_size((shape){shards, LOSS_SHARD_STATISTICS, p->batch.rows}));
    return check_statistics(p);
}

loss_status loss_shard_scan(const loss_job *job, const loss_shard *shard, double *statistics,
                            const loss_options *options)
{
    static const job_description scan = {JOB_SIZE(loss_job), loss_job_fields, .check = check_scan,
                                         .prepare = prepare_scan};
    return loss_run(&scan, job, options,
                    &(shard_call){shard, {.scanned = (shard_record *)statistics}});
}

loss_status loss_shard_finish(const loss_job *job, const loss_shard *shard, size_t shards,
                              const double *statistics, const loss_options *options)
{
    static const job_description finish = {JOB_SIZE(loss_job), loss_job_fields,
                                           .check = check_shard, .prepare = prepare_finish};
    const shard_state state = {.gathered = (const shard_record *)statistics, .shards = shards};
    return loss_run(&finish, job, options, &(shard_call){shard, state});
}
