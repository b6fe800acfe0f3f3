/* The losses of several predictions. */
#include "binder/binding.h"

#define JOB loss_gaussian_job

static const field gaussian_fields[] = {
#include "catalogue/jobs/gaussian_nll.def"
    DTYPE,
    {0},
};

static bool prepare_gaussian(binding *b)
{
    const array *mean = &first_input(b)->array;
    b->any_axis = b->like_torch;
    return set_batch(b, mean->ndim, mean->shape, b->like_torch ? BY_ELEMENTS : BY_SAMPLES);
}

static loss_status run_gaussian(binding *b)
{
    const JOB *job = job_of(b);
    keep_digits(b, &job->target);
    return loss_gaussian_nll(job, &b->options);
}

SIGNATURE(gaussian, LOSS_INIT(JOB), .numpy = "gaussian_nll", .torch = "tensor_gaussian_nll",
          .result = "libloss.GaussianResult", .fields = {gaussian_fields},
          .prepare = prepare_gaussian, .run = run_gaussian)

#undef JOB
#define JOB loss_cosine_job

static const field cosine_fields[] = {
#include "catalogue/jobs/cosine_embedding.def"
    AXIS,
    DTYPE,
    {0},
};

static loss_status run_cosine(binding *b)
{
    const JOB *job = job_of(b);
    keep_digits(b, &job->second);
    return loss_cosine_embedding(job, &b->options);
}

SIGNATURE(cosine, LOSS_INIT(JOB), .numpy = "cosine_embedding", .torch = "tensor_cosine_embedding",
          .result = "libloss.CosineResult", .fields = {cosine_fields}, .run = run_cosine)

#undef JOB
#define JOB loss_triplet_job

static const field triplet_fields[] = {
#include "catalogue/jobs/triplet_margin.def"
    AXIS,
    DTYPE,
    {0},
};

static loss_status run_triplet(binding *b)
{
    const JOB *job = job_of(b);
    keep_digits(b, &job->positive);
    keep_digits(b, &job->negative);
    return loss_triplet_margin(job, &b->options);
}

SIGNATURE(triplet, LOSS_INIT(JOB), .numpy = "triplet_margin", .torch = "tensor_triplet_margin",
          .result = "libloss.TripletResult", .fields = {triplet_fields}, .run = run_triplet)
