/* The front for libloss.jax: a handler that XLA calls, without the GIL, on its buffers and threads.
 *
 * The attribute "job" names a signature, as NumPy does, and is "evaluate" by default. "rank" is
 * that of the first input: vmap puts the same number of further dimensions in front of every
 * buffer. Each other attribute is named as a keyword or an output of the signature. An int32 is the
 * position of an argument or a result, and any other is the value itself. A matrix whose name ends
 * in ".T" is read or written transposed. */
#include "core/storage.h"
#include "module.h"
#include "pages.h"
#include "xla.h"

#include <sched.h>
#include <stdatomic.h>

/* ---- XLA's threads --------------------------------------------------------------------------- */

enum {
    RANGES_PER_THREAD = 8,      /* so that the others can make up for one that starts late */
    LEAST_EXAMPLES = 8,         /* fewer would not keep the threads evenly busy */
    EXAMPLE_COST = 256,         /* in elements: about an example's overhead */
    LEAST_WORK = 8 * SMALL_JOB, /* in elements, to repay waking the threads */
};

/* The handler may itself occupy a thread of the pool, so it never waits for a task to start. It
 * takes ranges as its helpers do, and a helper that comes too late only lets go of the loop. */
typedef struct loop {
    loss_task run;
    void *context;
    size_t count, grain;
    atomic_size_t next, done, holders;
} loop;

static void take_ranges(loop *l)
{
    for (size_t begin; (begin = atomic_fetch_add(&l->next, l->grain)) < l->count;) {
        const size_t end = Py_MIN(begin + l->grain, l->count);
        l->run(l->context, begin, end);
        l->done += end - begin;
    }
}

static void let_go(loop *l)
{
    if (--l->holders == 0)
        free(l);
}

static void help(void *l)
{
    take_ranges(l);
    let_go(l);
}

static bool succeeded(const xla_frame *frame, void *error)
{
    if (error)
        frame->api->destroy_error(&(xla_old_error){sizeof(xla_old_error), NULL, error});
    return !error;
}

static void on_xla_threads(void *context, size_t count, loss_task run, void *task_context)
{
    const xla_frame *frame = context;
    int64_t threads = 1;
    succeeded(frame, frame->api->count_threads(
                         &(xla_threads){sizeof(xla_threads), NULL, frame->context, &threads}));
    const size_t members = Py_MIN((size_t)threads, count);
    loop *l = members > 1 ? malloc(sizeof *l) : NULL;
    if (!l) {
        run(task_context, 0, count);
        return;
    }
    *l = (loop){run, task_context, count, 1 + (count - 1) / (RANGES_PER_THREAD * members),
                .holders = members};
    for (size_t i = 1; i < members; i++)
        if (!succeeded(frame, frame->api->schedule(
                                  &(xla_task){sizeof(xla_task), NULL, frame->context, help, l})))
            l->holders--;
    take_ranges(l);
    while (l->done < count)
        sched_yield();
    let_go(l);
}

/* ---- One example ----------------------------------------------------------------------------- */

enum { MOST_ATTRIBUTES = 48, WORD_BYTES = 64 };

typedef struct attribute {
    const field *field;
    const xla_buffer *buffer;
    const xla_scalar *scalar;
    bool is_transposed;
    ptrdiff_t transposed_shape[2];
    char word[WORD_BYTES];
} attribute;

typedef struct request {
    xla_frame *frame;
    const signature *signature;
    attribute attributes[MOST_ATTRIBUTES];
    int count, mapped;     /* mapped: the dimensions that vmap has added */
    bool threads_within;   /* an example, and not the loop over them, gets the threads */
    _Atomic(void *) error; /* the first */
} request;

typedef struct example {
    binding binding;
    bool divides_by_zero;
    int block_count;
    void *blocks[MOST_SLOTS];
} example;

static loss_type type_from(int type)
{
    static const loss_type types[] = {
        [XLA_PRED] = LOSS_BOOL,   [XLA_S32] = LOSS_INT32,    [XLA_S64] = LOSS_INT64,
        [XLA_U8] = LOSS_UINT8,    [XLA_F16] = LOSS_FLOAT16,  [XLA_F32] = LOSS_FLOAT32,
        [XLA_F64] = LOSS_FLOAT64, [XLA_BF16] = LOSS_BFLOAT16};
    return (unsigned)type <= XLA_BF16 ? types[type] : LOSS_DEFAULT_TYPE;
}

