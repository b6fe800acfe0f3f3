/* From a job's arrays to a plan's views. */
#include "pipeline.h"

/* Outputs are streamed past the cache once they take much of a common last level. */
#define STREAMING_BYTES ((size_t)12 << 20)

typedef enum extent { PER_ELEMENT, PER_ROW, PER_CLASS } extent;

static const struct {
    const char *name;
    content content;
} roles[ROLES] = {
    [PREDICTION] = {"prediction", FLOATS},
    [TARGET] = {"target", NUMBERS},
    [PARAMETER] = {"pos_weights", NUMBERS},
    [DIRECTION] = {"direction", NUMBERS},
    [SAMPLE_WEIGHT] = {"sample_weight", NUMBERS},
    [CLASS_WEIGHT] = {"class_weight", NUMBERS},
    [LABEL] = {"label", INTEGERS},
    [GRADIENT] = {"gradient", FLOATS},
    [HESSIAN] = {"hessian", FLOATS},
    [TERMS] = {"terms", FLOATS},
    [LOG_SUM_EXP] = {"log_sum_exp", FLOATS},
    [ARG_MAX] = {"arg_max", INTEGERS},
};

const char *loss_role_name(const plan *p, role r)
{
    if (p->is_activation)
        return r == PREDICTION ? "logit" : r < GRADIENT ? "upstream" : "output";
    return r == PARAMETER && p->range[PARAMETER] == UNIT ? "levels" : roles[r].name;
}

static extent extent_of(const plan *p, role r, const loss_input *given)
{
    switch (r) {
    case PARAMETER:
        return given->strided ? PER_ELEMENT : PER_CLASS;
    case SAMPLE_WEIGHT:
        return given->strided && given->stride[1] != 0 ? PER_ELEMENT : PER_ROW;
    case CLASS_WEIGHT:
        return PER_CLASS;
    case TERMS:
        return p->term_per_row ? PER_ROW : PER_ELEMENT;
    case LABEL:
    case LOG_SUM_EXP:
    case ARG_MAX:
        return PER_ROW;
    default:
        return PER_ELEMENT;
    }
}

static shape shape_of(const plan *p, role r, const loss_input *given, shape batch)
{
    const extent e = extent_of(p, r, given);
    return e == PER_CLASS ? (shape){1, p->vocabulary, 1}
                          : (shape){batch.outer, e == PER_ROW ? 1 : batch.classes, batch.inner};
}

static bool is_same_array(const view *a, const view *b)
{
    return a->data == b->data && a->type == b->type && a->row_stride == b->row_stride &&
           a->class_stride == b->class_stride && a->slab_stride == b->slab_stride;
}

static loss_status check_overlap(plan *p, role output, role other, const shape shapes[ROLES])
{
    const view *a = &p->array[output];
    const view *b = &p->array[other];
    if ((other == PREDICTION || other == TARGET || other == DIRECTION) && is_same_array(a, b) &&
        shapes[output].classes == p->classes && output <= TERMS &&
        !(output == TERMS && p->term_per_row))
        p->in_place |= ROLE_BIT(output);
    else if (!loss_views_interleave(a, shapes[output], b, shapes[other]))
        return REFUSE("%s (at %p) overlaps %s (at %p)%s", loss_role_name(p, output),
                      (void *)a->data, loss_role_name(p, other), (void *)b->data,
                      other <= TARGET ? "; an output may overwrite an input only exactly" : "");
    return LOSS_OK;
}

loss_status loss_plan_arrays(const void *const given[ROLES], shape batch, plan *p)
{
    TRY(loss_check_size(batch));
    p->rows = batch.outer * batch.inner;
    p->classes = batch.classes;
    p->inner = batch.inner;
    p->in_place = 0;

    p->roles = 0;

    shape shapes[ROLES];
    span spans[ROLES];
    size_t output_bytes = 0;
#pragma GCC unroll 16
    for (role r = PREDICTION; r < ROLES; r++) {
        const loss_input *array = given[r];
        if (r != PREDICTION && (!array || !array->data))
            continue;
        shapes[r] = shape_of(p, r, array, batch);
        const int default_type = r == PREDICTION                ? 0
                                 : roles[r].content == INTEGERS ? LOSS_INT64
                                                                : p->array[PREDICTION].type;
        const array_argument expected = {loss_role_name(p, r), roles[r].content, default_type,
                                         shapes[r], r >= GRADIENT};
        TRY(loss_make_view(array, &expected, batch, &p->array[r], &spans[r]));
        for (unsigned earlier = r >= GRADIENT ? p->roles : 0; earlier;) {
            const role other = take_role(&earlier);
            if (spans_meet(spans[r], spans[other]))
                TRY(check_overlap(p, r, other, shapes));
        }
        p->roles |= array->data ? ROLE_BIT(r) : 0;
        output_bytes += r >= GRADIENT ? spans[r].end - spans[r].begin : 0;
    }
    p->checks_first = p->in_place;
    p->streams = output_bytes >= STREAMING_BYTES;
    return LOSS_OK;
}
