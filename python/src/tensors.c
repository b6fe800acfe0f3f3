/* The library's jobs on PyTorch's tensors and threads, for libloss.torch.
 *
 * A job takes the name of a loss, then fields of the C structs by name, in a dict and as keywords;
 * None leaves one out. The caller allocates the outputs, and gets back the reduced value. */
#include "dlpack.h"
#include "keywords.h"
#include "layout.h"
#include "names.h"
#include "run.h"

#include <math.h>
#include <stddef.h>

/* ---- What PyTorch lends ---------------------------------------------------------------------- */

typedef void (*torch_task)(int64_t begin, int64_t end, void *context);

static struct {
    PyTypeObject *tensor_type;
    const dlpack_exchange *exchange;
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, torch_task, void *context);
} torch;

static PyObject *bind_torch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *type = NULL;
    PyObject *capsule = NULL;
    const char *parallel_for = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O!Oy#", &PyType_Type, &type, &capsule, &parallel_for, &size))
        return NULL;
    const dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (!exchange)
        return NULL;
    if (exchange->major_version != DLPACK_MAJOR_VERSION || size != sizeof torch.parallel_for)
        return PyErr_Format(PyExc_ImportError, "this PyTorch's DLPack interface is not supported");
    torch.tensor_type = (PyTypeObject *)Py_NewRef(type);
    torch.exchange = exchange;
    memcpy((void *)&torch.parallel_for, parallel_for, sizeof torch.parallel_for);
    Py_RETURN_NONE;
}

typedef struct lent_task {
    loss_task run;
    void *context;
} lent_task;

static void run_lent_task(int64_t begin, int64_t end, void *context)
{
    const lent_task *task = context;
    task->run(task->context, (size_t)begin, (size_t)end);
}

/* torch_parallel_for fails only if a task throws, which C cannot. */
static void on_torch_threads(void *Py_UNUSED(context), size_t count, loss_task run, void *context)
{
    torch.parallel_for(0, (int64_t)count, 1, run_lent_task, &(lent_task){run, context});
}

/* ---- Arguments ------------------------------------------------------------------------------- */

/* Those before CLASS_WEIGHT have the batch's shape, or that of its rows. */
typedef enum role {
    PREDICTION,
    TARGET,
    LABEL,
    SAMPLE_WEIGHT,
    POS_WEIGHTS,
    TERMS,
    GRADIENT,
    CLASS_WEIGHT,
    STATISTICS,
    X,
    WEIGHT,
    BIAS,
    X_GRADIENT,
    WEIGHT_GRADIENT,
    BIAS_GRADIENT,
    ROLES
} role;

typedef struct tensor_call {
    loss_options options;
    loss_shard shard;
    loss_choice loss;
    int32_t axis; /* of the classes; negative for a term per element */
    PyObject *gemm;
    PyObject *object[ROLES];
} tensor_call;

#define FIELD(name, kind, field)                    \
    {                                               \
        name, kind, 0, offsetof(tensor_call, field) \
    }
#define TENSOR(name, role) FIELD(name, KEYWORD_OBJECT, object[role])

static const keyword tensor_keywords[] = {
    TENSOR("prediction", PREDICTION),
    TENSOR("target", TARGET),
    TENSOR("label", LABEL),
    TENSOR("sample_weight", SAMPLE_WEIGHT),
    TENSOR("pos_weights", POS_WEIGHTS),
    TENSOR("terms", TERMS),
    TENSOR("gradient", GRADIENT),
    TENSOR("class_weight", CLASS_WEIGHT),
    TENSOR("statistics", STATISTICS),
    TENSOR("x", X),
    TENSOR("weight", WEIGHT),
    TENSOR("bias", BIAS),
    TENSOR("x_gradient", X_GRADIENT),
    TENSOR("weight_gradient", WEIGHT_GRADIENT),
    TENSOR("bias_gradient", BIAS_GRADIENT),
    FIELD("axis", KEYWORD_INT32, axis),
    FIELD("gemm", KEYWORD_OBJECT, gemm),
    FIELD("first_class", KEYWORD_SIZE, shard.first_class),
    FIELD("vocabulary", KEYWORD_SIZE, shard.vocabulary),
    {0},
};

