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
    const layout *l = &b->layout;
    const bool in_batch = s->field->shapes != OWN_AXES;
    copy dense = {.array = {.type = type, .ndim = in_batch ? l->ndim : 3}};
    memcpy(dense.shape, in_batch ? l->shape : s->extent, dense.array.ndim * sizeof(ptrdiff_t));
    if (in_batch) {
        const bool per_element = s->array.stride[l->axis] != 0;
        dense_strides(l, per_element, dense.array.stride);
        dense.shape[l->axis] = per_element ? l->shape[l->axis] : 1;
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

/* Two dimensions of an array. */
typedef struct lines {
    char *data;
    loss_type type;
    ptrdiff_t step, pitch; /* in bytes, to the next item and to the next line */
} lines;

typedef struct transfer {
    lines to, from;
    ptrdiff_t count, length; /* of the lines */
    bool add;
} transfer;

enum {
    LONG_LINE = 8,          /* from this many items, a line is worth a call */
    CACHED_ITEMS = 1 << 17, /* up to this many, the order of a walk costs no traffic to memory */
};

#define INLINE static inline __attribute__((always_inline))

INLINE void convert_item(char *to, loss_type to_type, const char *from, loss_type from_type,
                         bool add)
{
    double x = loss_read_value(from, from_type);
    x = add ? x + loss_read_value(to, to_type) : x;
    if (to_type == LOSS_FLOAT32)
        *(stored_float *)to = (float)x;
    else if (to_type == LOSS_FLOAT64)
        *(stored_double *)to = x;
    else
        *(stored_int64 *)to = fabs(x) < 0x1p63 && (double)(int64_t)x == x ? (int64_t)x : NO_LABEL;
}

INLINE void convert(transfer t, loss_type to, loss_type from, bool add)
{
    for (; t.count > 0; t.count--, t.to.data += t.to.pitch, t.from.data += t.from.pitch)
        for (ptrdiff_t i = 0; i < t.length; i++)
            convert_item(t.to.data + i * t.to.step, to, t.from.data + i * t.from.step, from, add);
}

/* With constant steps, compilers vectorise. */
INLINE void convert_dense(transfer t, loss_type to, loss_type from)
{
    t.to.step = (ptrdiff_t)loss_type_size(to);
    t.from.step = (ptrdiff_t)loss_type_size(from);
    convert(t, to, from, false);
}

INLINE void move(transfer t, size_t size)
{
    for (; t.count > 0; t.count--, t.to.data += t.to.pitch, t.from.data += t.from.pitch)
        for (ptrdiff_t i = 0; i < t.length; i++)
            memcpy(t.to.data + i * t.to.step, t.from.data + i * t.from.step, size);
}

/* The common cases are spelled with constants, so that no item costs a call or a choice of type. */
static void copy_lines(transfer t)
{
    const loss_type to = t.to.type;
    const loss_type from = t.from.type;
    const size_t size = loss_type_size(to);
    const bool dense =
        !t.add && t.to.step == (ptrdiff_t)size && t.from.step == (ptrdiff_t)loss_type_size(from);
    if (dense && to == LOSS_FLOAT32 && from == LOSS_FLOAT64) {
        convert_dense(t, LOSS_FLOAT32, LOSS_FLOAT64);
    } else if (dense && to == LOSS_FLOAT64 && from == LOSS_FLOAT32) {
        convert_dense(t, LOSS_FLOAT64, LOSS_FLOAT32);
    } else if (to == LOSS_INT64 && from == LOSS_FLOAT32) {
        convert(t, LOSS_INT64, LOSS_FLOAT32, false);
    } else if (to == LOSS_INT64 && from == LOSS_FLOAT64) {
        convert(t, LOSS_INT64, LOSS_FLOAT64, false);
    } else if (t.add || to != from) {
        convert(t, to, from, t.add);
    } else if (dense && t.length >= LONG_LINE) {
        const size_t bytes = (size_t)t.length * size;
        t.length = 1;
        move(t, bytes);
    } else if (size == 1) {
        move(t, 1);
    } else if (size == 2) {
        move(t, 2);
    } else if (size == 4) {
        move(t, 4);
    } else {
        move(t, 8);
    }
}

static lines lines_of(const array *a, const int *order)
{
    const ptrdiff_t size = (ptrdiff_t)loss_type_size(a->type);
    return (lines){a->data, a->type, a->stride[order[0]] * size, a->stride[order[1]] * size};
}

/* Walks the copy's memory nearly in order, two dimensions at a time. */
static void copy_array(const copy *c, const array *to, const array *from, bool add)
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

    /* Short dimensions go outside the first long one, or every few items would cost a call. */
    for (int i = 2; i < count && c->shape[order[1]] < LONG_LINE; i++) {
        const int d = order[i];
        if (c->shape[d] * c->array.stride[d] > CACHED_ITEMS)
            break;
        memmove(order + 2, order + 1, (size_t)(i - 1) * sizeof *order);
        order[1] = d;
    }

    transfer t = {lines_of(to, order), lines_of(from, order), count > 1 ? c->shape[order[1]] : 1,
                  c->shape[order[0]], add};
    const ptrdiff_t to_size = (ptrdiff_t)loss_type_size(to->type);
    const ptrdiff_t from_size = (ptrdiff_t)loss_type_size(from->type);
    ptrdiff_t index[MAX_DIMENSIONS] = {0};
    for (ptrdiff_t step = 1; step > 0;) {
        copy_lines(t);
        step = 0;
        for (int i = 2; i < count && step <= 0; i++) {
            const int d = order[i];
            step = index[d] + 1 < c->shape[d] ? 1 : -index[d];
            index[d] += step;
            t.to.data += step * to->stride[d] * to_size;
            t.from.data += step * from->stride[d] * from_size;
        }
    }
}

void copy_in(const slot *s)
{
    if (s->field->kind == FIELD_INPUT)
        copy_array(s->copy, &s->copy->array, &s->array, false);
}

void copy_out(const binding *b, const slot *s)
{
    if (s->field->kind == FIELD_OUTPUT)
        copy_array(s->copy, &s->array, &s->copy->array, accumulates(b, s->field));
}
