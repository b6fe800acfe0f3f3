/* From a linear job to a model: its arrays, their overlaps, and the plans of its loss. */
#include <inttypes.h>

#include "families/linear/model.h"
#include "runtime/cpu.h"

typedef struct array {
    const char *name;
    const view *view;
    shape shape;
    span span;
    bool is_output;
} array;

typedef struct arrays {
    array all[32];
    size_t count;
} arrays;

static loss_status enrol(arrays *known, array a)
{
    for (const array *b = known->all; b < known->all + known->count; b++)
        if ((a.is_output || b->is_output) && spans_meet(a.span, b->span) &&
            !loss_views_interleave(a.view, a.shape, b->view, b->shape))
            return REFUSE(a.name, "(at %p) overlaps %s (at %p)", (void *)a.view->data, b->name,
                          (void *)b->view->data);
    known->all[known->count++] = a;
    return LOSS_OK;
}

typedef enum kind { OPERAND, NUMBER, INDEX, RESULT, ANY_RESULT } kind;

typedef struct field {
    const char *name;
    const void *given;
    view *view;
    size_t rows, columns;
    kind kind;
} field;

static loss_status read_field(const model *m, const field *f, arrays *known)
{
    loss_input given;
    memcpy(&given, f->given, sizeof given);
    *f->view = matrix_at(NULL, 0, 0, f->kind == INDEX ? LOSS_INT64 : m->type);
    if (!given.data)
        return LOSS_OK;
    const content holds = f->kind == INDEX ? INTEGERS : f->kind == NUMBER ? NUMBERS : FLOATS;
    const array_argument expected = {
        f->name, holds, f->view->type, {f->rows, f->columns, 1}, f->kind >= RESULT};
    array a = {f->name, f->view, expected.shape, {0, 0}, expected.is_output};
    TRY(loss_check_size(a.shape));
    TRY(loss_make_view(&given, &expected, a.shape, f->view, &a.span));
    if ((f->kind == OPERAND || f->kind == RESULT) && f->view->type != m->type)
        return REFUSE(f->name, ".type is %d, but must be that of x, %d", f->view->type, m->type);
    if ((f->kind == INDEX || (m->sparse && f->view == &m->x)) && f->rows > 1 &&
        f->view->row_stride != (ptrdiff_t)loss_type_size(f->view->type))
        return REFUSE(f->name,
                      ".stride[0] is %td, but the arrays of a CSR matrix must be contiguous",
                      given.stride[0]);
    return enrol(known, a);
}

static loss_status read_fields(model *m, arrays *known)
{
    const loss_linear_job *job = m->job;
    const size_t n = m->rows, d = m->features, k = m->outputs;
    side *p = &m->side[PARAMETERS];
    side *v = &m->side[DIRECTIONS];
#define FIELD(name) #name, &job->name
    const field fields[] = {
        {FIELD(x), &m->x, m->sparse ? job->nonzeros : n, m->sparse ? 1 : d, OPERAND},
        {FIELD(row_start), &m->row_start, n + 1, 1, INDEX},
        {FIELD(column), &m->column, job->nonzeros, 1, INDEX},
        {FIELD(weight), &p->weight, k, d, OPERAND},
        {FIELD(bias), &p->bias, 1, k, NUMBER},
        {FIELD(offset), &m->offset, n, k, NUMBER},
        {FIELD(weight_direction), &v->weight, k, d, OPERAND},
        {FIELD(bias_direction), &v->bias, 1, k, NUMBER},
        {FIELD(prediction), &m->prediction, n, k, ANY_RESULT},
        {FIELD(weight_gradient), &p->by[BY_WEIGHT].output, k, d, RESULT},
        {FIELD(bias_gradient), &p->by[BY_BIAS].output, 1, k, RESULT},
        {FIELD(x_gradient), &m->x_gradient, n, d, RESULT},
        {FIELD(weight_product), &v->by[BY_WEIGHT].output, k, d, RESULT},
        {FIELD(bias_product), &v->by[BY_BIAS].output, 1, k, RESULT},
    };
#undef FIELD
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        TRY(read_field(m, &fields[i], known));
    for (side *s = m->side; s < m->side + SIDES; s++) {
        s->by[BY_WEIGHT].columns = d;
        s->by[BY_BIAS].columns = 1;
        s->by[BY_BIAS].output = transposed(s->by[BY_BIAS].output);
        s->used = s->derives = s->by[BY_WEIGHT].output.data || s->by[BY_BIAS].output.data;
    }
    p->used = true;
    p->derives |= m->x_gradient.data != NULL;
    return LOSS_OK;
}