/* XLA brings every output, so this serves only copies, which are bytes. */
static void *allocate_bytes(binding *b, array *a, bool Py_UNUSED(zeroed))
{
    example *e = (example *)b;
    a->data = e->blocks[e->block_count++] = aligned_alloc(64, ((size_t)a->shape[0] | 63) + 1);
    if (!a->data && !refuse(b, NULL, "no memory for a copy of %td bytes", a->shape[0]))
        b->failure.status = LOSS_OUT_OF_MEMORY;
    return a->data;
}

/* The part of a buffer that belongs to an example. One that vmap does not map has lengths of 1. */
static void view_example(const request *r, const xla_buffer *buffer, size_t number, array *a)
{
    static const int64_t nothing; /* an empty buffer may have no address */
    a->type = type_from(buffer->type);
    a->ndim = (int)buffer->rank - r->mapped;
    a->shape = (const ptrdiff_t *)buffer->shape + r->mapped; /* JAX has no 32-bit builds */
    a->data = buffer->data ? buffer->data : (char *)&nothing;
    size_t step = 1;
    for (int d = a->ndim - 1; d >= 0; step *= (size_t)a->shape[d--])
        a->stride[d] = (ptrdiff_t)step;
    for (int d = r->mapped - 1; d >= 0; step *= (size_t)buffer->shape[d--]) {
        const size_t length = (size_t)r->frame->results.items[0]->shape[d];
        a->data += (buffer->shape[d] > 1 ? number % length : 0) * step * loss_type_size(a->type);
        number /= length;
    }
}

static void transpose(array *a, const ptrdiff_t *shape)
{
    a->shape = shape;
    a->stride[1] = a->stride[0];
    a->stride[0] = 1;
}

static bool take_attribute(binding *b, const request *r, const attribute *given, size_t number)
{
    const field *f = given->field;
    if (f->kind == FIELD_WORD || f->kind == FIELD_LOSS)
        return set_word(b, f, given->word);
    if (f->kind == FIELD_TOTAL)
        return b->wanted |= f->bit;
    if (f->kind == FIELD_INPUT || f->kind == FIELD_OUTPUT) {
        slot *s = add_slot(b, f, f->keyword ? f->keyword : f->name);
        if (!s)
            return false;
        view_example(r, given->buffer, number, &s->array);
        if (given->is_transposed)
            transpose(&s->array, given->transposed_shape);
        if (f->kind == FIELD_OUTPUT) /* XLA allocates all of a run's temporaries as one block */
            ask_for_huge_pages(&s->array, FRESH_AS_PART);
        return true;
    }
    array a;
    if (given->buffer) {
        view_example(r, given->buffer, number, &a);
    } else {
        a.data = (char *)given->scalar->value;
        a.type = type_from(given->scalar->type);
    }
    if (place_of(b, f) == &b->options.divisor && loss_read_value(a.data, a.type) == 0)
        return ((example *)b)->divides_by_zero = set_number(b, f, 1);
    return f->kind <= FIELD_NEGATIVE ? set_number(b, f, loss_read_value(a.data, a.type))
                                     : set_integer(b, f, loss_read_integer(a.data, a.type));
}

static bool run_example(binding *b, const request *r, size_t number)
{
    begin_binding(b, r->signature);
    b->allocate = allocate_bytes;
    b->options.flags = LOSS_REFUSE_MISTAKES;
    b->options.parallel_for = r->threads_within ? on_xla_threads : NULL;
    b->options.parallel_context = r->frame;
    const attribute *end = r->attributes + r->count;
    for (const attribute *given = r->attributes; given < end; given++)
        if (!take_attribute(b, r, given, number))
            return false;
    /* A count of no tokens is 0. The loss and its gradient are then 0, if the sum is. */
    const bool divides_by_zero = ((example *)b)->divides_by_zero;
    if (divides_by_zero) {
        b->options.gradient_scale = 0;
        b->options.flags |= LOSS_HAS_GRADIENT_SCALE;
    }
    if (!bind_job(b) || !run_job(b))
        return false;

    for (const attribute *given = r->attributes; given < end; given++) {
        if (given->field->kind != FIELD_TOTAL)
            continue;
        if (divides_by_zero && *total_of(b, given->field) != 0)
            return refuse(b, "divisor", "is 0, but the sum is %g", *total_of(b, given->field));
        array a;
        view_example(r, given->buffer, number, &a);
        if (a.type == LOSS_FLOAT64)
            *(double *)a.data = *total_of(b, given->field);
        else
            *(float *)a.data = (float)*total_of(b, given->field);
    }
    return true;
}

