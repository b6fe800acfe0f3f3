/* Linear models, on dense and sparse matrices. */
#include "blas.h"
#include "core/storage.h"
#include "numpy.h"
#include "threads.h"

/* Up to here the library's own products are about as fast as a BLAS that knows the CPU, and twice
 * as fast as one that does not. On x86, they are beyond too. */
#define BLAS_OUTPUTS 1024

typedef struct linear_call {
    loss_linear_job job;
    int32_t grad, blas; /* blas: -1 by default */
    PyObject *gemm;
    double *moments; /* the means, and then the variances */
} linear_call;

#define JOB linear_call

static const field fields[] = {
    NAMED_LOSS,
#include "catalogue/jobs/linear.def"
    ARGUMENT(NUMBER, job.l2),
    ARGUMENT(BOOL, grad),
    ARGUMENT(BOOL, blas),
    FIELD(OBJECT, gemm, .not_in_numpy = true),
    ACTIVATION,
    HOLDS_LABELS,
    LENGTH(job.rows, "r"),
    LENGTH(job.features, "f"),
    LENGTH(job.outputs, "c"),
    LENGTH(job.nonzeros, "n"),
    LENGTH(job.teacher_features, "t"),
    {0},
};

static const field sparse_values = INPUT(job.x, OWN_AXES, NUMBERS, "n");
static const field weight_as_it_lies = INPUT(job.weight, OWN_AXES, FLOATS, "Cf");

/* X is an array of float32 or float64, or the Features of _features.py. */
static bool unpack_features(binding *b)
{
    static const char *const names[][2] = {
        {"center", "center"},      {"row_start", "X's row starts"},
        {"column", "X's columns"}, {"column_start", "X's column starts"},
        {"row", "X's rows"},       {"column_x", "X's values by columns"}};
    enum { FIRST_NAMED = 3, NAMED = sizeof names / sizeof *names };
    loss_linear_job *job = job_of(b);
    slot *x = slot_of(b, &job->x);
    slot *weight = slot_of(b, &job->weight);
    if (!x || !PyTuple_Check(x->object))
        return true;
    PyObject *features = x->object;
    if (PyTuple_Size(features) != FIRST_NAMED + NAMED)
        return REFUSE_TYPE(b, "X", "must be an array");
    x->object = PyTuple_GetItem(features, 0);
    const bool doubles = PyTuple_GetItem(features, 1) == Py_True;
    b->type = doubles ? LOSS_FLOAT64 : LOSS_FLOAT32;
    b->options.flags |= doubles ? LOSS_DOUBLE_ARITHMETIC : 0;
    for (int i = 0; i < NAMED; i++) {
        PyObject *part = PyTuple_GetItem(features, FIRST_NAMED + i);
        if (part != Py_None &&
            !add_object(b, field_named(b->signature, names[i][0]), names[i][1], part))
            return false;
    }
    if (!slot_of(b, &job->column) && !slot_of(b, &job->row)) {
        const loss_type type = type_of(x->object);
        if (weight && type == type_of(weight->object) &&
            (type == LOSS_BFLOAT16 || type == LOSS_FLOAT16))
            weight->field = &weight_as_it_lies;
        return true;
    }
    Py_ssize_t shape[2];
    if (!PyArg_ParseTuple(PyTuple_GetItem(features, 2), "nn", shape, shape + 1))
        return false;
    x->field = &sparse_values;
    set_length(b, 'r', (size_t)shape[0]);
    set_length(b, 'f', (size_t)shape[1]);
    return true;
}

static bool decline(binding *b, const loss_output *gradient)
{
    const slot *buffer = slot_of(b, gradient);
    b->wanted &= ~bit_of(b, gradient);
    return !buffer || refuse(b, buffer->name, "is given, but that gradient is not computed");
}

static bool choose_outputs(binding *b, linear_call *c)
{
    loss_linear_job *job = &c->job;
    const bool has_bias = slot_of(b, &job->bias);
    if (!b->loss) {
        job->activation = b->activation;
        b->wanted = bit_of(b, &job->prediction);
        return true;
    }
    if (slot_of(b, &job->bias_direction) && !has_bias)
        return refuse(b, "bias_direction", "needs a bias");
    if (slot_of(b, &job->weight_direction) || slot_of(b, &job->bias_direction))
        b->wanted |=
            bit_of(b, &job->weight_product) | (has_bias ? bit_of(b, &job->bias_product) : 0);
    if (has_bias && b->wanted & bit_of(b, &job->weight_diagonal))
        b->wanted |= bit_of(b, &job->bias_diagonal);
    if (slot_of(b, &job->known_curvature)) {
        const signature *s = b->signature;
        b->wanted &= ~(s->value | s->terms | s->sum | s->total_weight);
        c->grad = false;
    }
    return choose_loss(b, &job->function, &job->activation) &&
           (c->grad || decline(b, &job->weight_gradient)) &&
           ((c->grad && has_bias) || decline(b, &job->bias_gradient));
}

