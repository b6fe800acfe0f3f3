/* From a linear job to a model: its arrays, and the plans of its loss. */
#include "families/linear/model.h"
#include "runtime/cpu.h"

static bool is_floating(int type) { return (unsigned)type <= LOSS_BOOL && FLOATS >> type & 1; }

/* The type of the floating arrays that give none. */
static int usual_type(const loss_linear_job *job)
{
    return is_floating(job->x.type) ? job->x.type : job->weight.type;
}

static int activation_of(const loss_linear_job *job)
{
    return job->activation == LOSS_IDENTITY ? LOSS_SIGMOID : job->activation;
}

static loss_status read_matrices(model *m)
{
    for (const job_field *f = loss_linear_fields; f->name; f++)
        if (f->kind == A_MATRIX)
            TRY(loss_linear_read_matrix(m, f, usual_type(m->job)));
    for (derivative *each = m->derivative; each < m->derivative + DERIVATIVES; each++)
        each->wanted = each->by[BY_WEIGHT].data || each->by[BY_BIAS].data;
    if (m->hessian.order == 0)
        m->hessian.output.data = NULL;
    m->derivative[GRADIENTS].wanted |= m->x_gradient.data != NULL;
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

static loss_status plan_predictions(model *m, const loss_options *options)
{
    const loss_activation_job job = {.activation = activation_of(m->job),
                                     .outer = m->rows,
                                     .classes = m->outputs,
                                     .logit = {.type = usual_type(m->job)},
                                     .output = m->job->prediction};
    job_call c;
    c.job = &job;
    c.options = &(loss_options){.flags = options->flags & LOSS_DOUBLE_ARITHMETIC};
    c.state = NULL;
    TRY(loss_plan(&loss_activation_description, &c, &m->activation));
    m->activation.parameters.softcap = m->loss.parameters.softcap;
    m->activation.parameters.temperature = m->loss.parameters.temperature;
    m->activation.parameters.inverse_temperature = m->loss.parameters.inverse_temperature;
    return LOSS_OK;
}

static loss_status check_loss(model *m)
{
    const loss_linear_job *job = m->job;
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

/* The batch is the scores. They have only a type so far, and a zero stands in for a teacher's. */
static void describe_scores(job_call *c, const model *m)
{
    static const double zero;
    static const loss_input taught = {&zero, LOSS_FLOAT64, .strided = 1};
    static const loss_input of_type[] = {[LOSS_FLOAT32] = {.type = LOSS_FLOAT32},
                                         [LOSS_FLOAT64] = {.type = LOSS_FLOAT64},
                                         [LOSS_BFLOAT16] = {.type = LOSS_BFLOAT16},
                                         [LOSS_FLOAT16] = {.type = LOSS_FLOAT16}};
    c->shape = (shape){m->rows, m->outputs, 1};
    c->operand[PREDICTION] = (operand){&loss_job_fields[PREDICTION], &of_type[usual_type(m->job)]};
    c->outputs |= ROLE_BIT(GRADIENT) | ROLE_BIT(HESSIAN);
    c->takes_target = m->job->function;
    if (!has_teacher(m))
        return;
    c->operand[TARGET] = (operand){&loss_job_fields[TARGET], &taught};
    c->roles |= ROLE_BIT(TARGET);
}

loss_status loss_linear_check(job_call *c)
{
    const loss_linear_job *job = c->job;
    model *m = c->state;
    const bool doubles =
        usual_type(job) == LOSS_FLOAT64 || c->options->flags & LOSS_DOUBLE_ARITHMETIC;
    *m = (model){.job = job,
                 .type = doubles ? LOSS_FLOAT64 : LOSS_FLOAT32,
                 .rows = job->rows,
                 .features = job->features,
                 .outputs = job->outputs,
                 .hessian.order = job->features + (job->bias.data ? 1 : 0),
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

    TRY(read_matrices(m));
    if (m->format != DENSE)
        complete_sparse_lines(m);
    TRY(check_x(m));
    TRY(check_teacher(m));
    TRY(check_presence(m));
    describe_scores(c, m);
    return job->function ? loss_choose_loss(c, job->function, job->activation)
                         : loss_choose_activation(c, activation_of(job));
}

loss_status loss_linear_prepare_model(const job_call *c, plan *p)
{
    const loss_linear_job *job = c->job;
    model *m = c->state;
    m->loss = *p;
    m->loss.description = &loss_job_description; /* which has a name for the scores */
    if (job->function)
        TRY(loss_choose_family(c->options, &m->loss));
    TRY(check_loss(m));
    if (m->prediction.data)
        TRY(plan_predictions(m, c->options));
    TRY(check_work(m));
    TRY(loss_linear_check_overlaps(m));
    for (derivative *each = m->derivative; each < m->derivative + DERIVATIVES; each++)
        each->by[BY_BIAS] = transposed(each->by[BY_BIAS]);
    return LOSS_OK;
}
