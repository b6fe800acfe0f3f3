/* From the slots to the job's arrays, and the call itself. */
#include "binder/binding.h"

/* Returns the dense target, if there is one. */
static slot *tell_labels(binding *b)
{
    const bool expects_labels =
        !b->loss || (!has_trait(b, IS(unlabelled)) &&
                     (has_trait(b, IS(per_row)) || b->activation == LOSS_SOFTMAX));
    for (slot *s = b->slots; s < slots_end(b); s++) {
        if (!(s->field->shapes & OR_LABELS))
            continue;
        if (b->labels >= 0 ? !b->labels
                           : b->like_torch || !expects_labels || !looks_like_labels(b, s))
            return s;
        s->field++;
    }
    return NULL;
}

static bool all_fold(binding *b)
{
    ptrdiff_t folded[3];
    for (slot *s = b->slots; s < slots_end(b); s++)
        if (s->field->shapes != OWN_AXES && !fold_strides(&b->layout, s->array.stride, folded))
            return false;
    return true;
}

/* The library pays for each run of evenly spaced rows, so short runs are slow. Another axis
 * serves better if it leaves very few; with more, its classes would lie too far apart. It also does
 * if the second array lies across the runs, since only rows and classes are transposed. */
enum { LONG_RUN = 256, FEW_RUNS = 4 };

static void lengthen_runs(binding *b, const ptrdiff_t *lead, const ptrdiff_t *second)
{
    layout *l = &b->layout;
    if (l->outer == 1 || l->inner == 1 || (l->inner >= LONG_RUN && !lies_across(l, second)))
        return;
    int best = l->axis;
    size_t fewest = FEW_RUNS + 1;
    for (l->axis = 0; l->axis < l->ndim; l->axis++) {
        choose_layout(l, lead, second);
        const size_t runs = l->inner == 1 ? 0 : l->outer;
        if (runs < fewest && all_fold(b))
            best = l->axis, fewest = runs;
    }
    l->axis = best;
    choose_layout(l, lead, second);
}

static void lay_out_batch(binding *b, const slot *first, const slot *target)
{
    layout *l = &b->layout;
    const bool follows = !b->in_order && first->field->shapes != OWN_AXES;
    const ptrdiff_t *lead = follows ? first->array.stride : NULL;
    const ptrdiff_t *second = target ? target->array.stride : NULL;
    choose_layout(l, lead, second);
    if (!b->any_axis || !target || slot_of(b, &b->options.class_weight) ||
        b->options.reduction == LOSS_BATCH_MEAN || (l->inner == 1 && all_fold(b)))
        return;

    /* Nothing ties the classes to their axis. The lines are longest with one class, on an added
     * axis; the search ends there again if no other lets every array fold. */
    if (l->classes > 1 && l->ndim < MAX_DIMENSIONS) {
        l->axis = l->ndim++;
        l->shape[l->axis] = 1;
        for (slot *s = b->slots; s < slots_end(b); s++)
            s->array.stride[l->axis] = 0;
        choose_layout(l, lead, second);
    }
    for (int left = l->ndim; left > 0 && !all_fold(b); left--) {
        l->axis = (l->axis + l->ndim - 1) % l->ndim;
        choose_layout(l, lead, second);
    }
    lengthen_runs(b, lead, second);
}

/* The input that a derivative with axes of its own is shaped like, or NULL. */
static const slot *model_for(binding *b, const field *output)
{
    const slot *model = NULL;
    for (slot *s = b->slots; s < slots_end(b); s++) {
        const field *f = s->field;
        if (f->kind == FIELD_INPUT && f->axes && strcmp(f->axes, output->axes) == 0 &&
            (!model || f < model->field))
            model = s;
    }
    return model;
}

/* Gives a new output its strides, `has` and lengths, along the dimensions that match_shape uses. */
static const ptrdiff_t *shape_output(binding *b, slot *s, const slot *model)
{
    const field *f = s->field;
    if (f->shapes != OWN_AXES) {
        const bool per_element = shapes_of(b, f) & PER_ELEMENT;
        for (int d = 0; d < b->ndim; d++)
            s->has |= (uint64_t)(per_element || d != b->layout.axis) << d;
        dense_strides(&b->layout, per_element, s->array.stride);
        return b->layout.shape;
    }
    s->extent[0] = s->extent[1] = s->extent[2] = 1;
    for (int d = 0; f->axes[d]; d++) {
        const int letter = (f->axes[d] | ' ') - 'a';
        if (f->axes[d] != '.' && b->known >> letter & 1) {
            s->extent[d] = (ptrdiff_t)b->length[letter];
            s->has |= model ? model->has : 1U << d;
        }
    }
    dense_like(s->extent, model ? model->array.stride : NULL, s->array.stride);
    return s->extent;
}