static void *new_error(const xla_frame *frame, int code, const char *message)
{
    return frame->api->create_error(&(xla_new_error){sizeof(xla_new_error), NULL, message, code});
}

static void report(request *r, failure *f, size_t number)
{
    const size_t used = strlen(f->message);
    if (r->mapped)
        (void)snprintf(f->message + used, sizeof f->message - used, " (in example %zu of vmap)",
                       number);
    void *error = new_error(
        r->frame, f->status == LOSS_OUT_OF_MEMORY ? XLA_RESOURCE_EXHAUSTED : XLA_INVALID_ARGUMENT,
        f->message);
    void *none = NULL;
    if (!atomic_compare_exchange_strong(&r->error, &none, error))
        succeeded(r->frame, error);
}

static void run_examples(void *context, size_t begin, size_t end)
{
    request *r = context;
    example e;
    for (size_t number = begin; number < end && !r->error; number++) {
        e.block_count = 0;
        e.divides_by_zero = false;
        if (!run_example(&e.binding, r, number))
            report(r, &e.binding.failure, number);
        while (e.block_count > 0)
            free(e.blocks[--e.block_count]);
    }
}

/* ---- The handler ----------------------------------------------------------------------------- */

static void copy_word(char word[WORD_BYTES], const xla_text *text)
{
    const size_t length = Py_MIN(text->length, WORD_BYTES - 1);
    memcpy(word, text->start, length);
    word[length] = '\0';
}

/* Where a number and an array share a keyword, a buffer goes to the array. */
static const field *field_for(const signature *s, const char *name, bool is_buffer)
{
    const field *found = NULL;
    for (const field *f = s->all; f < s->all + s->count; f++) {
        const char *own = f->keyword && f->kind != FIELD_OUTPUT ? f->keyword : f->name;
        if (own[0] == name[0] && strcmp(own, name) == 0 &&
            (!found || (is_buffer && f->kind == FIELD_INPUT)))
            found = f;
    }
    return found;
}

/* NULL if there is none of that name. */
static const signature *signature_for(const xla_attributes *all)
{
    char job[WORD_BYTES] = "evaluate";
    for (int64_t i = 0; i < all->count; i++)
        if (all->kinds[i] == XLA_STRING && all->names[i]->length == strlen("job") &&
            memcmp(all->names[i]->start, "job", strlen("job")) == 0)
            copy_word(job, all->items[i]);
    const signature *s = signatures;
    while (s && !(s->numpy && strcmp(s->numpy, job) == 0))
        s = s->next;
    return s;
}

static bool read_buffer(attribute *given, const xla_frame *frame, int64_t position)
{
    const xla_buffers *list =
        given->field->kind > FIELD_INPUT ? &frame->results : &frame->arguments;
    if (position < 0 || position >= list->count)
        return false;
    const xla_buffer *buffer = given->buffer = list->items[position];
    for (int d = 0; given->is_transposed && d < Py_MIN(buffer->rank, 2); d++)
        given->transposed_shape[d] = buffer->shape[buffer->rank - 1 - d];
    return type_from(buffer->type) && buffer->rank < MAX_DIMENSIONS;
}

