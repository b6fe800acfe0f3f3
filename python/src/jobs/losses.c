/* The catalogue's losses, whole or on a shard of the vocabulary. */
#include "binder/binding.h"

typedef struct loss_call {
    loss_job job;
    loss_shard shard;
    double *block;            /* what a shard scans into, */
    const double *statistics; /* and the stack of blocks that it finishes from */
    size_t shards;
} loss_call;

#define JOB loss_call

static const field fields[] = {
    NAMED_LOSS,
#include "catalogue/jobs/loss.def"
    ACTIVATION, AXIS, DTYPE, HOLDS_LABELS, {0},
};

static const field shard_fields[] = {
    ARGUMENT(SIZE, shard.first_class),
    ARGUMENT(SIZE, shard.vocabulary),
    INPUT(statistics, OWN_AXES, DOUBLES, "krs", .doc = "; expected a stack of the shards' blocks"),
    OUTPUT(block, OWN_AXES, DOUBLES, "rs", .not_in_numpy = true),
    LENGTH(shards, "k"),
    {0},
};

static bool prepare(binding *b)
{
    loss_job *job = job_of(b);
    if (!choose_loss(b, &job->function, &job->activation))
        return false;
    if (slot_of(b, &job->direction))
        b->wanted |= bit_of(b, &job->hessian);

    /* For PyTorch the classes' axis is explicit. */
    const bool by_rows = has_trait(b, IS(per_row)) || job->activation == LOSS_SOFTMAX;
    const batch_form form = b->like_torch && b->axis < 0 ? BY_ELEMENTS
                            : by_rows || b->like_torch   ? BY_ROWS
                                                         : BY_SAMPLES;
    b->any_axis = !by_rows;
    const array *prediction = &first_input(b)->array;
    return set_batch(b, prediction->ndim, prediction->shape, form);
}

/* Rows stay in C order, so that shards agree on it whatever their layouts. */
static bool prepare_shard(binding *b)
{
    loss_call *c = job_of(b);
    slot *statistics = slot_of(b, &c->statistics);
    if (!prepare(b))
        return false;
    if (b->like_torch && !statistics)
        return true;
    b->in_order = true;
    set_length(b, 'r', b->work / b->length['c' - 'a']);
    set_length(b, 's', LOSS_SHARD_STATISTICS);
    if (c->shard.vocabulary)
        set_length(b, 'c', c->shard.vocabulary);
    if (statistics && b->like_torch && statistics->array.ndim == 2)
        statistics->field++;
    if (!slot_of(b, &c->statistics))
        b->wanted = (b->wanted & bit_of(b, &c->job.arg_max)) | bit_of(b, &c->block);
    return true;
}

static loss_status run(binding *b)
{
    const loss_call *c = job_of(b);
    if (has_trait(b, IS(residual) | IS(between_logits)))
        keep_digits(b, &c->job.target);
    if (!b->in_order)
        return loss_evaluate(&c->job, &b->options);
    return slot_of(b, &c->statistics)
               ? loss_shard_finish(&c->job, &c->shard, c->shards, c->statistics, &b->options)
               : loss_shard_scan(&c->job, &c->shard, c->block, &b->options);
}

#define START                                               \
    {                                                       \
        LOSS_INIT(loss_job), .shard = LOSS_INIT(loss_shard) \
    }
#define SHARDED .fields = {fields, shard_fields}, .prepare = prepare_shard, .run = run

SIGNATURE(evaluate, START, .numpy = "evaluate", .result = "libloss.Result", .fields = {fields},
          .prepare = prepare, .run = run)
SIGNATURE(scan, START, .numpy = "shard_scan", SHARDED)
SIGNATURE(finish, START, .numpy = "shard_finish", .torch = "tensor_loss",
          .result = "libloss.Result", SHARDED)
