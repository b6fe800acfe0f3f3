/* SSIM. The binder's batch is the images, and the weights and the terms have an axis of samples. */
#include "binder/binding.h"

#define JOB loss_ssim_job
#define MOST_COLOURS 4 /* red, green, blue and alpha */

static const field fields[] = {
#include "catalogue/jobs/ssim.def"
    ARGUMENT(INT32, window),
    AXIS,
    DTYPE,
    {0},
};

static const field per_sample = OF_BINDING(INPUT, options.sample_weight, .axes = "n");

static bool prepare(binding *b)
{
    JOB *job = job_of(b);
    const array *x = &first_input(b)->array;
    slot *weight = slot_of(b, &b->options.sample_weight);
    if (!slot_of(b, &job->target))
        return REFUSE_TYPE(b, "target", "is missing");
    if (job->data_range == 0)
        return REFUSE_TYPE(
            b, "data_range",
            "is missing: give the largest possible value less the smallest, such as 1 or 255");
    if (job->window == 0)
        return refuse(b, "window", "is 0, but must be odd");
    if (x->ndim != 4 && x->ndim != 5)
        return refuse(b, first_input(b)->name,
                      "has %d dimensions, but a batch of images has 4, and one of volumes 5: the "
                      "samples and the channels need their axes even if they are 1",
                      x->ndim);
    if (!set_batch(b, x->ndim, x->shape, BY_ROWS) || !set_samples(b, "axis"))
        return false;
    const int axis = b->layout.axis;
    const ptrdiff_t *end = x->shape + x->ndim - (axis != 1);
    job->samples = (size_t)x->shape[0];
    job->channels = (size_t)x->shape[axis];
    job->depth = x->ndim == 5 ? (size_t)end[-3] : 0;
    job->height = (size_t)end[-2];
    job->width = (size_t)end[-1];
    if (x->ndim == 5 && job->depth == 0)
        return refuse(b, "depth", "is 0, which is smaller than the window");
    if (axis == 1 && job->width <= MOST_COLOURS && job->width < (size_t)job->window &&
        job->channels >= (size_t)job->window)
        return refuse(b, "width",
                      "is %zu, which is smaller than the window. If the last axis has the "
                      "channels, pass axis=-1",
                      job->width);
    if (weight)
        weight->field = &per_sample;
    b->work *= 8; /* a pixel costs as much as that many elements */
    return true;
}

static loss_status run(binding *b)
{
    const JOB *job = job_of(b);
    keep_digits(b, &job->target);
    return loss_ssim(job, &b->options);
}

#define START                     \
    {                             \
        sizeof(JOB), .window = 11 \
    }

SIGNATURE(ssim, START, .numpy = "ssim", .torch = "tensor_ssim", .result = "libloss.SSIMResult",
          .fields = {fields}, .prepare = prepare, .run = run)
