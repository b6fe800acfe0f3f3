/* How the shape of each array relates to the batch's, or to the other arrays' axes. */
#include "binder/binding.h"

#include <inttypes.h>

bool count_elements(binding *b, const char *name, int ndim, const ptrdiff_t *shape, size_t *count)
{
    double product = 1;
    for (int d = 0; d < ndim; d++)
        product *= (double)shape[d];
    if (product > (double)LOSS_MOST_ELEMENTS)
        return refuse(b, name, "has %.0f elements, but the limit is %" PRIu64 "; split the batch",
                      product, LOSS_MOST_ELEMENTS);
    *count = (size_t)(int64_t)product;
    return true;
}

void set_length(binding *b, char letter, size_t length)
{
    b->known |= 1U << (letter - 'a');
    b->length[letter - 'a'] = length;
    b->source[letter - 'a'] = NULL;
}

bool set_batch(binding *b, int ndim, const ptrdiff_t *shape, batch_form form)
{
    const int axes = form == BY_ROWS || ndim > 0 ? ndim : 1;
    if (b->axis < -axes || b->axis >= axes)
        return refuse(b, "axis", "%" PRId64 " is out of range for a prediction of %d dimensions",
                      b->axis, ndim);

    layout *l = &b->layout;
    b->has_batch = true;
    l->by_samples = false;
    b->ndim = l->ndim = ndim;
    l->axis = (int)(b->axis < 0 ? b->axis + ndim : b->axis);
    for (int d = 0; d < ndim; d++)
        l->shape[d] = shape[d];
    if (form == BY_ELEMENTS || (form == BY_SAMPLES && ndim < 2)) {
        l->axis = l->ndim++;
        l->shape[l->axis] = 1;
    }
    set_length(b, 'c', (size_t)l->shape[l->axis]);
    return form != BY_ROWS || shape[l->axis] > 0 ||
           refuse(b, NULL, "the prediction has no classes: axis %" PRId64 " is empty", b->axis);
}

/* A sample is an index of the first dimension, which the job then has as `outer`. */
bool set_samples(binding *b, const char *argument)
{
    const int axis = b->layout.axis;
    if (b->ndim < 2 || (axis != 1 && axis != b->ndim - 1))
        return refuse(
            b, argument,
            "needs samples on the first axis, and classes or channels on the second or the last");
    b->in_order = b->layout.by_samples = true;
    set_length(b, 'n', (size_t)b->layout.shape[0]);
    return true;
}

unsigned shapes_of(const binding *b, const field *f)
{
    if (f->shapes != PER_TERM)
        return f->shapes & ~OR_LABELS;
    return has_trait(b, IS(per_row)) ? PER_ROW : PER_ELEMENT;
}

static uint64_t first_bits(int count) { return count ? UINT64_MAX >> (64 - count) : 0; }

/* The dimensions of the batch that an array of such shapes would list. */
static uint64_t dimensions_for(const binding *b, const array *a, unsigned shapes)
{
    const layout *l = &b->layout;
    const uint64_t axis = UINT64_C(1) << l->axis;
    if (b->like_torch)
        return first_bits(b->ndim) & ~(shapes & PER_ROW && a->ndim < b->ndim ? axis : 0);
    if (shapes & PER_CLASS && a->ndim == 1 && a->shape[0] == l->shape[l->axis])
        return axis;
    if (shapes & BROADCAST && a->ndim == 0)
        return 0;
    const bool by_row = shapes & PER_ROW || l->shape[l->axis] == 1;
    return first_bits(l->ndim) & ~(by_row && a->ndim < l->ndim ? axis : 0);
}

static bool fits(const binding *b, const array *a, unsigned shapes, uint64_t *has)
{
    const layout *l = &b->layout;
    const bool broadcasts = shapes & BROADCAST || b->like_torch;
    *has = dimensions_for(b, a, shapes);
    int own = a->ndim;
    for (int d = l->ndim - 1; d >= 0; d--) {
        if (own == 0 && b->like_torch)
            *has &= ~(UINT64_C(1) << d);
        if (!(*has >> d & 1))
            continue;
        const ptrdiff_t length = own > 0 ? a->shape[--own] : -1;
        const bool is_axis = d == l->axis;
        if (length != (is_axis && shapes == PER_ROW ? 1 : l->shape[d]) &&
            !(length == 1 && (broadcasts || (is_axis && shapes & PER_ROW))))
            return false;
    }
    return own == 0;
}

