/* Linear models on NumPy arrays and CSR matrices. */
#include "blas.h"
#include "call.h"
#include "run.h"

/* Up to here the library's own products are about as fast as a BLAS that knows the CPU, and twice
 * as fast as one that does not. */
#define BLAS_OUTPUTS 1024

static PyStructSequence_Field result_fields[] = {
    {"value", "The reduced loss and the penalty, or with reduction='none' the array of terms."},
    {"grad_weight", "The gradient by W."},
    {"grad_bias", "The gradient by the bias."},
    {"grad_input", "The gradient by X."},
    {"hvp_weight", "W's part of the Hessian times the direction."},
    {"hvp_bias", "The bias's part of the Hessian times the direction."},
    {"prediction", "The activation of the scores."},
    {"total_weight", "What a mean divides by, unless it is given a divisor."},
    {"sum", "The sum of the weighted terms, without the penalty."},
    {0},
};
static PyTypeObject *result_type;

bool init_linear(PyObject *module)
{
    static PyStructSequence_Desc description = {
        "libloss.LinearResult",
        "What linear returns. It unpacks as (value, grad_weight, grad_bias).", result_fields, 3};
    result_type = PyStructSequence_NewType(&description);
    return result_type && PyModule_AddType(module, result_type) == 0;
}

typedef struct arguments {
    PyObject *bias, *offset, *weight_direction, *bias_direction;
    PyObject *out, *bias_out, *input_out;
    double l2;
    bool value, grad, weight_grad, input_grad, predict, accumulate, blas;
} arguments;

typedef struct linear_call {
    call base;
    arguments given;
    loss_linear_job job;
    double value, sum, total_weight;

    PyArray_Descr *dtype;             /* X's, which the model and its derivatives share */
    PyArrayObject *x, *weight, *bias; /* x is NULL if sparse */
    PyObject *terms, *grad_weight, *grad_bias, *grad_input, *hvp_weight, *hvp_bias, *prediction;
} linear_call;

#define ARGUMENT(field, kind)                                         \
    {                                                                 \
#field, KEYWORD_##kind, 0, offsetof(linear_call, given.field) \
    }

static const keyword linear_keywords[] = {
    ARGUMENT(bias, OBJECT),
    ARGUMENT(offset, OBJECT),
    ARGUMENT(weight_direction, OBJECT),
    ARGUMENT(bias_direction, OBJECT),
    ARGUMENT(out, OBJECT),
    ARGUMENT(bias_out, OBJECT),
    ARGUMENT(input_out, OBJECT),
    ARGUMENT(l2, DOUBLE),
    ARGUMENT(value, BOOL),
    ARGUMENT(grad, BOOL),
    ARGUMENT(weight_grad, BOOL),
    ARGUMENT(input_grad, BOOL),
    ARGUMENT(predict, BOOL),
    ARGUMENT(accumulate, BOOL),
    ARGUMENT(blas, BOOL),
    {0},
};

/* A matrix, a vector or a scalar: the last dimension takes stride[1]. */
static loss_input describe(PyArrayObject *array)
{
    loss_input input = {PyArray_DATA(array), type_of_dtype(PyArray_DESCR(array)), 1, {0}};
    for (int d = 0, ndim = PyArray_NDIM(array); d < ndim; d++)
        input.stride[2 - ndim + d] = stride_of(array, d);
    return input;
}

static loss_input describe_contiguous(PyArrayObject *array)
{
    return (loss_input){.data = PyArray_DATA(array), .type = type_of((PyObject *)array)};
}

static bool bind_features(linear_call *c, PyObject *x, PyObject *weight)
{
    const loss_type type = type_of(x);
    if (type != LOSS_FLOAT32 && type != LOSS_FLOAT64)
        x = hold(&c->base, convert("to_features", "(OO)", x, weight));
    if (!x)
        return false;

    loss_linear_job *job = &c->job;
    if (PyTuple_Check(x)) {
        PyArrayObject *values = NULL;
        PyArrayObject *columns = NULL;
        PyArrayObject *row_starts = NULL;
        if (!PyArg_ParseTuple(x, "OOO(nn)", &values, &columns, &row_starts, &job->rows,
                              &job->features))
            return false;
        c->dtype = PyArray_DESCR(values);
        job->nonzeros = PyArray_SIZE(values);
        job->x = describe_contiguous(values);
        job->column = describe_contiguous(columns);
        job->row_start = describe_contiguous(row_starts);
        return true;
    }

    c->x = (PyArrayObject *)x;
    if (PyArray_NDIM(c->x) != 2)
        return fail(PyExc_ValueError, "X must be (rows, features), but has %d dimensions",
                    PyArray_NDIM(c->x));
    c->dtype = PyArray_DESCR(c->x);
    job->rows = PyArray_DIM(c->x, 0);
    job->features = PyArray_DIM(c->x, 1);
    job->x = describe(c->x);
    return true;
}

