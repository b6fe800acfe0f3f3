/* From a linear job to a model: its arrays, their overlaps, and the plans of its loss. */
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
    array all[48];
    size_t count;
} arrays;

/* Refuses an array that overlaps a known one, if either is an output. */
static loss_status add_array(arrays *known, array a)
{
    for (const array *b = known->all; b < known->all + known->count; b++)
        if ((a.is_output || b->is_output) && spans_meet(a.span, b->span) &&
            !loss_views_interleave(a.view, a.shape, b->view, b->shape))
            return REFUSE(a.name, "(at %p) overlaps %s (at %p)", (void *)a.view->data, b->name,
                          (void *)b->view->data);
    known->all[known->count++] = a;
    return LOSS_OK;
}

typedef enum kind { FLOATING, NUMBER, INDEX, RESULT } kind;

typedef struct field {
    const char *name;
    const void *given;
    view *view;
    size_t rows, columns;
    kind kind;
} field;

static bool is_floating(int type) { return (unsigned)type <= LOSS_BOOL && FLOATS >> type & 1; }

/* The type of the floating arrays that give none. */
static int usual_type(const loss_linear_job *job)
{
    return is_floating(job->x.type) ? job->x.type : job->weight.type;
}

static loss_status read_field(const model *m, const field *f, arrays *known)
{
    loss_input given;
    memcpy(&given, f->given, sizeof given);
    const content holds = f->kind == INDEX ? INTEGERS : f->kind == NUMBER ? NUMBERS : FLOATS;
    const int type = f->view == &m->x ? 0 : f->kind == INDEX ? LOSS_INT64 : usual_type(m->job);
    const array_argument expected = {
        f->name, holds, type, {f->rows, f->columns, 1}, f->kind == RESULT};
    array a = {f->name, f->view, expected.shape, {0, 0}, expected.is_output};
    TRY(loss_check_size(a.shape));
    TRY(loss_make_view(&given, &expected, a.shape, f->view, &a.span));
    if ((f->kind == INDEX || f->view == &m->x_columns.values ||
         (m->format != DENSE && f->view == &m->x)) &&
        f->rows > 1 && f->view->row_stride != (ptrdiff_t)loss_type_size(f->view->type))
        return REFUSE(f->name,
                      ".stride[0] is %td, but the arrays of a sparse matrix must be contiguous",
                      given.stride[0]);
    return add_array(known, a);
}

