/* A linear job's matrices: their shapes, their views and their overlaps. */
#include "families/linear/model.h"

const job_field loss_linear_fields[] = {
#include "catalogue/jobs/linear.def"
    {0}};

/* Of one of the axes of linear.def. */
static size_t length_of(const model *m, char axis)
{
    switch (axis) {
    case 'r':
        return m->rows;
    case 's':
        return m->rows + 1;
    case 'f':
        return m->features;
    case 'z':
        return m->features + 1;
    case 'c':
    case 'C':
        return m->outputs;
    case 'n':
        return m->job->nonzeros;
    case 'p':
        return m->outputs * m->hessian.order;
    case 't':
        return m->job->teacher_features;
    default:
        return 1;
    }
}

static const char *axes_of(const model *m, const job_field *f)
{
    return view_of(m, f) == &m->x && m->format != DENSE ? "n" : f->matrix.axes;
}

static shape shape_of(const model *m, const job_field *f)
{
    return (shape){length_of(m, axes_of(m, f)[0]), length_of(m, axes_of(m, f)[1]), 1};
}

loss_status loss_linear_read_matrix(model *m, const job_field *f, int usual_type)
{
    view *v = (view *)view_of(m, f);
    const loss_input *given = field_in(m->job, f);
    v->type = m->type; /* an absent array's view has nothing else */
    if (!given->data)
        return LOSS_OK;
    const int type = v == &m->x ? 0 : f->matrix.content & FLOATS ? usual_type : LOSS_INT64;
    const shape s = shape_of(m, f);
    const array_argument expected = {f->name, f->matrix.content, type, s, f->matrix.is_output};
    TRY(loss_check_size(s));
    TRY(loss_make_view(given, &expected, s, v, &(span){0}));
    if (!axes_of(m, f)[1] && s.outer > 1 && v->row_stride != (ptrdiff_t)loss_type_size(v->type))
        return REFUSE(f->name,
                      ".stride[0] is %td, but the arrays of a sparse matrix must be contiguous",
                      given->stride[0]);
    return LOSS_OK;
}

/* ---- No output may share memory with another array, or with the scratch ---- */

#define MOST_ARRAYS (28 + MOST_OPERANDS) /* the matrices, the scratch and the loss's */

typedef struct array {
    const char *name;
    const view *view;
    shape shape;
    bool is_output;
    span span;
} array;

typedef struct arrays {
    array all[MOST_ARRAYS];
    size_t count;
} arrays;

static loss_status add_array(arrays *known, array a)
{
    if (!a.view->data || a.shape.outer == 0 || a.shape.classes == 0)
        return LOSS_OK;
    const ptrdiff_t reach[] = {(ptrdiff_t)(a.shape.outer - 1) * a.view->row_stride,
                               (ptrdiff_t)(a.shape.classes - 1) * a.view->class_stride};
    a.span =
        (span){(uintptr_t)a.view->data, (uintptr_t)a.view->data + loss_type_size(a.view->type)};
    for (int axis = 0; axis < 2; axis++)
        *(reach[axis] < 0 ? &a.span.begin : &a.span.end) += (uintptr_t)reach[axis];
    for (const array *b = known->all; b < known->all + known->count; b++)
        if ((a.is_output || b->is_output) && spans_meet(a.span, b->span) &&
            !loss_views_interleave(a.view, a.shape, b->view, b->shape))
            return REFUSE(a.name, "(at %p) overlaps %s (at %p)", (void *)a.view->data, b->name,
                          (void *)b->view->data);
    known->all[known->count++] = a;
    return LOSS_OK;
}

loss_status loss_linear_check_overlaps(const model *m)
{
    const plan *p = &m->loss;
    arrays known;
    known.count = 0;
    for (const job_field *f = loss_linear_fields; f->name; f++)
        if (f->kind == A_MATRIX && ((const loss_input *)field_in(m->job, f))->data)
            TRY(add_array(&known,
                          (array){f->name, view_of(m, f), shape_of(m, f), f->matrix.is_output}));
    /* The shapes of the loss's arrays show in their strides. */
    for (unsigned roles = p->batch.rows ? p->batch.roles : 0; roles;) {
        const role r = take_role(&roles);
        const view *v = &p->batch.array[r];
        const shape s = {v->row_stride ? p->batch.rows : 1, v->class_stride ? p->batch.classes : 1,
                         1};
        TRY(add_array(&known, (array){role_name(p, r), v, s, p->batch.outputs & ROLE_BIT(r)}));
    }
    const view scratch = matrix_at(m->job->scratch, 0, 1, LOSS_UINT8);
    return add_array(&known, (array){"scratch", &scratch, {1, m->job->scratch_size, 1}, true});
}