static loss_type type_of(const dlpack_tensor *tensor)
{
    switch (tensor->type_code << 8 | tensor->bits) {
    case DLPACK_FLOAT << 8 | 16:
        return LOSS_FLOAT16;
    case DLPACK_FLOAT << 8 | 32:
        return LOSS_FLOAT32;
    case DLPACK_FLOAT << 8 | 64:
        return LOSS_FLOAT64;
    case DLPACK_BFLOAT << 8 | 16:
        return LOSS_BFLOAT16;
    case DLPACK_INT << 8 | 64:
        return LOSS_INT64;
    case DLPACK_INT << 8 | 32:
        return LOSS_INT32;
    case 1 << 8 | 8: /* uint8 */
    case 6 << 8 | 8: /* bool */
        return LOSS_UINT8;
    default:
        return LOSS_DEFAULT_TYPE;
    }
}

static bool view_tensor(PyObject *object, dlpack_tensor *tensor)
{
    if (!torch.tensor_type || !PyObject_TypeCheck(object, torch.tensor_type))
        return fail(PyExc_TypeError, "expected a tensor, not %.80R", object);
    if (torch.exchange->view(object, tensor) != 0)
        return false;
    bool empty = false;
    for (int d = 0; d < tensor->ndim; d++)
        empty |= tensor->shape[d] == 0;
    if (tensor->data)
        tensor->data += tensor->byte_offset;
    else if (!empty) { /* a lazy zero, which the library would take for an absent array */
        static int64_t zeros[MAX_DIMENSIONS];
        tensor->data = (char *)zeros;
        tensor->strides = zeros;
    }
    return (tensor->device_type == DLPACK_CPU && type_of(tensor) &&
            tensor->ndim < MAX_DIMENSIONS) ||
           fail(PyExc_ValueError, "libloss takes floating and int64 tensors on the CPU");
}

/* Views every tensor that is given. The others keep a null `data`. */
static bool parse(tensor_call *call, dlpack_tensor tensor[ROLES], PyObject *const *values,
                  Py_ssize_t positional, PyObject *names)
{
    static keyword_set set = {.tables = {option_keywords, tensor_keywords}};
    *call = (tensor_call){
        .options = {.size = sizeof call->options, .parallel_for = on_torch_threads},
        .shard = LOSS_INIT(loss_shard),
        .axis = -1,
    };
    if (positional != 2 || !PyDict_Check(values[1]))
        return fail(PyExc_TypeError, "expected the name of a loss, a dict and keywords");
    if (!choose_loss(values[0], NULL, &call->loss) || !parse_keyword_dict(&set, values[1], call) ||
        !parse_keywords(&set, values + 2, names, call))
        return false;
    for (role r = 0; r < ROLES; r++)
        if (call->object[r] && !view_tensor(call->object[r], &tensor[r]))
            return false;
    return true;
}

static loss_input as_input(const dlpack_tensor *tensor, const ptrdiff_t stride[3])
{
    const bool given = tensor->bits != 0;
    return (loss_input){tensor->data, type_of(tensor), given, {stride[0], stride[1], stride[2]}};
}

static loss_output as_output(loss_input array)
{
    const ptrdiff_t *stride = array.stride;
    return (loss_output){
        (void *)array.data, array.type, array.strided, {stride[0], stride[1], stride[2]}};
}

/* A matrix, or a vector over its rows (`first` = 0) or its columns (1). */
static loss_input as_matrix(const dlpack_tensor *tensor, int first)
{
    ptrdiff_t stride[3] = {0};
    for (int d = 0; d < tensor->ndim && first + d < 2; d++)
        stride[first + d] = tensor->strides[d];
    return as_input(tensor, stride);
}

/* In PyTorch the mean of nothing is NaN, and a float sum that overflows is infinite. */
static PyObject *result(const tensor_call *call, int32_t type, double value, double total_weight)
{
    if (call->options.reduction == LOSS_MEAN && call->options.divisor == 0 && total_weight == 0)
        value = NAN;
    return PyFloat_FromDouble(type != LOSS_FLOAT64 && isinf((float)value) ? (float)value : value);
}

/* Whether an upstream gradient is a single 1, maybe broadcast. One that cannot be viewed is not. */
static PyObject *is_one(PyObject *Py_UNUSED(module), PyObject *object)
{
    dlpack_tensor tensor = {0};
    bool single = view_tensor(object, &tensor) && tensor.data;
    PyErr_Clear();
    for (int d = 0; single && d < tensor.ndim; d++)
        single = tensor.shape[d] == 1 || (tensor.shape[d] > 1 && tensor.strides[d] == 0);
    const void *const ones[] = {[LOSS_FLOAT32] = &(float){1},
                                [LOSS_FLOAT64] = &(double){1},
                                [LOSS_BFLOAT16] = &(uint16_t){0x3F80},
                                [LOSS_FLOAT16] = &(uint16_t){0x3C00},
                                [LOSS_UINT8] = NULL};
    const void *one = single ? ones[type_of(&tensor)] : NULL;
    return PyBool_FromLong(one && memcmp(tensor.data, one, tensor.bits / 8) == 0);
}