static loss_status read_fields(model *m, arrays *known)
{
    const loss_linear_job *job = m->job;
    const size_t n = m->rows, d = m->features, k = m->outputs;
    const size_t order = k * (d + (job->bias.data ? 1 : 0));
    const bool dense = m->format == DENSE;
    derivative *g = &m->derivative[GRADIENTS];
    derivative *p = &m->derivative[PRODUCTS];
    derivative *h = &m->derivative[DIAGONALS];
    /* An absent array's view has the arithmetic's type, and nothing else. */
#define READ(name, to, ...)                                                                    \
    (to).type = m->type;                                                                       \
    TRY(job->name.data ? read_field(m, &(field){#name, &job->name, &(to), __VA_ARGS__}, known) \
                       : LOSS_OK)
    READ(x, m->x, dense ? n : job->nonzeros, dense ? d : 1, NUMBER);
    READ(row_start, m->x_rows.start, n + 1, 1, INDEX);
    READ(column, m->x_rows.index, job->nonzeros, 1, INDEX);
    READ(column_start, m->x_columns.start, d + 1, 1, INDEX);
    READ(row, m->x_columns.index, job->nonzeros, 1, INDEX);
    READ(column_x, m->x_columns.values, job->nonzeros, 1, NUMBER);
    READ(center, m->center, 1, d, NUMBER);
    READ(weight, g->weight, k, d, FLOATING);
    READ(bias, g->bias, 1, k, NUMBER);
    READ(offset, m->offset, n, k, NUMBER);
    READ(weight_direction, p->weight, k, d, FLOATING);
    READ(bias_direction, p->bias, 1, k, NUMBER);
    READ(known_curvature, m->known_curvature, n, k, FLOATING);
    READ(teacher_x, m->teacher.x, n, job->teacher_features, FLOATING);
    READ(teacher_weight, m->teacher.weight, k, job->teacher_features, FLOATING);
    READ(teacher_bias, m->teacher.bias, 1, k, NUMBER);
    READ(scores, m->scores, n, k, RESULT);
    READ(prediction, m->prediction, n, k, RESULT);
    READ(weight_gradient, g->by[BY_WEIGHT], k, d, RESULT);
    READ(bias_gradient, g->by[BY_BIAS], 1, k, RESULT);
    READ(x_gradient, m->x_gradient, n, d, RESULT);
    READ(weight_product, p->by[BY_WEIGHT], k, d, RESULT);
    READ(bias_product, p->by[BY_BIAS], 1, k, RESULT);
    READ(weight_diagonal, h->by[BY_WEIGHT], k, d, RESULT);
    READ(bias_diagonal, h->by[BY_BIAS], 1, k, RESULT);
    READ(hessian, m->hessian.output, order, order, RESULT);
    READ(curvature, m->curvature, n, k, RESULT);
#undef READ
    for (derivative *each = m->derivative; each < m->derivative + DERIVATIVES; each++) {
        each->by[BY_BIAS] = transposed(each->by[BY_BIAS]);
        each->wanted = each->by[BY_WEIGHT].data || each->by[BY_BIAS].data;
    }
    if (order == 0)
        m->hessian.output.data = NULL;
    g->wanted |= m->x_gradient.data != NULL;
    return LOSS_OK;
}

static void complete_sparse_lines(model *m)
{
    const bool is_coo = m->format == COO;
    const size_t entries = m->job->nonzeros;
    m->x_rows.values = m->x;
    if (m->format != CSR)
        m->x_columns.values = m->x;
    if (is_coo) {
        m->x_rows.line = m->x_columns.index;
        m->x_columns.line = m->x_rows.index;
    }
    m->x_rows.count = is_coo ? entries : m->rows;
    m->x_columns.count = is_coo ? entries : m->features;
    m->x_rows.nonzeros = m->x_columns.nonzeros = entries;
}

/* Adds the loss's arrays, whose shapes show in their strides. */
static loss_status add_plan_arrays(const plan *p, arrays *known)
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
        TRY(add_array(known,
                      (array){role_name(p, r), v, s, bytes, p->batch.outputs & ROLE_BIT(r)}));
    }
    return LOSS_OK;
}

static loss_status check_x(const model *m)
{
    const loss_linear_job *job = m->job;
    if (job->column_x.data && !(m->x_rows.start.data && m->x_columns.start.data))
        return REFUSE("column_x", "needs both row_start and column_start");
    if (m->format == DENSE && (m->x_rows.index.data || job->nonzeros))
        return REFUSE(job->nonzeros ? "nonzeros" : "column", "is given, but row_start is NULL");
    if (m->format == DENSE)
        return m->x.data || m->rows == 0 || m->features == 0 ? LOSS_OK : REFUSE("x", "is NULL");
    const bool needs_row = m->format == COO || m->x_columns.start.data;
    const bool needs_column = m->format != CSC;
    if ((m->x_columns.index.data && !needs_row) || (m->x_rows.index.data && !needs_column))
        return REFUSE(needs_row ? "column" : "row", "is given, but %s is NULL",
                      needs_row ? "row_start" : "column_start");
    if (job->nonzeros > 0 &&
        ((needs_row && !m->x_columns.index.data) || (needs_column && !m->x_rows.index.data)))
        return REFUSE(needs_row && !m->x_columns.index.data ? "row" : "column",
                      "is NULL, but x is sparse");
    if (job->nonzeros > 0 && m->format == CSR && needs_row &&
        !m->x.data != !m->x_columns.values.data)
        return REFUSE(m->x.data ? "column_x" : "x", "is NULL, but the other form of X has values");
    if (m->center.data)
        return REFUSE("center", "needs a dense x");
    if (m->x_gradient.data && m->x_gradient.type != m->type)
        return REFUSE("x_gradient", ".type is %d, but with a sparse x must be the arithmetic's, %d",
                      m->x_gradient.type, m->type);
    if (m->format != CSR && (job->hessian.data || job->weight_diagonal.data))
        return REFUSE(job->hessian.data ? "hessian" : "weight_diagonal", "needs a dense or CSR x");
    return LOSS_OK;
}