static bool add_output(binding *b, const field *f, const slot *first)
{
    slot *s = add_slot(b, f, f->name);
    if (!s)
        return false;
    const slot *model = f->shapes == OWN_AXES ? model_for(b, f) : NULL;
    const bool in_double = f->content == DOUBLES ||
                           (f->content == MODEL && model && model->array.type == LOSS_FLOAT64);
    const ptrdiff_t *extent = shape_output(b, s, model);

    ptrdiff_t shape[MAX_DIMENSIONS];
    array made;
    made.type = in_double                ? LOSS_FLOAT64
                : f->content == INTEGERS ? LOSS_INT64
                : b->type                ? b->type
                                         : first->array.type;
    made.shape = shape;
    made.ndim = 0;
    for (uint64_t has = s->has; has; has &= has - 1) {
        shape[made.ndim] = extent[__builtin_ctzll(has)];
        made.stride[made.ndim++] = s->array.stride[__builtin_ctzll(has)];
    }
    size_t count = 0;
    s->object = count_elements(b, f->name, made.ndim, shape, &count)
                    ? b->allocate(b, &made, f->content == DOUBLES || accumulates(b, f))
                    : NULL;
    if (!s->object)
        return false;
    s->array.data = made.data;
    s->array.type = made.type;
    return true;
}

static loss_type type_in_job(const binding *b, const slot *s, const slot *first)
{
    const content what = s->field->content;
    if (what == MODEL && b->converts_model)
        return b->type ? b->type : first->array.type;
    if (what == INTEGERS && is_floating(s->array.type))
        return LOSS_INT64;
    return what == DOUBLES ? LOSS_FLOAT64 : s->array.type;
}

/* False if the field cannot refer to the array as it lies. */
static bool describe(binding *b, const slot *s, const array *a)
{
    loss_input described = {a->data, a->type, 1, {0}};
    bool folds = true;
    if (s->field->shapes != OWN_AXES)
        folds = fold_strides(&b->layout, a->stride, described.stride);
    else
        memcpy(described.stride, a->stride, sizeof described.stride);
    if (s->field->content != DOUBLES) {
        memcpy(place_of(b, s->field), &described, sizeof described);
        return folds;
    }

    ptrdiff_t dense[3];
    dense_like(s->extent, NULL, dense);
    for (int d = 0; d < 3; d++)
        folds &= s->extent[d] == 1 || a->stride[d] == dense[d];
    memcpy(place_of(b, s->field), &a->data, sizeof a->data);
    return folds && (uintptr_t)a->data % sizeof(double) == 0;
}

static void measure(binding *b, const field *f)
{
    size_t *place = place_of(b, f);
    if (f->kind == FIELD_BATCH)
        memcpy(place, (size_t[]){b->layout.outer, b->layout.classes, b->layout.inner},
               3 * sizeof *place);
    else if (b->known >> (*f->axes - 'a') & 1)
        *place = b->length[*f->axes - 'a'];
}

static bool match_slots(binding *b, slot **target)
{
    slot *first = first_input(b);
    if (!b->has_batch && first->field->shapes != OWN_AXES &&
        !set_batch(b, first->array.ndim, first->array.shape, BY_ROWS))
        return false;
    *target = tell_labels(b);
    if (!match_shape(b, first))
        return false;
    for (slot *s = b->slots; s < slots_end(b); s++)
        if (!match_shape(b, s))
            return false;
    return true;
}

bool bind_job(binding *b)
{
    const signature *call = b->signature;
    const slot *first = first_input(b);
    if (!first)
        return REFUSE_TYPE(b, call->all[call->first_input].name, "is missing");
    slot *target = NULL;
    if (!count_elements(b, first->name, first->array.ndim, first->array.shape, &b->work) ||
        (call->prepare && !call->prepare(b)) || !match_slots(b, &target))
        return false;
    if (b->has_batch)
        lay_out_batch(b, first, target);

    double *total = b->totals;
    for (uint64_t bits = b->wanted; bits; bits &= bits - 1) {
        const field *f = field_at(call, bits);
        if (f->kind == FIELD_TOTAL)
            *(double **)place_of(b, f) = total++;
        else if (!slot_of(b, place_of(b, f)) && !add_output(b, f, first))
            return false;
    }
    for (uint64_t bits = call->measured; bits; bits &= bits - 1)
        measure(b, field_at(call, bits));

    for (slot *s = b->slots; s < slots_end(b); s++) {
        const loss_type type = type_in_job(b, s, first);
        if (type == s->array.type && describe(b, s, &s->array))
            continue;
        const array *copy = stand_in(b, s, type);
        if (!copy)
            return false;
        describe(b, s, copy);
    }
    return true;
}

bool run_job(binding *b)
{
    for (slot *s = b->slots; s < slots_end(b); s++)
        if (s->copy)
            copy_in(s);
    if (b->signature->run(b) != LOSS_OK)
        return adopt_error(b);
    for (slot *s = b->slots; s < slots_end(b); s++)
        if (s->copy && s->field->bit & b->wanted)
            copy_out(b, s);
    return true;
}
