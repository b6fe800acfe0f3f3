/* The front for libloss.torch: PyTorch's tensors and threads. The caller allocates the outputs. */
#include "core/storage.h"
#include "dlpack.h"
#include "module.h"
#include "numpy.h"
#include "pages.h"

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
    PyObject *address = NULL;
    char *parallel_for = NULL;
    Py_ssize_t size = 0;
    /* No format may have a #, which Python 3.10 to 3.12 refuse in a module built on 3.13. */
    if (!PyArg_ParseTuple(arguments, "O!OS", &PyType_Type, &type, &capsule, &address) ||
        PyBytes_AsStringAndSize(address, &parallel_for, &size) != 0)
        return NULL;
    const dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (!exchange)
        return NULL;
    if (exchange->major_version != DLPACK_MAJOR_VERSION || size != sizeof torch.parallel_for)
        return PyErr_Format(PyExc_ImportError, "this PyTorch's DLPack interface is not supported");
    torch.tensor_type = (PyTypeObject *)Py_NewRef(type);
    torch.exchange = exchange;
    memcpy((void *)&torch.parallel_for, parallel_for, sizeof torch.parallel_for);
    return Py_NewRef(Py_None);
}

typedef struct wrapped_task {
    loss_task run;
    void *context;
} wrapped_task;

static void run_wrapped_task(int64_t begin, int64_t end, void *context)
{
    const wrapped_task *task = context;
    task->run(task->context, (size_t)begin, (size_t)end);
}

/* torch_parallel_for fails only if a task throws, which C cannot. */
static void on_torch_threads(void *Py_UNUSED(context), size_t count, loss_task run, void *context)
{
    torch.parallel_for(0, (int64_t)count, 1, run_wrapped_task, &(wrapped_task){run, context});
}

static loss_type type_of_tensor(const dlpack_tensor *tensor)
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
    case DLPACK_UINT << 8 | 8:
        return LOSS_UINT8;
    case DLPACK_BOOL << 8 | 8:
        return LOSS_BOOL;
    default:
        return LOSS_DEFAULT_TYPE;
    }
}

static bool view_tensor(PyObject *object, array *a)
{
    dlpack_tensor tensor;
    if (!torch.tensor_type || !PyObject_TypeCheck(object, torch.tensor_type) ||
        torch.exchange->view(object, &tensor) != 0 || tensor.device_type != DLPACK_CPU ||
        tensor.ndim >= MAX_DIMENSIONS)
        return false;
    /* A lazy zero has no memory, and the library would take it for an absent array. */
    static int64_t zero;
    a->data = tensor.data ? tensor.data + tensor.byte_offset : (char *)&zero;
    a->type = type_of_tensor(&tensor);
    a->ndim = tensor.ndim;
    a->shape = (const ptrdiff_t *)tensor.shape; /* PyTorch has no 32-bit builds */
    for (int d = 0; d < a->ndim; d++)
        a->stride[d] = tensor.data ? tensor.strides[d] : 0;
    return a->type != LOSS_DEFAULT_TYPE;
}

/* Whether an upstream gradient is a single 1, maybe broadcast. One that cannot be viewed is not. */
static PyObject *is_one(PyObject *Py_UNUSED(module), PyObject *object)
{
    array a;
    bool single = view_tensor(object, &a);
    PyErr_Clear();
    for (int d = 0; single && d < a.ndim; d++)
        single = a.shape[d] == 1 || (a.shape[d] > 1 && a.stride[d] == 0);
    return PyBool_FromLong(single && loss_read_value(a.data, a.type) == 1);
}

/* For a new, dense tensor, or None. */
static PyObject *advise_huge_pages(PyObject *Py_UNUSED(module), PyObject *object)
{
    array a;
    if (view_tensor(object, &a))
        ask_for_huge_pages(&a, FRESH_ALONE);
    PyErr_Clear();
    return Py_NewRef(Py_None);
}

/* In PyTorch the mean of nothing is NaN, and a float sum that overflows is infinite. */
static PyObject *result_of(binding *b)
{
    const signature *s = b->signature;
    double value = b->wanted & s->value ? *total_of(b, field_at(s, s->value)) : 0;
    if (b->wanted & s->total_weight && b->options.divisor == 0 &&
        *total_of(b, field_at(s, s->total_weight)) == 0)
        value = NAN;
    const bool narrow = first_input(b)->array.type != LOSS_FLOAT64;
    return PyFloat_FromDouble(narrow && isinf((float)value) ? (float)value : value);
}

static PyObject *call_on_tensors(PyObject *self, PyObject *const *values, Py_ssize_t count,
                                 PyObject *names)
{
    call c;
    binding *b = &c.binding;
    bool ok = begin_call(&c, self, values, count, names);
    for (slot *s = b->slots; ok && s < slots_end(b); s++)
        ok = view_tensor(s->object, &s->array) ||
             refuse(b, s->name, "must be a tensor on the CPU, of a type that libloss reads");
    b->like_torch = true;
    b->allocate = allocate_array;
    b->options.parallel_for = on_torch_threads;
    b->wanted |= (b->value ? b->signature->value : 0) |
                 (b->options.reduction == LOSS_MEAN ? b->signature->total_weight : 0);
    return end_call(&c, ok && bind_job(b) && run_call(&c) ? result_of(b) : NULL);
}

bool add_torch_front(PyObject *module)
{
    static PyMethodDef methods[] = {METHOD("bind_torch", bind_torch, METH_VARARGS),
                                    METHOD("is_one", is_one, METH_O),
                                    METHOD("advise_huge_pages", advise_huge_pages, METH_O),
                                    {0}};
    for (const signature *s = signatures; s; s = s->next)
        if (s->torch && !add_entry(module, s, false, call_on_tensors))
            return false;
    return PyModule_AddFunctions(module, methods) == 0;
}