static loss_status check_teacher(const model *m)
{
    const loss_linear_job *job = m->job;
    if (!has_teacher(m))
        return job->teacher_features || job->teacher_x.data || job->teacher_bias.data
                   ? REFUSE("teacher_weight", "is NULL, but other parts of a teacher are given")
                   : LOSS_OK;
    if (job->teacher_features == 0)
        return REFUSE("teacher_features", "is 0, but a teacher needs at least one");
    if (!job->teacher_x.data && m->rows > 0)
        return REFUSE("teacher_x", "is NULL");
    if (!job->function || job->target.data || job->label.data)
        return REFUSE("teacher_weight", "gives the target, so it needs a function, and neither a "
                                        "target nor a label");
    return m->format == DENSE ? LOSS_OK : REFUSE("teacher_weight", "needs a dense x");
}

static loss_status check_presence(const model *m)
{
    const loss_linear_job *job = m->job;
    const derivative *p = &m->derivative[PRODUCTS];
    if (!job->weight.data && m->features > 0)
        return REFUSE("weight", "is NULL");
    if (p->wanted != (p->weight.data || p->bias.data))
        return REFUSE(NULL, p->wanted ? "a product is asked for, but both directions are NULL"
                                      : "a direction is given, but both products are NULL");
    const bool needs_scores = job->value || job->sum || job->total_weight || job->terms.data ||
                              m->derivative[GRADIENTS].wanted || m->derivative[DIAGONALS].wanted ||
                              job->hessian.data || job->curvature.data || job->log_sum_exp.data ||
                              job->arg_max.data || job->entropy.data;
    const bool predicts = job->prediction.data || job->scores.data;
    if (!finds_scores(m) && (needs_scores || predicts || !p->wanted))
        return REFUSE("known_curvature", "gives products with a direction, and nothing else");
    if (job->function)
        return LOSS_OK;
    if (needs_scores || job->target.data || job->label.data || job->l2 != 0 || p->wanted)
        return REFUSE("function",
                      "is 0, which gives predictions alone: a target, a penalty, a value "
                      "or a derivative needs a loss_function");
    return m->rows > 0 && !predicts ? REFUSE("function", "is 0 and prediction is NULL") : LOSS_OK;
}

static loss_status plan_loss(model *m, const loss_options *options)
{
    const loss_linear_job *job = m->job;
    const loss_input scores = {.type = usual_type(job)};
    static const double zero; /* stands in for a teacher's scores until a tile has them */
    const loss_input taught = {&zero, LOSS_FLOAT64, .strided = 1};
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
                           .target = has_teacher(m) ? taught : job->target,
                           .label = job->label,
                           .value = job->value,
                           .sum = job->sum,
                           .total_weight = job->total_weight,
                           .terms = job->terms,
                           .log_sum_exp = job->log_sum_exp,
                           .arg_max = job->arg_max,
                           .entropy = job->entropy};
    TRY(job->function ? loss_plan_job(&loss, options, &m->loss)
                      : loss_plan_activation(&activation, options, &m->loss));
    if (has_teacher(m) && (m->loss.range[TARGET] != RANGE_ANY || plan_has(&m->loss, CLASS_WEIGHT)))
        return REFUSE("teacher_weight", "gives scores, which %s does not take as its target%s",
                      m->loss.loss->name,
                      m->loss.range[TARGET] == RANGE_ANY ? " with class weights" : "");
    const bool is_first_order = m->loss.loss->traits & IS(first_order);
    if ((m->derivative[PRODUCTS].wanted || m->derivative[DIAGONALS].wanted || job->hessian.data ||
         job->curvature.data) &&
        (is_first_order || plan_has(&m->loss, ENTROPY_FACTOR)))
        return REFUSE(NULL, "a second derivative is asked for, but %s has no Hessian%s",
                      m->loss.loss->name, is_first_order ? "" : " with an entropy_weight");
    m->couples = m->loss.loss->family != POINTWISE_FAMILY;
    m->derivative[DIAGONALS].wanted |= !m->couples && (job->hessian.data || job->curvature.data);
    m->hessian.pairs = m->couples ? m->outputs * (m->outputs + 1) / 2 : m->outputs;
    m->hessian.order = m->features + (job->bias.data ? 1 : 0);
    if (!m->prediction.data)
        return LOSS_OK;
    const loss_options precision = {.flags = options->flags & LOSS_DOUBLE_ARITHMETIC};
    TRY(loss_plan_activation(&activation, &precision, &m->activation));
    m->activation.parameters.softcap = m->loss.parameters.softcap;
    m->activation.parameters.temperature = m->loss.parameters.temperature;
    m->activation.parameters.inverse_temperature = m->loss.parameters.inverse_temperature;
    return LOSS_OK;
}