/* ---- A loss ---------------------------------------------------------------------------------- */

/* A tensor's stride along each of the prediction's dimensions, of which it may lack `missing`. */
static bool broadcast(const dlpack_tensor *tensor, const dlpack_tensor *prediction, int missing,
                      ptrdiff_t *stride)
{
    int own = tensor->ndim;
    bool fits = true;
    stride[prediction->ndim] = 0;
    for (int d = prediction->ndim - 1; d >= 0; d--) {
        const int64_t length = d == missing || own == 0 ? 1 : tensor->shape[--own];
        fits &= length == 1 || length == prediction->shape[d];
        stride[d] = length == 1 ? 0 : tensor->strides[own];
    }
    return (fits && own == 0) ||
           fail(PyExc_ValueError, "a tensor's shape does not fit the input's");
}

/* Describes the arrays with the classes on `axis`, if three strides suffice for each. */
static bool fold(layout *plan, int axis, const dlpack_tensor *tensor,
                 ptrdiff_t stride[][MAX_DIMENSIONS], loss_input *array)
{
    plan->axis = axis;
    plan_layout(plan, stride[PREDICTION], stride[tensor[LABEL].data ? LABEL : TARGET]);
    for (role r = 0; r < CLASS_WEIGHT; r++) {
        ptrdiff_t folded[3] = {0};
        if (tensor[r].data && !fold_strides(plan, stride[r], folded))
            return false;
        array[r] = as_input(&tensor[r], folded);
    }
    return true;
}

/* With a vocabulary the job is a shard's, and `statistics` is the one block that it scans into
 * (rows x LOSS_SHARD_STATISTICS), or the stack of blocks that it finishes from. */
static loss_status evaluate(const loss_job *job, const tensor_call *call,
                            const dlpack_tensor *statistics)
{
    double *blocks = (double *)statistics->data;
    if (!call->shard.vocabulary)
        return loss_evaluate(job, &call->options);
    if (statistics->ndim != 3)
        return loss_shard_scan(job, &call->shard, blocks, &call->options);
    return loss_shard_finish(job, &call->shard, (size_t)statistics->shape[0], blocks,
                             &call->options);
}

/* Gives None if the tensors' strides do not fold, as those of contiguous copies would. */
static PyObject *tensor_loss(PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count,
                             PyObject *names)
{
    tensor_call call;
    dlpack_tensor tensor[ROLES] = {0};
    if (!parse(&call, tensor, values, count, names))
        return NULL;

    const dlpack_tensor *prediction = &tensor[PREDICTION];
    ptrdiff_t stride[CLASS_WEIGHT][MAX_DIMENSIONS];
    for (role r = 0; r < CLASS_WEIGHT; r++) {
        const bool per_row = r == LABEL || r == SAMPLE_WEIGHT || r == TERMS;
        if (!broadcast(&tensor[r], prediction, per_row ? call.axis : -1, stride[r]))
            return NULL;
    }

    /* One more dimension, of length 1, holds the classes when each element is a row. */
    layout plan;
    plan.ndim = prediction->ndim + 1;
    for (int d = 0; d < plan.ndim; d++)
        plan.shape[d] = d < prediction->ndim ? prediction->shape[d] : 1;

    /* A loss with a term per element may take any dimension for its classes. */
    loss_input array[CLASS_WEIGHT];
    int axis = call.axis < 0 ? prediction->ndim : call.axis;
    while (!fold(&plan, axis, tensor, stride, array))
        if (call.axis >= 0 || has_term_per_row(call.loss) || --axis < 0)
            Py_RETURN_NONE;

    double value = 0;
    double total_weight = 0;
    const loss_job job = {
        .size = sizeof job,
        .function = call.loss.function,
        .activation = call.loss.activation,
        .outer = plan.outer,
        .classes = plan.classes,
        .inner = plan.inner,
        .prediction = array[PREDICTION],
        .target = array[TARGET],
        .label = array[LABEL],
        .value = &value,
        .total_weight = call.options.reduction == LOSS_MEAN ? &total_weight : NULL,
        .terms = as_output(array[TERMS]),
        .gradient = as_output(array[GRADIENT]),
    };
    call.options.sample_weight = array[SAMPLE_WEIGHT];
    call.options.pos_weights = array[POS_WEIGHTS];
    call.options.class_weight = as_matrix(&tensor[CLASS_WEIGHT], 1);

    PyThreadState *state = release_gil(plan.outer * plan.classes * plan.inner);
    const loss_status status = evaluate(&job, &call, &tensor[STATISTICS]);
    restore_gil(state);
    return check_status(status) ? result(&call, job.prediction.type, value, total_weight) : NULL;
}