/* False for what libloss.jax does not write, as in a program saved by a later release. */
static bool read_attribute(request *r, int64_t index)
{
    const xla_frame *frame = r->frame;
    const int kind = frame->attributes.kinds[index];
    const xla_scalar *scalar = kind == XLA_SCALAR ? frame->attributes.items[index] : NULL;
    const bool is_buffer = scalar && scalar->type == XLA_S32;
    const int64_t position = is_buffer ? loss_read_integer(scalar->value, LOSS_INT32) : 0;
    char name[WORD_BYTES];
    copy_word(name, frame->attributes.names[index]);
    if (strcmp(name, "job") == 0)
        return true;
    if (strcmp(name, "rank") == 0) {
        r->mapped = (int)(frame->arguments.items[0]->rank - position);
        return r->mapped >= 0;
    }

    attribute *given = &r->attributes[r->count++];
    char *suffix = strstr(name, ".T");
    given->is_transposed = suffix;
    if (suffix)
        *suffix = '\0';
    const field *f = given->field = field_for(r->signature, name, is_buffer);
    if (!f || f->kind == FIELD_OBJECT || f->kind > FIELD_TOTAL)
        return false;
    given->scalar = scalar;
    given->buffer = NULL;
    if (f->kind == FIELD_WORD || f->kind == FIELD_LOSS)
        return kind == XLA_STRING && (copy_word(given->word, frame->attributes.items[index]), true);
    return is_buffer ? read_buffer(given, frame, position)
                     : scalar && type_from(scalar->type) && f->kind < FIELD_INPUT;
}

static void *handler(xla_frame *frame)
{
    if (frame->extensions && frame->extensions->type == XLA_METADATA) {
        xla_metadata *metadata = frame->extensions->metadata;
        metadata->version = (xla_version){sizeof(xla_version), NULL, XLA_MAJOR, XLA_MINOR};
        metadata->traits = 0;
        return NULL;
    }

    request r;
    r.frame = frame;
    r.signature = signature_for(&frame->attributes);
    r.count = r.mapped = 0;
    atomic_init(&r.error, NULL);
    bool known = r.signature && frame->attributes.count <= MOST_ATTRIBUTES &&
                 frame->arguments.count > 0 && frame->results.count > 0;
    for (int64_t i = 0; known && i < frame->attributes.count; i++)
        known = read_attribute(&r, i);
    if (!known)
        return new_error(frame, XLA_INVALID_ARGUMENT, "this call was not made by this libloss.jax");

    const xla_buffer *prediction = frame->arguments.items[0];
    size_t examples = 1;
    size_t elements = 1;
    for (int d = 0; d < prediction->rank; d++)
        *(d < r.mapped ? &examples : &elements) *=
            (size_t)(d < r.mapped ? frame->results.items[0] : prediction)->shape[d];
    r.threads_within =
        examples < LEAST_EXAMPLES || examples * (elements + EXAMPLE_COST) < LEAST_WORK;
    if (r.threads_within)
        run_examples(&r, 0, examples);
    else
        on_xla_threads(frame, examples, run_examples, &r);
    return r.error;
}

/* ---- The signatures, for Python to read ------------------------------------------------------ */

/* (the name in the struct, the keyword, the kind, whether it has a value for each row) */
static PyObject *describe_field(const field *f)
{
    const char *kind = f->kind <= FIELD_NEGATIVE ? "number"
                       : f->kind < FIELD_INPUT   ? "setting"
                       : f->kind == FIELD_INPUT  ? "input"
                       : f->kind == FIELD_OUTPUT ? "output"
                                                 : "other";
    return Py_BuildValue("(sssN)", f->name, f->keyword ? f->keyword : f->name, kind,
                         PyBool_FromLong(f->shapes == PER_ROW));
}

/* The job's own fields, without the options that all jobs share. */
static PyObject *describe_signature(const signature *s)
{
    PyObject *fields = PyList_New(0);
    for (int i = 0; fields && s->fields[0][i].name; i++) {
        PyObject *described = describe_field(&s->all[i]);
        if (!described || PyList_Append(fields, described) != 0)
            Py_CLEAR(fields);
        Py_XDECREF(described);
    }
    return fields;
}

bool add_jax_front(PyObject *module)
{
    PyObject *jobs = PyDict_New();
    bool ok = jobs && PyModule_AddObjectRef(module, "job_fields", jobs) == 0;
    for (const signature *s = signatures; ok && s; s = s->next) {
        PyObject *fields = s->numpy ? describe_signature(s) : NULL;
        ok = !s->numpy || (fields && PyDict_SetItemString(jobs, s->numpy, fields) == 0);
        Py_XDECREF(fields);
    }
    Py_XDECREF(jobs);
    return ok && PyModule_AddObject(module, "xla_handler",
                                    PyCapsule_New((void *)handler, NULL, NULL)) == 0;
}