/* Broadcast arrays could otherwise ask for years of work. */
static loss_status check_work(const model *m)
{
    const double cells = (double)m->rows * (double)larger(m->features, m->job->teacher_features);
    const double entries = m->format == DENSE ? cells : (double)m->job->nonzeros;
    const double in_a_row = entries / (double)larger(m->rows, 1) + 1;
    const double second = (double)m->rows * in_a_row * in_a_row / 2 * (double)m->hessian.pairs;
    const double work = fmax((m->x_gradient.data ? cells : entries) * (double)m->outputs,
                             m->hessian.output.data ? second : 0);
    if (work > (double)LOSS_MOST_MULTIPLY_ADDS)
        return REFUSE(NULL,
                      "a model of %zu rows, %zu features and %zu outputs is too large: it takes "
                      "%.3g multiply-adds, and the limit is 2^48",
                      m->rows, m->features, m->outputs, work);
    return LOSS_OK;
}

loss_status loss_linear_check(const loss_linear_job *job, const loss_options *options, model *m)
{
    const bool doubles = usual_type(job) == LOSS_FLOAT64 || options->flags & LOSS_DOUBLE_ARITHMETIC;
    *m = (model){.job = job,
                 .type = doubles ? LOSS_FLOAT64 : LOSS_FLOAT32,
                 .rows = job->rows,
                 .features = job->features,
                 .outputs = job->outputs,
                 .format = job->row_start.data      ? CSR
                           : job->column_start.data ? CSC
                           : job->row.data          ? COO
                                                    : DENSE};
    if (!is_floating(usual_type(job)))
        return REFUSE("x", ".type is %d and weight.type %d, but one must be a floating type",
                      (int)job->x.type, (int)job->weight.type);
    if (m->outputs == 0)
        return REFUSE("outputs", "is 0, but a model needs at least one");
    if (!(job->l2 >= 0 && job->l2 <= (m->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX)))
        return REFUSE("l2", "is %g, but must be finite and not negative", job->l2);
    m->size = loss_type_size(m->type);
    m->kernels = loss_kernels(m->type)->linear;
    TRY(loss_check_size((shape){m->rows, m->outputs, 1}));
    TRY(loss_check_size((shape){m->outputs, m->features, 1}));

    arrays known;
    known.count = 0;
    TRY(read_fields(m, &known));
    if (m->format != DENSE)
        complete_sparse_lines(m);
    TRY(check_x(m));
    TRY(check_teacher(m));
    TRY(check_presence(m));
    TRY(plan_loss(m, options));
    TRY(check_work(m));
    if (job->function)
        TRY(add_plan_arrays(&m->loss, &known));
    if (!job->scratch)
        return LOSS_OK;
    const view scratch = matrix_at(job->scratch, 0, 1, LOSS_UINT8);
    const span bytes = {(uintptr_t)job->scratch, (uintptr_t)job->scratch + job->scratch_size};
    return add_array(&known, (array){"scratch", &scratch, {1, job->scratch_size, 1}, bytes, true});
}