/* Enrols the loss's arrays, whose shapes show in their strides. */
static loss_status enrol_plan(const plan *p, arrays *known)
{
    for (unsigned roles = p->batch.rows ? p->batch.roles : 0; roles;) {
        const role r = take_role(&roles);
        const view *v = &p->batch.array[r];
        const shape s = {v->row_stride ? p->batch.rows : 1, v->class_stride ? p->batch.classes : 1,
                         1};
        const ptrdiff_t reach[] = {(ptrdiff_t)(s.outer - 1) * v->row_stride,
                                   (ptrdiff_t)(s.classes - 1) * v->class_stride};
        span bytes = {(uintptr_t)v->data, (uintptr_t)v->data + loss_type_size(v->type)};
        for (int axis = 0; axis < 2; axis++)
            *(reach[axis] < 0 ? &bytes.begin : &bytes.end) += (uintptr_t)reach[axis];
        TRY(enrol(known, (array){role_name(p, r), v, s, bytes, p->batch.outputs & ROLE_BIT(r)}));
    }
    return LOSS_OK;
}

static loss_status check_presence(const model *m)
{
    const loss_linear_job *job = m->job;
    const side *v = &m->side[DIRECTIONS];
    if (!m->x.data && (m->sparse ? job->nonzeros > 0 : m->rows > 0 && m->features > 0))
        return REFUSE("x", "is NULL");
    if (!job->weight.data && m->features > 0)
        return REFUSE("weight", "is NULL");
    if (m->sparse && job->nonzeros > 0 && !m->column.data)
        return REFUSE("column", "is NULL, but row_start says that x is CSR");
    if (!m->sparse && (m->column.data || job->nonzeros))
        return REFUSE(job->nonzeros ? "nonzeros" : "column", "is given, but row_start is NULL");
    if (v->used != (v->weight.data || v->bias.data))
        return REFUSE(NULL, v->used ? "a product is asked for, but both directions are NULL"
                                    : "a direction is given, but both products are NULL");
    if (job->function)
        return LOSS_OK;
    if (job->value || job->sum || job->total_weight || job->terms.data || job->target.data ||
        job->label.data || job->l2 != 0 || m->side[PARAMETERS].derives || v->used)
        return REFUSE("function",
                      "is 0, which gives predictions alone: a target, a penalty, a value "
                      "or a derivative needs a loss_function");
    return m->rows > 0 && !m->prediction.data ? REFUSE("function", "is 0 and prediction is NULL")
                                              : LOSS_OK;
}

static loss_status plan_loss(model *m, const loss_options *options)
{
    const loss_linear_job *job = m->job;
    const loss_input scores = {.type = m->type};
    const loss_activation_job activation = {
        .activation = job->activation == LOSS_IDENTITY ? LOSS_SIGMOID : job->activation,
        .outer = m->rows,
        .classes = m->outputs,
        .logit = scores,
        .output = job->prediction};
    const loss_job loss = {.function = job->function,
                           .activation = job->activation,
                           .outer = m->rows,
                           .classes = m->outputs,
                           .prediction = scores,
                           .target = job->target,
                           .label = job->label,
                           .value = job->value,
                           .sum = job->sum,
                           .total_weight = job->total_weight,
                           .terms = job->terms};
    TRY(job->function ? loss_plan_job(&loss, options, NULL, &m->loss)
                      : loss_plan_activation(&activation, options, &m->loss));
    if (!m->prediction.data)
        return LOSS_OK;
    TRY(loss_plan_activation(&activation, &(loss_options){0}, &m->activation));
    m->activation.parameters.softcap = m->loss.parameters.softcap;
    m->activation.parameters.temperature = m->loss.parameters.temperature;
    m->activation.parameters.inverse_temperature = m->loss.parameters.inverse_temperature;
    return LOSS_OK;
}

