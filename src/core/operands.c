#include "core/operands.h"

/* Outputs are streamed past the cache once they take much of a common last level. */
#define STREAMING_BYTES ((size_t)12 << 20)

static bool is_per_row(const plan *p, extent e, const loss_input *array)
{
    return e == PER_ROW || (e == PER_TERM && has_row_terms(p)) ||
           (e == PER_ROW_OR_ELEMENT && !(array->strided && array->stride[1] != 0));
}

static shape shape_of(const plan *p, extent e, const loss_input *array, shape whole)
{
    if (e == PER_ELEMENT)
        return whole;
    if (e == PER_CLASS || (e == PER_CLASS_OR_ELEMENT && !array->strided))
        return (shape){1, p->batch.vocabulary, 1};
    return (shape){whole.outer, is_per_row(p, e, array) ? 1 : whole.classes, whole.inner};
}

static bool is_same_array(const view *a, const view *b)
{
    return a->data == b->data && a->type == b->type && a->row_stride == b->row_stride &&
           a->class_stride == b->class_stride && a->outer_stride == b->outer_stride;
}

static __attribute__((noinline)) loss_status check_overlap(const operand *operands, int output,
                                                           int other, const shape *shapes, plan *p)
{
    const view *a = &p->batch.array[output];
    const view *b = &p->batch.array[other];
    const bool may_overwrite = operands[output].overwrites & ROLE_BIT(other) &&
                               !(operands[output].extent == PER_TERM && has_row_terms(p));
    if (may_overwrite && is_same_array(a, b))
        p->batch.in_place |= ROLE_BIT(output);
    else if (!loss_views_interleave(a, shapes[output], b, shapes[other]))
        return REFUSE(operands[output].name, "(at %p) overlaps %s (at %p)%s", (void *)a->data,
                      operands[other].name, (void *)b->data,
                      may_overwrite ? "; an output may overwrite an input only exactly" : "");
    return LOSS_OK;
}

loss_status loss_plan_batch(const operand *operands, const arguments *given, plan *p)
{
    batch *b = &p->batch;
    shape whole = given->shape;
    if (whole.classes == 0 && whole.outer > 0)
        return REFUSE("classes",
                      "is 0, but a row needs at least one; an empty batch has outer = 0");
    whole.inner += whole.inner == 0;
    TRY(loss_check_size(whole));
    b->rows = whole.outer * whole.inner;
    b->classes = whole.classes;
    b->inner = whole.inner;
    b->first_class = given->shard ? given->shard->first_class : 0;
    b->vocabulary = given->shard ? given->shard->vocabulary : whole.classes;
    b->roles = b->in_place = 0;
    b->leader = 0;

    shape shapes[MOST_OPERANDS];
    span spans[MOST_OPERANDS];
    size_t output_bytes = 0;
    unsigned left = 1;
    unsigned outputs = 0;
    for (size_t r = 1; r < given->count; r++) {
        const loss_input *array = given->arrays[r];
        left |= (unsigned)(array && array->data) << r;
        outputs |= (unsigned)operands[r].is_output << r;
    }
    b->outputs = outputs;
    while (left) {
        const int r = take_role(&left);
        const loss_input *array = given->arrays[r];
        const operand *o = &operands[r];
        const bool own = o->extent == OWN_SHAPE;
        shapes[r] = own ? given->own_shapes[r] : shape_of(p, o->extent, array, whole);
        if (own)
            TRY(loss_check_size(shapes[r]));
        const int default_type = r == 0 ? 0 : o->content & FLOATS ? b->array[0].type : LOSS_INT64;
        const array_argument expected = {o->name, o->content, default_type, shapes[r],
                                         o->is_output};
        TRY(loss_make_view(array, &expected, own ? shapes[r] : whole, &b->array[r], &spans[r]));
        for (unsigned earlier = o->is_output ? b->roles : 0; earlier;) {
            const int other = take_role(&earlier);
            if (spans_meet(spans[r], spans[other]))
                TRY(check_overlap(operands, r, other, shapes, p));
        }
        b->roles |= array->data ? ROLE_BIT(r) : 0;
        output_bytes += o->is_output ? spans[r].end - spans[r].begin : 0;
    }
    b->checks_first = b->in_place;
    b->streams = output_bytes >= STREAMING_BYTES;
    return LOSS_OK;
}

void loss_plan_accumulation(plan *p, unsigned outputs)
{
    for (unsigned roles = p->batch.roles & outputs; roles;)
        p->batch.array[take_role(&roles)].adds = true;
    p->batch.checks_first = true;
    p->batch.streams = false;
}
