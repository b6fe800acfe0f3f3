/* Losses and activations on NumPy arrays. */
#include "call.h"
#include "run.h"

static PyStructSequence_Field result_fields[] = {
    {"value", "The reduced loss, or with reduction='none' the array of weighted terms."},
    {"grad", "The gradient by the prediction."},
    {"hess", "The Hessian's diagonal or, given a direction, the whole Hessian times that."},
    {"total_weight", "What a mean divides by, unless it is given a divisor."},
    {"sum", "The sum of the weighted terms."},
    {"log_sum_exp", "Each row's log-sum-exp."},
    {"arg_max", "Each row's first class with the largest logit."},
    {0},
};
static PyTypeObject *result_type;

bool init_losses(PyObject *module)
{
    static PyStructSequence_Desc description = {
        "libloss.Result", "What a loss returns. It unpacks as (value, grad).", result_fields, 2};
    result_type = PyStructSequence_NewType(&description);
    return result_type && PyModule_AddType(module, result_type) == 0;
}

/* An output with a value per element. If the user's array does not fold, a new one stands in. */
typedef struct output {
    PyObject *given, *written;
} output;

typedef struct arguments {
    int64_t axis;
    bool value, grad, hess, log_sum_exp, arg_max;
    PyObject *direction, *dtype, *statistics;
    output gradient, hessian;
    loss_shard shard;
} arguments;

typedef struct loss_call {
    call base;
    arguments given;
} loss_call;

#define ARGUMENT(name, field, kind)                               \
    {                                                             \
        name, KEYWORD_##kind, 0, offsetof(loss_call, given.field) \
    }

static const keyword loss_keywords[] = {
    ARGUMENT("axis", axis, INT64),
    ARGUMENT("value", value, BOOL),
    ARGUMENT("grad", grad, BOOL),
    ARGUMENT("hess", hess, BOOL),
    ARGUMENT("log_sum_exp", log_sum_exp, BOOL),
    ARGUMENT("arg_max", arg_max, BOOL),
    ARGUMENT("direction", direction, OBJECT),
    ARGUMENT("dtype", dtype, OBJECT),
    ARGUMENT("out", gradient.given, OBJECT),
    ARGUMENT("hess_out", hessian.given, OBJECT),
    {0},
};

static const keyword shard_keywords[] = {
    ARGUMENT("first_class", shard.first_class, SIZE),
    ARGUMENT("vocabulary", shard.vocabulary, SIZE),
    ARGUMENT("statistics", statistics, OBJECT),
    {0},
};

static const keyword activation_keywords[] = {
    ARGUMENT("axis", axis, INT64),
    ARGUMENT("out", gradient.given, OBJECT),
    CALL_KEYWORD(call, threads, OBJECT),
    {0},
};

/* Every function here takes (name, two arrays, dict of options). */
static bool begin(loss_call *c, keyword_set *keywords, PyObject *const *args, Py_ssize_t count)
{
    begin_call(&c->base);
    c->given =
        (arguments){.axis = -1, .value = true, .grad = true, .shard.size = sizeof(loss_shard)};
    if (count != 4 || !PyDict_Check(args[3]))
        return fail(PyExc_TypeError, "expected a name, two arrays and a dict");
    return parse_keyword_dict(keywords, args[3], c);
}

static bool match_prediction(loss_call *c, PyObject *object, const char *name, bool by_rows,
                             operand *out)
{
    PyArrayObject *array = as_floating(&c->base, object, name);
    return array &&
           set_batch(&c->base, PyArray_NDIM(array), PyArray_DIMS(array), c->given.axis, by_rows) &&
           match_shape(&c->base, array, name, PER_ELEMENT, out);
}