/* New arrays of zeros cost nothing where a sparse X has no column. */
static bool starts_from_zeros(binding *b)
{
    loss_linear_job *job = job_of(b);
    return first_input(b)->field == &sparse_values && b->length['n' - 'a'] < b->length['f' - 'a'] &&
           !slot_of(b, &job->weight_gradient) && !slot_of(b, &job->bias_gradient) &&
           !slot_of(b, &job->x_gradient);
}

/* BLAS brings its own threads, so a call that asks for fewer than all does without it. */
static bool uses_blas(binding *b, const linear_call *c, size_t outputs)
{
    return outputs > BLAS_OUTPUTS && !b->like_torch && b->work >= SMALL_JOB &&
           (c->blas < 0 ? strncmp(loss_isa(), "avx", 3) != 0 : c->blas) &&
           loss_type_size(first_input(b)->array.type) >= sizeof(float) &&
           (!b->threads || b->threads >= default_threads());
}

/* Without a loss, only predictions are made. */
static bool prepare(binding *b)
{
    linear_call *c = job_of(b);
    slot *weight = slot_of(b, &c->job.weight);
    if (!weight)
        return REFUSE_TYPE(b, "W", "is missing");
    if (!match_shape(b, first_input(b)) || !match_shape(b, weight) || !choose_outputs(b, c))
        return false;
    const ptrdiff_t scores[] = {(ptrdiff_t)b->length['r' - 'a'], weight->extent[0]};
    size_t count = 0;
    if (!count_elements(b, "X @ W.T", 2, scores, &count) ||
        !set_batch(b, weight->array.ndim, scores, BY_SAMPLES))
        return false;
    b->source['c' - 'a'] = weight;
    const size_t order = (size_t)weight->extent[1] + (slot_of(b, &c->job.bias) ? 1 : 0);
    set_length(b, 'p', (size_t)scores[1] * order);
    c->job.accumulate |= starts_from_zeros(b);
    b->accumulate = c->job.accumulate;

    /* A multiply-add costs a small part of what an element of a loss does. */
    b->work = (b->work + (size_t)weight->extent[1]) / 4 * (size_t)scores[1] + count;
    if (b->wanted & bit_of(b, &c->job.hessian) && b->work < SMALL_JOB)
        b->work *= b->length['p' - 'a'] / 8 + 1;
    c->job.gemm_context = c->gemm;
    if (c->gemm || uses_blas(b, c, (size_t)scores[1]))
        c->job.gemm = c->gemm ? call_gemm : scipy_gemm();
    return true;
}

static loss_status run(binding *b) { return loss_linear(job_of(b), &b->options); }

#define START                                                \
    {                                                        \
        LOSS_INIT(loss_linear_job), .grad = true, .blas = -1 \
    }

SIGNATURE(linear, START, .numpy = "linear", .torch = "tensor_linear",
          .result = "libloss.LinearResult", .fields = {fields}, .convert = unpack_features,
          .prepare = prepare, .run = run)

/* ---- The features' moments ---- */

static const field moment_fields[] = {
    INPUT(job.x, OWN_AXES, NUMBERS, "rf", .keyword = "X"),
#define JOB_STRUCT loss_linear_job
#include "catalogue/jobs/parts_of_x.def"
#undef JOB_STRUCT
    OUTPUT(moments, OWN_AXES, DOUBLES, "mf", .by_default = true, .not_in_numpy = true),
    LENGTH(job.rows, "r"),
    LENGTH(job.features, "f"),
    LENGTH(job.nonzeros, "n"),
    {0},
};

static bool prepare_moments(binding *b)
{
    set_length(b, 'm', 2);
    return match_shape(b, first_input(b)) &&
           set_batch(b, 1, &(ptrdiff_t){(ptrdiff_t)b->length['r' - 'a']}, BY_SAMPLES);
}

static loss_status run_moments(binding *b)
{
    const linear_call *c = job_of(b);
    return loss_linear_moments(&c->job, c->moments, c->moments + c->job.features, &b->options);
}

SIGNATURE(moments, START, .numpy = "moments", .fields = {moment_fields}, .convert = unpack_features,
          .prepare = prepare_moments, .run = run_moments)