static PyArrayObject *as_parameter(linear_call *c, PyObject *object, const char *name)
{
    PyArrayObject *array = as_values(&c->base, object, name);
    if (!array || PyArray_TYPE(array) == c->dtype->type_num)
        return array;
    return hold(&c->base, PyArray_CastToType(array, (PyArray_Descr *)Py_NewRef(c->dtype),
                                             PyArray_ISFORTRAN(array)));
}

static bool bind_model(linear_call *c, PyObject *weight)
{
    loss_linear_job *job = &c->job;
    c->weight = as_parameter(c, weight, "W");
    if (!c->weight)
        return false;
    const int ndim = PyArray_NDIM(c->weight);
    const npy_intp x_shape[] = {(npy_intp)job->rows, (npy_intp)job->features};
    if (ndim < 1 || ndim > 2 || PyArray_DIM(c->weight, ndim - 1) != x_shape[1])
        return shape_mismatch("W", c->weight, "X", 2, x_shape,
                              "; W is (outputs, features) or (features,)");
    job->outputs = ndim == 2 ? PyArray_DIM(c->weight, 0) : 1;
    job->weight = describe(c->weight);

    if (c->given.bias) {
        c->bias = as_parameter(c, c->given.bias, "bias");
        if (!c->bias)
            return false;
        if (PyArray_NDIM(c->bias) > 1 || (size_t)PyArray_SIZE(c->bias) != job->outputs)
            return shape_mismatch("bias", c->bias, "W", ndim, PyArray_DIMS(c->weight),
                                  "; expected one value per output");
        job->bias = describe(c->bias);
    }

    const npy_intp scores[] = {x_shape[0], (npy_intp)job->outputs};
    if (!set_batch(&c->base, ndim, scores, -1, false))
        return false;
    plan_layout(&c->base.plan, NULL, NULL);
    return bind_input(&c->base, c->given.offset, "offset", PER_ROW | BROADCAST, &job->offset);
}

static bool bind_direction(linear_call *c, PyObject *object, const char *name, PyArrayObject *like,
                           const char *part, loss_input *to)
{
    if (!object)
        return true;
    if (!like)
        return fail(PyExc_ValueError, "%s needs a %s", name, part);
    PyArrayObject *array = as_parameter(c, object, name);
    if (!array)
        return false;
    if (!PyArray_SAMESHAPE(array, like))
        return shape_mismatch(name, array, part, PyArray_NDIM(like), PyArray_DIMS(like), "");
    *to = describe(array);
    return true;
}

/* A parameter of the model, or X, as far as its derivative has to match it. */
typedef struct part {
    const char *name;
    int ndim;
    const npy_intp *shape;
    bool column_major;
} part;

static part part_of(const char *name, PyArrayObject *array)
{
    return (part){name, PyArray_NDIM(array), PyArray_DIMS(array), PyArray_ISFORTRAN(array)};
}

/* The user's array `given`, or else a new one. */
static bool bind_derivative(linear_call *c, part by, PyObject *given, const char *name,
                            PyObject **result, loss_output *to)
{
    PyArrayObject *array = NULL;
    if (given) {
        array = as_output(&c->base, given, name);
        if (array && (PyArray_NDIM(array) != by.ndim ||
                      !PyArray_CompareLists(PyArray_DIMS(array), by.shape, by.ndim)))
            return shape_mismatch(name, array, by.name, by.ndim, by.shape, "");
        if (array && PyArray_TYPE(array) != c->dtype->type_num)
            return fail(PyExc_TypeError, "%s must have X's dtype, %S", name, c->dtype);
    } else {
        ptrdiff_t stride[2] = {1, 1};
        if (by.ndim == 2)
            stride[by.column_major] = by.shape[!by.column_major];
        array = hold(&c->base, new_array(c->dtype, by.ndim, by.shape, stride));
        if (array && c->given.accumulate)
            memset(PyArray_DATA(array), 0, PyArray_NBYTES(array));
    }
    if (!array)
        return false;
    const loss_input described = describe(array);
    memcpy(to, &described, sizeof described);
    *result = given ? given : (PyObject *)array;
    return true;
}

static bool bind_gradients(linear_call *c)
{
    const arguments *given = &c->given;
    loss_linear_job *job = &c->job;
    const bool by_weight = given->grad && given->weight_grad;
    const bool by_bias = given->grad && c->bias;
    if ((given->out && !by_weight) || (given->bias_out && !by_bias))
        return fail(PyExc_ValueError, "%s is given, but that gradient is not computed",
                    given->out && !by_weight ? "out" : "bias_out");

    const npy_intp x_shape[] = {(npy_intp)job->rows, (npy_intp)job->features};
    const part x = {"X", 2, x_shape, c->x && PyArray_ISFORTRAN(c->x)};
    return (!by_weight || bind_derivative(c, part_of("W", c->weight), given->out, "out",
                                          &c->grad_weight, &job->weight_gradient)) &&
           (!by_bias || bind_derivative(c, part_of("bias", c->bias), given->bias_out, "bias_out",
                                        &c->grad_bias, &job->bias_gradient)) &&
           (!(given->input_grad || given->input_out) ||
            bind_derivative(c, x, given->input_out, "input_out", &c->grad_input, &job->x_gradient));
}