static bool bind_output(call *c, output *out, const char *name, PyArray_Descr *dtype,
                        loss_output *to)
{
    if (out->given) {
        operand user;
        PyArrayObject *array = as_output(c, out->given, name);
        if (!array)
            return false;
        if (PyArray_NDIM(array) != c->ndim)
            return shape_mismatch(name, array, "the prediction", c->ndim, c->plan.shape, "");
        if (!match_shape(c, array, name, PER_ELEMENT, &user))
            return false;
        dtype = PyArray_DESCR(array);
        *to = (loss_output){PyArray_DATA(array), type_of_dtype(dtype), 1, {0}};
        out->written = out->given;
        if (fold_strides(&c->plan, user.stride, to->stride))
            return true;
    }
    out->written = (PyObject *)bind_new_output(c, dtype, true, to);
    return out->written != NULL;
}

/* NULL if the output was not asked for, or with an exception. */
static PyObject *deliver(const output *out)
{
    if (!out->given || out->given == out->written)
        return out->written;
    return PyArray_CopyInto((PyArrayObject *)out->given, (PyArrayObject *)out->written) == 0
               ? out->given
               : NULL;
}

/* ---- Losses ---------------------------------------------------------------------------------- */

typedef struct evaluation {
    loss_job job;
    double value, sum, total_weight;
    PyArrayObject *terms, *log_sum_exp, *arg_max;
} evaluation;

/* Rounding a wide target to float would change a difference that cancels: 1e8 - (1e8 + 1). */
static bool needs_double(loss_choice choice, loss_type target)
{
    return (target == LOSS_FLOAT64 || is_index(target)) &&
           has_trait(choice, IS(residual) | IS(between_logits));
}

static PyArray_Descr *output_dtype(loss_call *c, PyArrayObject *prediction)
{
    PyArray_Descr *dtype = PyArray_DESCR(prediction);
    if (c->given.dtype &&
        !(PyArray_DescrConverter(c->given.dtype, &dtype) && hold(&c->base, dtype)))
        return NULL;
    if (is_floating(type_of_dtype(dtype)))
        return dtype;
    fail(PyExc_TypeError, "dtype must be float16, bfloat16, float32 or float64, not %S", dtype);
    return NULL;
}

static bool bind_arg_max(loss_call *c, evaluation *e)
{
    if (!c->given.arg_max)
        return true;
    PyArray_Descr *dtype = hold(&c->base, PyArray_DescrFromType(NPY_INT64));
    e->arg_max = bind_new_output(&c->base, dtype, false, &e->job.arg_max);
    return e->arg_max != NULL;
}

static bool bind_outputs(loss_call *c, PyArray_Descr *dtype, evaluation *e)
{
    call *base = &c->base;
    arguments *given = &c->given;
    loss_job *job = &e->job;
    const loss_choice choice = {job->function, job->activation};
    job->total_weight = &e->total_weight;
    if (given->value) {
        job->sum = &e->sum;
        if (base->options.reduction != LOSS_NO_REDUCTION)
            job->value = &e->value;
        else
            e->terms = bind_new_output(base, dtype, !has_term_per_row(choice), &job->terms);
    }
    if (given->log_sum_exp && !PyErr_Occurred())
        e->log_sum_exp = bind_new_output(base, dtype, false, &job->log_sum_exp);
    if (PyErr_Occurred() || !bind_arg_max(c, e))
        return false;

    if (given->gradient.given && !given->grad)
        return fail(PyExc_ValueError, "out is the gradient's buffer, but grad is false");
    const bool hess = given->hess || given->hessian.given || given->direction;
    return (!given->grad || bind_output(base, &given->gradient, "out", dtype, &job->gradient)) &&
           (!hess || bind_output(base, &given->hessian, "hess_out", dtype, &job->hessian));
}