/* One class is the only case where a shape fits both readings. A column of integers for a softmax
 * then holds labels, as for a shard of one class. */
bool looks_like_labels(const binding *b, const slot *target)
{
    const array *a = &target->array;
    uint64_t has = 0;
    if (b->layout.shape[b->layout.axis] == 1 && a->ndim == b->layout.ndim)
        return b->activation == LOSS_SOFTMAX && b->ndim > 1 && !is_floating(a->type);
    return fits(b, a, PER_ROW, &has);
}

/* Whether the array has one value for each pixel of a batch whose classes lie on axis 1. */
static bool suits_second_axis(const binding *b, const array *a)
{
    const ptrdiff_t *shape = b->layout.shape;
    return !b->like_torch && b->ndim > 2 && a->ndim == b->ndim - 1 && a->shape[0] == shape[0] &&
           memcmp(a->shape + 1, shape + 2, (size_t)(a->ndim - 1) * sizeof *shape) == 0;
}

static bool match_batch(binding *b, slot *s)
{
    static const char *const hints[PER_TERM] = {
        [PER_ROW] = "; expected one value per row",
        [PER_ROW | PER_ELEMENT] = "; expected one value per row or per element",
        [PER_ROW | BROADCAST] = "; expected one value per row or per element",
        [PER_CLASS | BROADCAST] = "; expected one value per class or per element",
    };
    const unsigned shapes = shapes_of(b, s->field);
    if (!b->has_batch)
        return refuse(b, s->name, "does not apply to this loss");
    if (fits(b, &s->array, shapes, &s->has))
        return true;
    const char *hint = suits_second_axis(b, &s->array) ? "; if axis 1 has the classes, pass axis=1"
                                                       : hints[shapes];
    return refuse_shape(b, s, "the prediction", b->ndim, b->layout.shape, hint ? hint : "");
}

static bool match_axes(binding *b, slot *s)
{
    const char *axes = s->field->axes;
    const char *hint = s->field->doc && s->field->kind == FIELD_INPUT ? s->field->doc : "";
    int most = 0;
    int least = 0;
    for (const char *letter = axes; *letter; letter++) {
        most += *letter != '.';
        least += *letter >= 'a';
    }
    const array *a = &s->array;
    if (a->ndim != most && a->ndim != least)
        return refuse(b, s->name, "must be an array of %d dimensions, but has %d%s", most, a->ndim,
                      hint);

    s->extent[0] = s->extent[1] = s->extent[2] = 1;
    for (int d = 0, own = 0; axes[d]; d++) {
        if (axes[d] == '.')
            continue;
        if (axes[d] >= 'a' || a->ndim == most) {
            s->has |= 1U << d;
            s->extent[d] = a->shape[own++];
        }
        const int letter = (axes[d] | ' ') - 'a';
        if (!(b->known >> letter & 1)) {
            set_length(b, (char)('a' + letter), (size_t)s->extent[d]);
            b->source[letter] = s;
        }
        const ptrdiff_t length = (ptrdiff_t)b->length[letter];
        const slot *source = b->source[letter];
        if (s->extent[d] != length)
            return source ? refuse_shape(b, s, source->name, source->array.ndim,
                                         source->array.shape, hint)
                          : refuse_shape(b, s, "that axis of the batch", 1, &length, hint);
    }
    return true;
}

bool match_shape(binding *b, slot *s)
{
    if (s->matched)
        return true;
    const bool in_batch = s->field->shapes != OWN_AXES;
    if (!(in_batch ? match_batch(b, s) : match_axes(b, s)))
        return false;
    array *a = &s->array;
    for (int d = in_batch ? b->layout.ndim - 1 : 2, own = a->ndim; d >= 0; d--) {
        own -= s->has >> d & 1;
        const bool varies = s->has >> d & 1 && (!in_batch || a->shape[own] != 1);
        a->stride[d] = varies ? a->stride[own] : 0;
    }
    s->matched = true;
    return true;
}
