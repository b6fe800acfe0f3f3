/* The losses of several predictions. */
#include "binder/binding.h"

#define GRADIENT(of, ...)                                                            \
    OUTPUT(of##_gradient, PER_ELEMENT, .keyword = #of "_grad", .buffer = #of "_out", \
           .attribute = "grad_" #of, .doc = "The gradient by the " #of ".", __VA_ARGS__)

/* Rounding a wide input to float would change a difference that cancels: 1e8 - (1e8 + 1). */
static void keep_digits(binding *b, const loss_input *x)
{
    if (x->type == LOSS_FLOAT64 || x->type == LOSS_INT32 || x->type == LOSS_INT64)
        b->options.flags |= LOSS_DOUBLE_ARITHMETIC;
}

#define JOB loss_gaussian_job

static const field gaussian_fields[] = {
    INPUT(mean, PER_ELEMENT, FLOATS),
    INPUT(target, PER_ELEMENT),
    INPUT(variance, PER_ROW | BROADCAST),
    TOTALS(),
    OUTPUT(terms, PER_ELEMENT, .not_in_numpy = true),
    GRADIENT(mean, .by_default = true),
    GRADIENT(variance, .by_default = true),
    GRADIENT(target, ),
    ARGUMENT(BOOL, full),
    ARGUMENT(NUMBER, variance_floor, .keyword = "eps"),
    DTYPE,
    BATCH(outer),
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
    INPUT(first, PER_ELEMENT, FLOATS),
    INPUT(second, PER_ELEMENT),
    INPUT(target, PER_ROW),
    TOTALS(),
    OUTPUT(terms, PER_ROW, .not_in_numpy = true),
    GRADIENT(first, .by_default = true),
    GRADIENT(second, .by_default = true),
    ARGUMENT(NUMBER, margin),
    AXIS,
    DTYPE,
    BATCH(outer),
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
    INPUT(anchor, PER_ELEMENT, FLOATS),
    INPUT(positive, PER_ELEMENT),
    INPUT(negative, PER_ELEMENT),
    TOTALS(),
    OUTPUT(terms, PER_ROW, .not_in_numpy = true),
    GRADIENT(anchor, .by_default = true),
    GRADIENT(positive, .by_default = true),
    GRADIENT(negative, .by_default = true),
    ARGUMENT(NUMBER, margin),
    ARGUMENT(POSITIVE, p),
    ARGUMENT(NUMBER, eps),
    ARGUMENT(BOOL, swap),
    AXIS,
    DTYPE,
    BATCH(outer),
    {0},
};

static loss_status run_triplet(binding *b)
{
    const JOB *job = job_of(b);
    keep_digits(b, &job->positive);
    keep_digits(b, &job->negative);
    return loss_triplet_margin(job, &b->options);
}

#define START                    \
    {                            \
        sizeof(JOB), .margin = 1 \
    }

SIGNATURE(triplet, START, .numpy = "triplet_margin", .torch = "tensor_triplet_margin",
          .result = "libloss.TripletResult", .fields = {triplet_fields}, .run = run_triplet)