/* Chooses the loss, binds everything but the outputs, and returns their dtype. */
static PyArray_Descr *bind_inputs(loss_call *c, PyObject *const *args, bool c_order, loss_job *job)
{
    call *base = &c->base;
    loss_choice choice;
    if (!choose_loss(args[0], base->activation, &choice))
        return NULL;

    operand prediction;
    operand target;
    bool is_label = false;
    const bool by_rows = has_term_per_row(choice) || choice.activation == LOSS_SOFTMAX;
    if (!match_prediction(c, args[1], "prediction", by_rows, &prediction) ||
        !match_target(base, args[2], choice, &target, &is_label))
        return NULL;

    const layout *plan = &base->plan;
    plan_layout(&base->plan, c_order ? NULL : prediction.stride, is_label ? NULL : target.stride);
    *job = (loss_job){.size = sizeof *job,
                      .function = choice.function,
                      .activation = choice.activation,
                      .outer = plan->outer,
                      .classes = plan->classes,
                      .inner = plan->inner};
    const size_t vocabulary = c->given.shard.vocabulary;
    if (!bind_operand(base, &prediction, &job->prediction) ||
        !bind_operand(base, &target, is_label ? &job->label : &job->target) ||
        !bind_input(base, c->given.direction, "direction", PER_ELEMENT, &job->direction) ||
        !bind_options(base, vocabulary ? vocabulary : (size_t)plan->shape[plan->axis]))
        return NULL;
    if (needs_double(choice, job->target.type))
        base->options.flags |= LOSS_DOUBLE_ARITHMETIC;
    return output_dtype(c, prediction.array);
}

static size_t elements_of(const layout *plan) { return plan->outer * plan->classes * plan->inner; }

static PyObject *result_of(loss_call *c, const evaluation *e)
{
    PyObject *const fields[] = {
        e->terms ? (PyObject *)e->terms : hold_float(&c->base, e->job.value),
        deliver(&c->given.gradient),
        deliver(&c->given.hessian),
        hold_float(&c->base, e->job.total_weight),
        hold_float(&c->base, e->job.sum),
        (PyObject *)e->log_sum_exp,
        (PyObject *)e->arg_max,
    };
    return new_result(result_type, fields, sizeof fields / sizeof(PyObject *));
}

/* Sets `*misnumbered` instead of raising, if the message would number the rows in memory order. */
static PyObject *evaluate_in_order(PyObject *const *args, Py_ssize_t count, bool c_order,
                                   bool *misnumbered)
{
    static keyword_set keywords = {.tables = {option_keywords, call_keywords, loss_keywords}};
    loss_call c;
    if (!begin(&c, &keywords, args, count))
        return NULL;

    evaluation e = {0};
    PyArray_Descr *dtype = bind_inputs(&c, args, c_order, &e.job);
    if (!dtype || !bind_outputs(&c, dtype, &e) || !bind_threads(&c.base, elements_of(&c.base.plan)))
        return end_call(&c.base, NULL);

    PyThreadState *state = release_gil(elements_of(&c.base.plan));
    const loss_status status = loss_evaluate(&e.job, &c.base.options);
    restore_gil(state);
    *misnumbered = status == LOSS_INVALID_DATA && c.base.plan.permuted;
    return end_call(&c.base, !*misnumbered && check_status(status) ? result_of(&c, &e) : NULL);
}

static PyObject *evaluate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    bool misnumbered = false;
    PyObject *result = evaluate_in_order(args, count, false, &misnumbered);
    return misnumbered ? evaluate_in_order(args, count, true, &misnumbered) : result;
}

/* ---- Shards ---------------------------------------------------------------------------------- */

static PyObject *shard_scan(loss_call *c, const loss_job *job)
{
    const npy_intp shape[] = {(npy_intp)(job->outer * job->inner), LOSS_SHARD_STATISTICS};
    PyArrayObject *block = hold(&c->base, PyArray_ZEROS(2, shape, NPY_DOUBLE, 0));
    if (!block)
        return NULL;
    PyThreadState *state = release_gil(elements_of(&c->base.plan));
    const loss_status status =
        loss_shard_scan(job, &c->given.shard, PyArray_DATA(block), &c->base.options);
    restore_gil(state);
    return check_status(status) ? Py_NewRef(block) : NULL;
}