/* Broadcast arrays could otherwise ask for years of work. */
static loss_status check_work(const model *m)
{
    const double cells = (double)m->rows * (double)m->features;
    const double entries = m->sparse && !m->x_gradient.data ? (double)m->job->nonzeros : cells;
    const double work = entries * (double)m->outputs;
    if (work > (double)LOSS_MOST_MULTIPLY_ADDS)
        return REFUSE(NULL,
                      "a model of %zu rows, %zu features and %zu outputs is too large: it takes "
                      "%.3g multiply-adds, and the limit is 2^48",
                      m->rows, m->features, m->outputs, work);
    return LOSS_OK;
}

loss_status loss_linear_check(const loss_linear_job *job, const loss_options *options, model *m)
{
    *m = (model){.job = job,
                 .type = job->x.type,
                 .rows = job->rows,
                 .features = job->features,
                 .outputs = job->outputs,
                 .sparse = job->row_start.data};
    if (m->type != LOSS_FLOAT32 && m->type != LOSS_FLOAT64)
        return REFUSE("x", ".type is %d, but must be LOSS_FLOAT32 or LOSS_FLOAT64", m->type);
    if (m->outputs == 0)
        return REFUSE("outputs", "is 0, but a model needs at least one");
    if (!(job->l2 >= 0 && job->l2 <= (m->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX)))
        return REFUSE("l2", "is %g, but must be finite and not negative", job->l2);
    if (options->flags & LOSS_DOUBLE_ARITHMETIC && m->type != LOSS_FLOAT64)
        return REFUSE(NULL,
                      "LOSS_DOUBLE_ARITHMETIC does not apply to a linear model; give x in double");
    m->size = loss_type_size(m->type);
    m->kernels = loss_kernels(m->type)->linear;
    TRY(loss_check_size((shape){m->rows, m->outputs, 1}));
    TRY(loss_check_size((shape){m->outputs, m->features, 1}));

    arrays known;
    known.count = 0;
    TRY(read_fields(m, &known));
    TRY(check_presence(m));
    TRY(check_work(m));
    TRY(plan_loss(m, options));
    if (job->function)
        TRY(enrol_plan(&m->loss, &known));
    if (!job->scratch)
        return LOSS_OK;
    const view scratch = matrix_at(job->scratch, 0, 1, LOSS_UINT8);
    const span bytes = {(uintptr_t)job->scratch, (uintptr_t)job->scratch + job->scratch_size};
    return enrol(&known, (array){"scratch", &scratch, {1, job->scratch_size, 1}, bytes, true});
}

static int64_t index_at(const view *v, size_t i)
{
    return loss_read_integer(view_at(v, i, 0), v->type);
}

loss_status loss_linear_check_indices(const model *m)
{
    const int64_t first = index_at(&m->row_start, 0);
    int64_t last = 0;
    for (size_t i = 0; i <= m->rows; i++) {
        const int64_t start = index_at(&m->row_start, i);
        if (start < last || (uint64_t)start > m->job->nonzeros)
            return REJECT("row_start", at_row(i),
                          "is %" PRId64 ", but must be from %" PRId64 "%s to %zu (nonzeros)", start,
                          last, i ? " (the one before)" : "", m->job->nonzeros);
        last = start;
    }
    if (first == last || m->kernels->all_below(corner(m->column, (size_t)first, 0),
                                               (size_t)(last - first), m->features))
        return LOSS_OK;
    size_t i = (size_t)first;
    while (i + 1 < (size_t)last && (uint64_t)index_at(&m->column, i) < m->features)
        i++;
    return REJECT("column", at_row(i), "is %" PRId64 ", but must be in [0, %zu)",
                  index_at(&m->column, i), m->features);
}
