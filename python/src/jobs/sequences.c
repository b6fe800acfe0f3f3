/* CTC. The binder's batch is the sequences, each a row of one class. */
#include "binder/binding.h"

typedef struct ctc_call {
    loss_ctc_job job;
    int32_t from_logits, batch_first;
} ctc_call;

#define JOB ctc_call

static const field fields[] = {
#include "catalogue/jobs/ctc.def"
    ARGUMENT(INT32, job.blank),
    ARGUMENT(BOOL, from_logits),
    ARGUMENT(BOOL, batch_first),
    DTYPE,
    LENGTH(job.classes, "k"),
    LENGTH(job.labels, "l"),
    {0},
};

static const field concatenated = INPUT(job.label, OWN_AXES, INTEGERS, "l");

static bool prepare(binding *b)
{
    ctc_call *c = job_of(b);
    slot *prediction = first_input(b);
    slot *labels = slot_of(b, &c->job.label);
    if (!labels)
        return REFUSE_TYPE(b, "targets", "is missing");
    if (!match_shape(b, prediction))
        return false;
    const bool batched = prediction->array.ndim == 3;
    c->batch_first &= batched;
    const ptrdiff_t *sequences = &prediction->extent[!c->batch_first];
    c->job.sequences = (size_t)*sequences;
    c->job.frames = (size_t)prediction->extent[c->batch_first];
    c->job.activation = c->from_logits ? LOSS_SOFTMAX : LOSS_IDENTITY;
    set_length(b, 'n', c->job.sequences);
    b->source['n' - 'a'] = prediction;

    c->job.concatenated = batched && labels->array.ndim == 1;
    if (c->job.concatenated && !slot_of(b, &c->job.label_count))
        return REFUSE_TYPE(b, "target_lengths", "is missing, but concatenated targets need it");
    if (c->job.concatenated)
        labels->field = &concatenated;
    b->work *= 8; /* a frame costs far more than its classes, if they are few */
    return set_batch(b, batched, sequences, BY_ELEMENTS);
}

static void swap_first_two(ptrdiff_t *stride)
{
    const ptrdiff_t first = stride[0];
    stride[0] = stride[1];
    stride[1] = first;
}

static loss_status run(binding *b)
{
    ctc_call *c = job_of(b);
    if (c->batch_first) {
        swap_first_two(c->job.prediction.stride);
        swap_first_two(c->job.gradient.stride);
    }
    return loss_ctc(&c->job, &b->options);
}

SIGNATURE(ctc, {.job = LOSS_INIT(loss_ctc_job)}, .numpy = "ctc", .torch = "tensor_ctc",
          .result = "libloss.CTCResult", .fields = {fields}, .prepare = prepare, .run = run)
