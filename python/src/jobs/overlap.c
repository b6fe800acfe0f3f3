/* Dice and Tversky, on a whole batch or on a process's part of one. */
#include "binder/binding.h"

typedef struct dice_call {
    loss_dice_job job;
    int32_t include_background;
    double *class_terms;
    double *block;            /* what a part scans into, */
    const double *statistics; /* and the sum of blocks that it finishes from */
} dice_call;

#define JOB dice_call

/* n: samples, c: classes, s: statistics. */
static const field fields[] = {
#include "catalogue/jobs/dice.def"
    OUTPUT(class_terms, OWN_AXES, DOUBLES, "Nc",
           .doc = "The unweighted term of each class, or of each sample and class."),
    ARGUMENT(BOOL, include_background),
    ACTIVATION,
    AXIS,
    DTYPE,
    HOLDS_LABELS,
    {0},
};

static const field part_fields[] = {
    INPUT(statistics, OWN_AXES, DOUBLES, "cs"),
    OUTPUT(block, OWN_AXES, DOUBLES, "cs", .not_in_numpy = true),
    {0},
};

static bool prepare(binding *b)
{
    loss_dice_job *job = job_of(b);
    const array *prediction = &first_input(b)->array;
    if (job->alpha == 0 && job->beta == 0)
        return refuse(b, "alpha", "and beta are both 0, so that no mistake would count");
    job->activation = b->activation;
    job->exclude_background = !((dice_call *)job)->include_background;
    b->options.flags |= LOSS_REFUSE_MISTAKES; /* in PyTorch too, which has no Dice to follow */
    if (!set_batch(b, prediction->ndim, prediction->shape,
                   job->activation == LOSS_SOFTMAX ? BY_ROWS : BY_SAMPLES))
        return false;
    if (b->labels < 0 && b->layout.shape[b->layout.axis] == 1)
        b->labels = false; /* one class has a mask */
    set_length(b, 's', LOSS_DICE_STATISTICS);
    return !job->per_sample || set_samples(b, "per_sample");
}

static bool prepare_scan(binding *b)
{
    b->wanted = bit_of(b, &((dice_call *)job_of(b))->block);
    return prepare(b);
}

static loss_status run(binding *b)
{
    dice_call *c = job_of(b);
    loss_dice_job *job = &c->job;
    job->terms = c->class_terms;
    return c->block        ? loss_dice_scan(job, c->block, &b->options)
           : c->statistics ? loss_dice_finish(job, c->statistics, &b->options)
                           : loss_dice(job, &b->options);
}

#define START                                                       \
    {                                                               \
        .job = LOSS_INIT(loss_dice_job), .include_background = true \
    }

SIGNATURE(dice, START, .numpy = "dice", .torch = "tensor_dice", .result = "libloss.DiceResult",
          .fields = {fields, part_fields}, .prepare = prepare, .run = run)
SIGNATURE(dice_scan, START, .numpy = "dice_scan", .fields = {fields, part_fields},
          .prepare = prepare_scan, .run = run)