/* ---- A linear model -------------------------------------------------------------------------- */

/* (the bytes spanned, shape, strides) for a rows x columns operand of a product. */
static PyObject *operand(const loss_gemm_job *job, const void *data, bool transposed, size_t rows,
                         size_t columns, size_t leading)
{
    const size_t down = transposed ? 1 : leading;
    const size_t across = transposed ? leading : 1;
    const size_t span = (rows - 1) * down + (columns - 1) * across + 1;
    const size_t item = job->type == LOSS_FLOAT64 ? sizeof(double) : sizeof(float);
    PyObject *bytes = PyMemoryView_FromMemory((char *)data, (Py_ssize_t)(span * item), PyBUF_WRITE);
    return Py_BuildValue("N(nn)(nn)", bytes, rows, columns, down, across);
}

static int call_gemm(void *callable, const loss_gemm_job *job)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *outcome =
        PyObject_CallFunction(callable, "dNNdN", job->alpha,
                              operand(job, job->a, job->transpose_a, job->m, job->k, job->lda),
                              operand(job, job->b, job->transpose_b, job->k, job->n, job->ldb),
                              job->beta, operand(job, job->c, false, job->m, job->n, job->ldc));
    const int failed = outcome == NULL;
    Py_XDECREF(outcome);
    PyGILState_Release(state);
    return failed;
}

static PyObject *tensor_linear(PyObject *Py_UNUSED(module), PyObject *const *values,
                               Py_ssize_t count, PyObject *names)
{
    tensor_call call;
    dlpack_tensor tensor[ROLES] = {0};
    if (!parse(&call, tensor, values, count, names))
        return NULL;
    if (tensor[X].ndim != 2 || tensor[WEIGHT].ndim != 2)
        return PyErr_Format(PyExc_ValueError, "x and weight must be matrices");

    double value = 0;
    double total_weight = 0;
    const loss_linear_job job = {
        .size = sizeof job,
        .function = call.loss.function,
        .activation = call.loss.activation,
        .rows = (size_t)tensor[X].shape[0],
        .features = (size_t)tensor[X].shape[1],
        .outputs = (size_t)tensor[WEIGHT].shape[0],
        .x = as_matrix(&tensor[X], 0),
        .weight = as_matrix(&tensor[WEIGHT], 0),
        .bias = as_matrix(&tensor[BIAS], 1),
        .target = as_matrix(&tensor[TARGET], 0),
        .label = as_matrix(&tensor[LABEL], 0),
        .value = &value,
        .total_weight = &total_weight,
        .terms = as_output(as_matrix(&tensor[TERMS], 0)),
        .x_gradient = as_output(as_matrix(&tensor[X_GRADIENT], 0)),
        .weight_gradient = as_output(as_matrix(&tensor[WEIGHT_GRADIENT], 0)),
        .bias_gradient = as_output(as_matrix(&tensor[BIAS_GRADIENT], 1)),
        .gemm = call.gemm ? call_gemm : NULL,
        .gemm_context = call.gemm,
    };
    call.options.sample_weight = as_matrix(&tensor[SAMPLE_WEIGHT], 0);
    call.options.class_weight = as_matrix(&tensor[CLASS_WEIGHT], 1);

    PyThreadState *state = release_gil(job.rows * (job.features + job.outputs));
    const loss_status status = loss_linear(&job, &call.options);
    restore_gil(state);
    return check_status(status) ? result(&call, job.x.type, value, total_weight) : NULL;
}

PyMethodDef tensor_methods[] = {
    METHOD("bind_torch", bind_torch, METH_VARARGS),
    METHOD("is_one", is_one, METH_O),
    METHOD("tensor_loss", tensor_loss, METH_FASTCALL | METH_KEYWORDS),
    METHOD("tensor_linear", tensor_linear, METH_FASTCALL | METH_KEYWORDS),
    {0},
};
