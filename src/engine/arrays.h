/* Checks on the form of an array that a caller passes. */
#ifndef LOSS_ARRAYS_H
#define LOSS_ARRAYS_H

#include "core/status.h"
#include "core/view.h"

/* The extents of an array: 1 along an axis that it does not have. */
typedef struct shape {
    size_t outer, classes, inner;
} shape;

/* Refuses a batch of more than LOSS_MOST_ELEMENTS. */
loss_status loss_check_size(shape extents);

/* Sets of loss_types. */
typedef enum content {
    FLOATS = 1 << LOSS_FLOAT32 | 1 << LOSS_FLOAT64 | 1 << LOSS_BFLOAT16 | 1 << LOSS_FLOAT16,
    INTEGERS = 1 << LOSS_INT32 | 1 << LOSS_INT64,
    LABELS = INTEGERS | 1 << LOSS_UINT8 | 1 << LOSS_BOOL,
    NUMBERS = FLOATS | LABELS,
    MODEL = FLOATS, /* these two are what Python converts to the type of X */
    BIAS = NUMBERS
} content;

/* An array as it was given, and what is expected of it. */
typedef struct array_argument {
    const char *name;
    content content;
    int default_type; /* 0: the type must be given */
    shape shape;
    bool is_output; /* and so its elements must be distinct */
} array_argument;

/* The bytes from an array's lowest element to past its highest. */
typedef struct span {
    uintptr_t begin, end;
} span;

/* Sets the strides and the span of a strided array that is not empty. */
loss_status loss_read_strides(const loss_input *given, const array_argument *expected, view *v,
                              span *bytes);

/* Makes the view of an array within a batch of the shape `whole`. */
static inline __attribute__((always_inline)) loss_status
loss_make_view(const loss_input *given, const array_argument *expected, shape whole, view *v,
               span *bytes)
{
    const int type = given->type ? given->type : expected->default_type;
    if ((unsigned)type > LOSS_BOOL || !(expected->content >> type & 1))
        return REFUSE(expected->name, ".type is %d, but must be %s", type,
                      expected->content == FLOATS     ? "a floating type"
                      : expected->content == INTEGERS ? "LOSS_INT32 or LOSS_INT64"
                      : expected->content == LABELS   ? "an integer type"
                                                      : "a loss_type");

    const size_t size = loss_type_size(type);
    const shape own = expected->shape;
    *v = (view){.data = (char *)given->data, .type = type};
    if (given->strided && own.outer > 0 && own.classes > 0) {
        const array_argument copy = *expected;
        TRY(loss_read_strides(given, &copy, v, bytes));
    } else if (!given->strided && (given->stride[0] | given->stride[1] | given->stride[2])) {
        return REFUSE(expected->name, ".stride is set, but %s.strided is 0", expected->name);
    } else if (sizeof(size_t) <= 4 && own.outer * own.classes * own.inner > PTRDIFF_MAX / size) {
        return REFUSE(expected->name, "is too large for this address space");
    } else {
        v->outer_stride = own.outer > 1 ? (ptrdiff_t)(own.classes * own.inner * size) : 0;
        v->class_stride = own.classes > 1 ? (ptrdiff_t)(own.inner * size) : 0;
        v->row_stride = own.inner > 1 ? (ptrdiff_t)size : 0;
        bytes->begin = (uintptr_t)given->data;
        bytes->end = bytes->begin + own.outer * own.classes * own.inner * size;
    }
    view_join_outer(v, whole.outer, whole.inner);
    return LOSS_OK;
}

/* An output has an input's layout. */
static inline loss_input as_input(const loss_output *output)
{
    loss_input same;
    memcpy(&same, output, sizeof same);
    return same;
}

/* For arrays whose spans meet: whether they interleave without sharing a byte, as two columns of
 * one matrix do. */
bool loss_views_interleave(const view *a, shape a_shape, const view *b, shape b_shape);

static inline bool spans_meet(span a, span b) { return a.begin < b.end && b.begin < a.end; }

#endif
