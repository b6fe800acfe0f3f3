/* From a call's arrays to a batch's views. */
#include "core/routes.h"
#include "engine/runner.h"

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

static __attribute__((noinline)) loss_status check_overlap(const job_call *c, int output, int other,
                                                           plan *p)
{
    const job_field *f = c->operand[output].field;
    const view *a = &p->batch.array[output];
    const view *b = &p->batch.array[other];
    const bool may_overwrite =
        f->array.overwrites & ROLE_BIT(other) && !(f->array.extent == PER_TERM && has_row_terms(p));
    if (may_overwrite && is_same_array(a, b))
        p->batch.in_place |= ROLE_BIT(output);
    else if (!loss_views_interleave(a, c->operand[output].shape, b, c->operand[other].shape))
        return REFUSE(f->name, "(at %p) overlaps %s (at %p)%s", (void *)a->data,
                      c->operand[other].field->name, (void *)b->data,
                      may_overwrite ? "; an output may overwrite an input only exactly" : "");
    return LOSS_OK;
}

loss_status loss_plan_batch(job_call *c, plan *p)
{
    batch *b = &p->batch;
    shape whole = c->shape;
    if (whole.classes == 0 && whole.outer > 0)
        return REFUSE("classes",
                      "is 0, but a row needs at least one; an empty batch has outer = 0");
    whole.inner += whole.inner == 0;
    TRY(loss_check_size(whole));
    b->rows = whole.outer * whole.inner;
    b->classes = whole.classes;
    b->inner = whole.inner;
    b->first_class = c->first_class;
    b->vocabulary = larger(c->vocabulary, whole.classes);
    b->roles = c->roles;
    b->outputs = c->outputs;
    b->in_place = 0;
    b->leader = 0;

    span spans[MOST_OPERANDS];
    size_t output_bytes = 0;
    for (unsigned left = c->roles | ROLE_BIT(0); left;) {
        const int r = take_role(&left);
        operand *o = &c->operand[r];
        const job_field *f = o->field;
        const bool own = f->array.extent == OWN_AXES;
        if (own)
            TRY(loss_check_size(o->shape));
        else
            o->shape = shape_of(p, f->array.extent, o->given, whole);
        const int default_type = r == 0                      ? 0
                                 : f->array.content & FLOATS ? b->array[0].type
                                                             : LOSS_INT64;
        const array_argument expected = {f->name, f->array.content, default_type, o->shape,
                                         f->array.output};
        TRY(loss_make_view(o->given, &expected, own ? o->shape : whole, &b->array[r], &spans[r]));
        if (!f->array.output)
            continue;
        for (unsigned earlier = c->roles & (ROLE_BIT(r) - 1); earlier;) {
            const int other = take_role(&earlier);
            if (spans_meet(spans[r], spans[other]))
                TRY(check_overlap(c, r, other, p));
        }
        output_bytes += spans[r].end - spans[r].begin;
    }
    b->checks_first = b->in_place;
    b->streams = route_is_wanted(ROUTE_STREAMING, output_bytes >= STREAMING_BYTES);
    return LOSS_OK;
}

void loss_plan_accumulation(plan *p, unsigned outputs)
{
    for (unsigned roles = p->batch.roles & outputs; roles;)
        p->batch.array[take_role(&roles)].adds = true;
    p->batch.checks_first = true;
    p->batch.streams = false;
}