static PyObject *shard_finish(loss_call *c, const evaluation *e)
{
    PyArrayObject *blocks =
        hold(&c->base, PyArray_FROM_OTF(c->given.statistics, NPY_DOUBLE, NPY_ARRAY_IN_ARRAY));
    if (!blocks)
        return NULL;
    const npy_intp block[] = {(npy_intp)(e->job.outer * e->job.inner), LOSS_SHARD_STATISTICS};
    if (PyArray_NDIM(blocks) != 3 || !PyArray_CompareLists(PyArray_DIMS(blocks) + 1, block, 2)) {
        shape_mismatch("statistics", blocks, "a shard's block", 2, block,
                       "; expected a stack of them");
        return NULL;
    }
    PyThreadState *state = release_gil(elements_of(&c->base.plan));
    const loss_status status = loss_shard_finish(&e->job, &c->given.shard, PyArray_DIM(blocks, 0),
                                                 PyArray_DATA(blocks), &c->base.options);
    restore_gil(state);
    return check_status(status) ? result_of(c, e) : NULL;
}

/* Rows stay in C order, so that shards agree on it whatever their layouts. */
static PyObject *shard(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    static keyword_set keywords = {
        .tables = {option_keywords, call_keywords, loss_keywords, shard_keywords}};
    loss_call c;
    if (!begin(&c, &keywords, args, count))
        return NULL;

    evaluation e = {0};
    PyArray_Descr *dtype = bind_inputs(&c, args, true, &e.job);
    if (!dtype || !bind_threads(&c.base, elements_of(&c.base.plan)))
        return end_call(&c.base, NULL);
    if (!c.given.statistics)
        return end_call(&c.base, bind_arg_max(&c, &e) ? shard_scan(&c, &e.job) : NULL);
    return end_call(&c.base, bind_outputs(&c, dtype, &e) ? shard_finish(&c, &e) : NULL);
}

/* ---- Activations ----------------------------------------------------------------------------- */

static bool bind_activation(loss_call *c, PyObject *const *args, loss_activation_job *job)
{
    call *base = &c->base;
    operand logit;
    if (!choose_activation(args[0], &job->activation) ||
        !match_prediction(c, args[1], "logits", job->activation != LOSS_SIGMOID, &logit))
        return false;
    plan_layout(&base->plan, logit.stride, NULL);
    job->outer = base->plan.outer;
    job->classes = base->plan.classes;
    job->inner = base->plan.inner;
    return bind_operand(base, &logit, &job->logit) &&
           bind_input(base, args[2] == Py_Ellipsis ? NULL : args[2], "upstream", PER_ELEMENT,
                      &job->upstream) &&
           bind_output(base, &c->given.gradient, "out", PyArray_DESCR(logit.array), &job->output) &&
           bind_threads(base, elements_of(&base->plan));
}

/* The second array is an upstream gradient, or `...` for the activation itself. */
static PyObject *activate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    static keyword_set keywords = {.tables = {activation_keywords}};
    loss_call c;
    loss_activation_job job = LOSS_INIT(loss_activation_job);
    if (!begin(&c, &keywords, args, count) || !bind_activation(&c, args, &job))
        return end_call(&c.base, NULL);

    PyThreadState *state = release_gil(elements_of(&c.base.plan));
    const loss_status status = loss_activate(&job, &c.base.options);
    restore_gil(state);
    return end_call(&c.base, check_status(status) ? Py_XNewRef(deliver(&c.given.gradient)) : NULL);
}

PyMethodDef loss_methods[] = {
    METHOD("evaluate", evaluate, METH_FASTCALL),
    METHOD("shard", shard, METH_FASTCALL),
    METHOD("activate", activate, METH_FASTCALL),
    {0},
};
