/* Why a call failed, in the caller's names and indices. */
#include "binder/binding.h"
#include "core/storage.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 0))) static void append_list(failure *f, const char *format,
                                                              va_list values)
{
    const size_t used = strlen(f->message);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): version 14 misses the va_start */
    (void)vsnprintf(f->message + used, sizeof f->message - used, format, values);
}

__attribute__((format(printf, 2, 3))) static void append(failure *f, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    append_list(f, format, values);
    va_end(values);
}

static void append_numbers(failure *f, const char *before, int count, const ptrdiff_t *numbers,
                           const char *after)
{
    append(f, "%s", before);
    for (int d = 0; d < count; d++)
        append(f, "%s%td", d ? ", " : "", numbers[d]);
    append(f, "%s", after);
}

bool refuse(binding *b, const char *argument, const char *format, ...)
{
    b->failure = (failure){LOSS_INVALID_ARGUMENT, .argument = argument};
    if (argument)
        append(&b->failure, "%s ", argument);
    va_list values;
    va_start(values, format);
    append_list(&b->failure, format, values);
    va_end(values);
    return false;
}

bool refuse_shape(binding *b, const slot *s, const char *other, int ndim, const ptrdiff_t *shape,
                  const char *hint)
{
    failure *f = &b->failure;
    refuse(b, s->name, "has shape ");
    append_numbers(f, "(", s->array.ndim, s->array.shape, s->array.ndim == 1 ? ",)" : ")");
    append(f, ", but %s has shape ", other);
    append_numbers(f, "(", ndim, shape, ndim == 1 ? ",)" : ")");
    append(f, "%s", hint);
    return false;
}

/* Sets the failure's index into a slot's array, and returns the value there. */
static double locate(binding *b, const slot *s, const loss_error *error)
{
    const ptrdiff_t row = error->row < 0 ? 0 : error->row;
    const ptrdiff_t class_index = error->class_index < 0 ? 0 : error->class_index;
    const bool is_list = s->field->shapes == OWN_AXES && strlen(s->field->axes) == 1;
    failure *f = &b->failure;
    if (is_list && error->row >= 0 && error->class_index >= 0) { /* a cell of a sparse matrix */
        f->index[f->ndim++] = row;
        f->index[f->ndim++] = class_index;
        return NAN;
    }

    ptrdiff_t index[MAX_DIMENSIONS] = {0};
    if (s->field->shapes != OWN_AXES) {
        unfold_index(&b->layout, (size_t)row, (size_t)class_index, index);
    } else if (s->array.ndim == 1) {
        index[0] = index[1] = index[2] = error->class_index < 0 ? row : class_index;
    } else {
        index[0] = row / s->extent[2];
        index[1] = class_index;
        index[2] = row % s->extent[2];
    }

    ptrdiff_t offset = 0;
    for (int d = 0; f->ndim < s->array.ndim; d++) {
        if (s->has >> d & 1) {
            f->index[f->ndim] = index[d] < s->array.shape[f->ndim] ? index[d] : 0;
            offset += f->index[f->ndim++] * s->array.stride[d];
        }
    }
    const loss_type type = s->array.type;
    return loss_read_value(s->array.data + offset * (ptrdiff_t)loss_type_size(type), type);
}

bool adopt_error(binding *b)
{
    const loss_error *error = loss_last_error_parts();
    const field *named = error->argument ? field_named(b->signature, error->argument) : NULL;
    const slot *s = named ? slot_of(b, place_of(b, named)) : NULL;
    const bool indexed = s && (error->row >= 0 || error->class_index >= 0);
    const char *keyword = indexed ? s->name : named ? keyword_of(named, !b->like_torch) : NULL;

    failure *f = &b->failure;
    *f = (failure){error->status, .argument = keyword ? keyword : error->argument};
    append(f, "%s", f->argument ? f->argument : "");
    if (!indexed) {
        append(f, "%s", loss_last_error() + (error->argument ? strlen(error->argument) : 0));
        return false;
    }
    const double value = locate(b, s, error);
    if (f->ndim > 0)
        append_numbers(f, "[", f->ndim, f->index, "]");
    if (s->field->content == INTEGERS && !(fabs(value) < 0x1p63 && (double)(int64_t)value == value))
        append(f, " is %.17g, but %s has the shape of labels, which are whole numbers", value,
               s->name);
    else
        append(f, " %s", error->reason);
    return false;
}
