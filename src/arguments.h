/* Checks on the form of what a caller passes: structs, shapes and arrays. */
#ifndef LOSS_ARGUMENTS_H
#define LOSS_ARGUMENTS_H

#include "status.h"
#include "view.h"

/* A caller's struct at this version's size: itself, or its zero-extended copy in `spare`. NULL,
 * with a message set, if it cannot be used. */
const void *loss_resize_struct(const void *given, const char *name, void *spare, size_t size);

/* Points the variable `given` at such a struct, and yields a status. */
#define READ_STRUCT(given, spare)                                                   \
    (((given) && (given)->size == sizeof(spare)) ||                                 \
             ((given) = loss_resize_struct(given, #given, &(spare), sizeof(spare))) \
         ? LOSS_OK                                                                  \
         : LOSS_INVALID_ARGUMENT)

/* Likewise for options, where NULL stands for the defaults. */
loss_status loss_read_options(const loss_options **given, loss_options *spare);

/* The extents of an array: 1 along an axis that it does not have. */
typedef struct shape {
    size_t outer, classes, inner;
} shape;

/* Refuses a batch whose bytes could not be counted. */
loss_status loss_check_size(shape batch);

typedef enum content { FLOATS, INTEGERS, NUMBERS } content;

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

/* Makes the view of an array within a batch of the shape `batch`. */
loss_status loss_make_view(const loss_input *given, const array_argument *expected, shape batch,
                           view *v, span *bytes);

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
