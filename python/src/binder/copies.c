/* Dense copies of the arrays whose strides or type the library cannot take. */
#include "binder/binding.h"
#include "core/storage.h"

typedef struct copy {
    array array;
    ptrdiff_t shape[MAX_DIMENSIONS];
    _Alignas(64) char data[];
} copy;

array *stand_in(binding *b, slot *s, loss_type type)
{
    const layout *plan = &b->plan;
    const bool in_batch = s->field->shapes != OWN_AXES;
    copy dense = {.array = {.type = type, .ndim = in_batch ? plan->ndim : 3}};
    memcpy(dense.shape, in_batch ? plan->shape : s->extent, dense.array.ndim * sizeof(ptrdiff_t));
    if (in_batch) {
        const bool per_element = s->array.stride[plan->axis] != 0;
        dense_strides(plan, per_element, dense.array.stride);
        dense.shape[plan->axis] = per_element ? plan->shape[plan->axis] : 1;
    } else {
        const bool c_order = s->field->content == DOUBLES;
        dense_like(s->extent, c_order ? NULL : s->array.stride, dense.array.stride);
    }

    size_t count = 0;
    if (!count_elements(b, s->name, dense.array.ndim, dense.shape, &count))
        return NULL;
    const ptrdiff_t bytes = (ptrdiff_t)(sizeof dense + count * loss_type_size(type));
    array memory = {NULL, LOSS_UINT8, 1, &bytes, {1}};
    if (!b->allocate(b, &memory, accumulates(b, s->field)))
        return NULL;
    s->copy = memcpy(memory.data, &dense, sizeof dense);
    s->copy->array.data = s->copy->data;
    return &s->copy->array;
}

typedef struct line {
    char *data;
    loss_type type;
    ptrdiff_t step; /* in bytes */
} line;

static inline __attribute__((always_inline)) void convert(line to, line from, ptrdiff_t count,
                                                          bool add)
{
    for (ptrdiff_t i = 0; i < count; i++, to.data += to.step, from.data += from.step) {
        double x = loss_read_value(from.data, from.type);
        x = add ? x + loss_read_value(to.data, to.type) : x;
        if (to.type == LOSS_FLOAT32)
            *(stored_float *)to.data = (float)x;
        else if (to.type == LOSS_FLOAT64)
            *(stored_double *)to.data = x;
        else
            *(stored_int64 *)to.data =
                fabs(x) < 0x1p63 && (double)(int64_t)x == x ? (int64_t)x : NO_LABEL;
    }
}

static inline __attribute__((always_inline)) void move(line to, line from, ptrdiff_t count,
                                                       size_t size)
{
    for (ptrdiff_t i = 0; i < count; i++)
        memcpy(to.data + i * to.step, from.data + i * from.step, size);
}

/* The common cases are spelled with constants, which compilers vectorise. */
static void copy_line(line to, line from, ptrdiff_t count, bool add)
{
    const size_t size = loss_type_size(to.type);
    const bool dense =
        to.step == (ptrdiff_t)size && from.step == (ptrdiff_t)loss_type_size(from.type);
    if (!add && dense && to.type == LOSS_FLOAT32 && from.type == LOSS_FLOAT64)
        convert((line){to.data, LOSS_FLOAT32, 4}, (line){from.data, LOSS_FLOAT64, 8}, count, false);
    else if (!add && dense && to.type == LOSS_FLOAT64 && from.type == LOSS_FLOAT32)
        convert((line){to.data, LOSS_FLOAT64, 8}, (line){from.data, LOSS_FLOAT32, 4}, count, false);
    else if (add || to.type != from.type)
        convert(to, from, count, add);
    else if (dense)
        memcpy(to.data, from.data, (size_t)count * size);
    else if (size == 4)
        move(to, from, count, 4);
    else if (size == 8)
        move(to, from, count, 8);
    else
        move(to, from, count, size);
}

/* Walks the copy's memory in order: a line along its fastest dimension, then the next line. */
static void transfer(const copy *c, const array *to, const array *from, bool add)
{
    int order[MAX_DIMENSIONS] = {0};
    int count = 0;
    for (int d = 0; d < c->array.ndim; d++) {
        if (c->shape[d] == 0)
            return;
        int at = count;
        for (; c->shape[d] > 1 && at > 0 && c->array.stride[order[at - 1]] > c->array.stride[d];
             at--)
            order[at] = order[at - 1];
        if (c->shape[d] > 1)
            order[at] = d, count++;
    }

    const ptrdiff_t to_size = (ptrdiff_t)loss_type_size(to->type);
    const ptrdiff_t from_size = (ptrdiff_t)loss_type_size(from->type);
    line target = {to->data, to->type, to->stride[order[0]] * to_size};
    line source = {from->data, from->type, from->stride[order[0]] * from_size};
    ptrdiff_t index[MAX_DIMENSIONS] = {0};
    for (ptrdiff_t step = 1; step > 0;) {
        copy_line(target, source, c->shape[order[0]], add);
        step = 0;
        for (int i = 1; i < count && step <= 0; i++) {
            const int d = order[i];
            step = index[d] + 1 < c->shape[d] ? 1 : -index[d];
            index[d] += step;
            target.data += step * to->stride[d] * to_size;
            source.data += step * from->stride[d] * from_size;
        }
    }
}

void copy_in(const slot *s)
{
    if (s->field->kind == FIELD_INPUT)
        transfer(s->copy, &s->copy->array, &s->array, false);
}

void copy_out(const binding *b, const slot *s)
{
    if (s->field->kind == FIELD_OUTPUT)
        transfer(s->copy, &s->array, &s->copy->array, accumulates(b, s->field));
}