static bool bind_products(linear_call *c)
{
    const arguments *given = &c->given;
    loss_linear_job *job = &c->job;
    if (!given->weight_direction && !given->bias_direction)
        return true;
    return bind_direction(c, given->weight_direction, "weight_direction", c->weight, "W",
                          &job->weight_direction) &&
           bind_direction(c, given->bias_direction, "bias_direction", c->bias, "bias",
                          &job->bias_direction) &&
           bind_derivative(c, part_of("W", c->weight), NULL, NULL, &c->hvp_weight,
                           &job->weight_product) &&
           (!c->bias || bind_derivative(c, part_of("bias", c->bias), NULL, NULL, &c->hvp_bias,
                                        &job->bias_product));
}

static bool bind_loss(linear_call *c, PyObject *name, PyObject *target)
{
    call *base = &c->base;
    loss_linear_job *job = &c->job;
    loss_choice choice;
    operand matched;
    bool is_label = false;
    if (!choose_loss(name, base->activation, &choice) ||
        !match_target(base, target, choice, &matched, &is_label) ||
        !bind_operand(base, &matched, is_label ? &job->label : &job->target) ||
        !bind_options(base, job->outputs))
        return false;
    job->function = choice.function;
    job->activation = choice.activation;
    job->l2 = c->given.l2;
    job->accumulate = c->given.accumulate;

    job->total_weight = &c->total_weight;
    job->sum = c->given.value ? &c->sum : NULL;
    if (c->given.value && base->options.reduction != LOSS_NO_REDUCTION) {
        job->value = &c->value;
    } else if (c->given.value) {
        c->terms =
            (PyObject *)bind_new_output(base, c->dtype, !has_term_per_row(choice), &job->terms);
        if (!c->terms)
            return false;
    }
    return bind_gradients(c) && bind_products(c);
}

static bool run(linear_call *c)
{
    loss_linear_job *job = &c->job;
    if (c->given.predict) {
        c->prediction = (PyObject *)bind_new_output(&c->base, c->dtype, true, &job->prediction);
        if (!c->prediction)
            return false;
    }

    /* A multiply-add costs a small part of what an element of a loss does. */
    const size_t entries = c->x ? job->rows * job->features : job->nonzeros;
    const size_t elements = ((entries + job->features) / 4 + job->rows) * job->outputs;
    const int threads = bind_threads(&c->base, elements);
    if (!threads)
        return false;
    /* BLAS brings its own threads, so a call that asks for fewer than all does without it. */
    if (c->given.blas && job->outputs > BLAS_OUTPUTS && elements >= SMALL_JOB &&
        (!c->base.threads || threads >= default_threads()))
        job->gemm = numpy_gemm();

    PyThreadState *state = release_gil(elements);
    const loss_status status = loss_linear(job, &c->base.options);
    restore_gil(state);
    return check_status(status);
}

/* (loss, X, W, target, options). With `...` for the loss, only predictions are made. */
static PyObject *linear(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    static keyword_set keywords = {.tables = {option_keywords, call_keywords, linear_keywords}};
    if (count != 5 || !PyDict_Check(args[4]))
        return PyErr_Format(PyExc_TypeError, "expected a name, three arrays and a dict");

    linear_call c = {.given = {.value = true, .grad = true, .weight_grad = true, .blas = true},
                     .job = LOSS_INIT(loss_linear_job)};
    begin_call(&c.base);
    if (!parse_keyword_dict(&keywords, args[4], &c) || !bind_features(&c, args[1], args[2]) ||
        !bind_model(&c, args[2]) ||
        !(args[0] == Py_Ellipsis ? choose_activation(c.base.activation, &c.job.activation)
                                 : bind_loss(&c, args[0], args[3])) ||
        !run(&c))
        return end_call(&c.base, NULL);

    PyObject *const fields[] = {
        c.terms ? c.terms : hold_float(&c.base, c.job.value),
        c.grad_weight,
        c.grad_bias,
        c.grad_input,
        c.hvp_weight,
        c.hvp_bias,
        c.prediction,
        hold_float(&c.base, c.job.total_weight),
        hold_float(&c.base, c.job.sum),
    };
    return end_call(&c.base, new_result(result_type, fields, sizeof fields / sizeof(PyObject *)));
}

PyMethodDef linear_methods[] = {
    METHOD("linear", linear, METH_FASTCALL),
    {0},
};
