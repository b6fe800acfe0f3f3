/* The activations by themselves. */
#include "binder/binding.h"

#define JOB loss_activation_job

static const field fields[] = {
    FIELD(WORD, activation, .words = activation_words),
#include "catalogue/jobs/activation.def"
    AXIS,
    {0},
};

static bool prepare(binding *b)
{
    const JOB *job = job_of(b);
    const array *logits = &first_input(b)->array;
    return set_batch(b, logits->ndim, logits->shape,
                     job->activation == LOSS_SIGMOID ? BY_SAMPLES : BY_ROWS);
}

static loss_status run(binding *b) { return loss_activate(job_of(b), &b->options); }

SIGNATURE(activate, LOSS_INIT(JOB), .numpy = "activate", .torch = "tensor_activate",
          .fields = {fields}, .threads_only = true, .prepare = prepare, .run = run)
