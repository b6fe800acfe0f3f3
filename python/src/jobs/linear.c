/* Linear models, on dense and CSR matrices. */
#include "blas.h"
#include "numpy.h"
#include "threads.h"

/* Up to here the library's own products are about as fast as a BLAS that knows the CPU, and twice
 * as fast as one that does not. */
#define BLAS_OUTPUTS 1024

typedef struct linear_call {
    loss_linear_job job;
    int32_t grad, blas;
    PyObject *gemm;
} linear_call;

#define JOB linear_call

/* r: rows, f: features, c: outputs, n: nonzeros, s: row starts. */
static const field fields[] = {
    NAMED_LOSS,
    INPUT(job.x, OWN_AXES, FLOATS, "rf", .keyword = "X"),
    INPUT(job.weight, OWN_AXES, MODEL, "Cf", .keyword = "W",
          .doc = "; W is (outputs, features) or (features,)"),
    INPUT(job.target, PER_ELEMENT | OR_LABELS),
    INPUT(job.label, PER_ROW, INTEGERS, .not_in_numpy = true),
    INPUT(job.row_start, OWN_AXES, INTEGERS, "s", .not_in_numpy = true),
    INPUT(job.column, OWN_AXES, INTEGERS, "n", .not_in_numpy = true),
    INPUT(job.bias, OWN_AXES, MODEL, ".C", .doc = "; expected one value per output"),
    INPUT(job.offset, PER_ROW | BROADCAST),
    INPUT(job.weight_direction, OWN_AXES, MODEL, "Cf"),
    INPUT(job.bias_direction, OWN_AXES, MODEL, ".C"),
    TOTALS(job.),
    OUTPUT(job.terms, PER_TERM, .not_in_numpy = true),
    OUTPUT(job.weight_gradient, OWN_AXES, MODEL, "Cf", "weight_grad", "out", "grad_weight",
           "The gradient by W.", .by_default = true),
    OUTPUT(job.bias_gradient, OWN_AXES, MODEL, ".C", NULL, "bias_out", "grad_bias",
           "The gradient by the bias.", .by_default = true, .not_in_numpy = true),
    OUTPUT(job.x_gradient, OWN_AXES, MODEL, "rf", "input_grad", "input_out", "grad_input",
           "The gradient by X."),
    OUTPUT(job.weight_product, OWN_AXES, MODEL, "Cf", .attribute = "hvp_weight",
           "W's part of the Hessian times the direction.", .not_in_numpy = true),
    OUTPUT(job.bias_product, OWN_AXES, MODEL, ".C", .attribute = "hvp_bias",
           "The bias's part of the Hessian times the direction.", .not_in_numpy = true),
    OUTPUT(job.prediction, PER_ELEMENT, .keyword = "predict", .attribute = "prediction",
           "The activation of the scores."),
    ARGUMENT(NUMBER, job.l2),
    ARGUMENT(BOOL, job.accumulate),
    ARGUMENT(BOOL, grad),
    ARGUMENT(BOOL, blas),
    FIELD(OBJECT, gemm, .not_in_numpy = true),
    ACTIVATION,
    LABELS,
    LENGTH(job.rows, "r"),
    LENGTH(job.features, "f"),
    LENGTH(job.outputs, "c"),
    LENGTH(job.nonzeros, "n"),
    {0},
};

static const field csr_values = INPUT(job.x, OWN_AXES, FLOATS, "n");

/* Makes X an array of float32 or float64, or the three arrays of a CSR matrix. */
static bool convert_features(binding *b)
{
    loss_linear_job *job = job_of(b);
    slot *x = slot_of(b, &job->x);
    const slot *weight = slot_of(b, &job->weight);
    if (!x || !weight || type_of(x->object) == LOSS_FLOAT32 || type_of(x->object) == LOSS_FLOAT64)
        return true;
    PyObject *features = x->object = convert(b, "to_features", x, weight->object);
    if (!features || !PyTuple_Check(features))
        return features != NULL;

    PyObject *columns = NULL;
    PyObject *row_starts = NULL;
    Py_ssize_t shape[2];
    if (!PyArg_ParseTuple(features, "OOO(nn)", &x->object, &columns, &row_starts, shape, shape + 1))
        return false;
    x->field = &csr_values;
    set_length(b, 'r', (size_t)shape[0]);
    set_length(b, 'f', (size_t)shape[1]);
    return add_object(b, field_named(b->signature, "column"), "X's column indices", columns) &&
           add_object(b, field_named(b->signature, "row_start"), "X's row starts", row_starts);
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
    return choose_loss(b, &job->function, &job->activation) &&
           (c->grad || decline(b, &job->weight_gradient)) &&
           ((c->grad && has_bias) || decline(b, &job->bias_gradient));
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
    b->accumulate = c->job.accumulate;

    /* A multiply-add costs a small part of what an element of a loss does. */
    b->work = (b->work + (size_t)weight->extent[1]) / 4 * (size_t)scores[1] + count;
    c->job.gemm_context = c->gemm;
    /* BLAS brings its own threads, so a call that asks for fewer than all does without it. */
    if (c->gemm)
        c->job.gemm = call_gemm;
    else if (c->blas && !b->like_torch && scores[1] > BLAS_OUTPUTS && b->work >= SMALL_JOB &&
             (!b->threads || b->threads >= default_threads()))
        c->job.gemm = numpy_gemm();
    return true;
}

static loss_status run(binding *b)
{
    loss_linear_job *job = job_of(b);
    if (job->row_start.data) {
        loss_input *const parts[] = {&job->x, &job->column, &job->row_start};
        for (int i = 0; i < 3; i++) /* to_features makes them contiguous */
            *parts[i] = (loss_input){.data = parts[i]->data, .type = parts[i]->type};
    }
    return loss_linear(job, &b->options);
}

#define START                                                  \
    {                                                          \
        LOSS_INIT(loss_linear_job), .grad = true, .blas = true \
    }

SIGNATURE(linear, START, .numpy = "linear", .torch = "tensor_linear",
          .result = "libloss.LinearResult", .fields = {fields}, .convert = convert_features,
          .prepare = prepare, .run = run)
