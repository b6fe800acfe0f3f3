#include "families/general/planner.h"

#include "engine/values.h"
#include "kernels/pointwise/table.h"
#include "kernels/rows/table.h"
#include "runtime/chunks.h"

const job_field loss_job_fields[] = {
#include "catalogue/jobs/loss.def"
    {0}};

static const job_field activation_fields[] = {
#include "catalogue/jobs/activation.def"
    {0}};

loss_status loss_choose_loss(job_call *c, int function, int activation)
{
    c->loss = loss_find(function, activation);
    if (c->loss && function != LOSS_NO_FUNCTION)
        return LOSS_OK;
    const loss_entry *same_function = NULL;
    for (int a = LOSS_SOFTMAX; a >= LOSS_IDENTITY; a--)
        same_function = loss_find(function, a) ? loss_find(function, a) : same_function;
    if (function == LOSS_NO_FUNCTION || !same_function)
        return REFUSE("function", "is %d, which is no loss_function of loss_job", function);
    TRY(check_activation(activation));
    static const char *const names[] = {"identity", "sigmoid", "softmax"};
    return REFUSE("activation", "is the %s, which %s does not take", names[activation],
                  same_function->name);
}

loss_status loss_choose_activation(job_call *c, int activation)
{
    c->loss = loss_find(LOSS_NO_FUNCTION, activation);
    return c->loss ? LOSS_OK
                   : REFUSE("activation",
                            "is %d, but must be LOSS_SIGMOID, LOSS_SOFTMAX or LOSS_LOG_SOFTMAX",
                            activation);
}

static range target_range(const plan *p, unsigned flags)
{
    if (p->loss->options & TAKES(power))
        return p->parameters.power <= 0   ? RANGE_ANY
               : p->parameters.power >= 2 ? RANGE_POSITIVE
                                          : RANGE_NONNEGATIVE;
    if (p->loss->traits & IS(margin) && flags & LOSS_REFUSE_MISTAKES)
        return RANGE_SIGN;
    return p->parameters.log_target ? RANGE_ANY : p->loss->target;
}

static void expect(plan *p, role r, range values)
{
    p->range[r] = values;
    p->unchecked |= values == RANGE_ANY ? 0 : ROLE_BIT(r);
}

static unsigned outputs_lacked(unsigned traits)
{
    return (traits & IS(summarising) ? 0 : ROLE_BIT(LOG_SUM_EXP) | ROLE_BIT(BEST_CLASS)) |
           (traits & (IS(summarising) | IS(between_logits)) ? 0 : ROLE_BIT(ROW_ENTROPY)) |
           (traits & IS(between_logits) ? 0 : ROLE_BIT(TARGET_GRADIENT)) |
           (traits & IS(first_order) ? ROLE_BIT(HESSIAN) : 0);
}

static loss_status check_combination(const loss_options *options, const plan *p)
{
    const char *name = p->loss->name;
    const bool labelled = plan_has(p, LABEL);
    if (plan_has(p, TARGET) && p->loss->traits & (IS(targetless) | IS(labels_only)))
        return REFUSE("target", "does not apply to %s%s", name,
                      p->loss->traits & IS(labels_only) ? ", which takes class labels" : "");
    if (p->batch.rows > 0 && p->reduction.ignores && !labelled)
        return REFUSE("ignore_label",
                      "needs labels; with a dense target, give rows a sample_weight of 0");
    if (labelled && (p->loss->traits & IS(unlabelled) || p->range[TARGET] == RANGE_POSITIVE))
        return REFUSE("label", "does not apply to %s%s", name,
                      p->range[TARGET] == RANGE_POSITIVE ? ", whose targets must be positive" : "");
    if ((labelled || plan_has(p, BEST_CLASS)) && p->batch.vocabulary > INT32_MAX)
        return REFUSE("classes", "is %zu, but labels and arg_max go up to %d classes",
                      p->batch.vocabulary, INT32_MAX);
    if (plan_weighs_elements(p) && (has_row_terms(p) || labelled))
        return REFUSE("sample_weight", ".stride[1] is %td, but %s takes a weight per row%s",
                      options->sample_weight.stride[1], name,
                      has_row_terms(p) ? "" : " when given labels");
    const unsigned lacking = p->batch.roles & outputs_lacked(p->loss->traits);
    if (lacking)
        return REFUSE(role_name(p, __builtin_ctz(lacking)), "is no output of %s", name);
    if (plan_has(p, ENTROPY_FACTOR) && plan_has(p, HESSIAN))
        return REFUSE("entropy_weight", "is given, but the entropy has no Hessian");
    if (plan_has(p, DIRECTION) && !plan_has(p, HESSIAN))
        return REFUSE("direction", "is given, but hessian, which takes their product, is NULL");
    return LOSS_OK;
}

static loss_status run_elements(const plan *p, outcome *result)
{
    *result = loss_run_on_elements(p, p->kernels->pointwise->evaluate);
    return LOSS_OK;
}

/* Row kernels check labels, and no ranges. */
static loss_status survey_rows(plan *p)
{
    TRY(loss_survey(p));
    return loss_check_ranges(p);
}

static loss_status run_rows(const plan *p, outcome *result)
{
    const rows_kernels *table = p->kernels->rows;
    kernel *k = table->program[p->loss->id];
    if (!k)
        k = sees_only_labels(p) ? table->labelled : table->separable;
    *result = loss_run_on_rows(p, k, p->batch.classes);
    return LOSS_OK;
}

const family loss_pointwise_family = {loss_survey, run_elements, loss_diagnose};
const family loss_rows_family = {survey_rows, run_rows, loss_diagnose};

/* Labels, smoothing and a term per row need whole rows even if the formula does not. */
const family *loss_family_of(const plan *p)
{
    const bool needs_rows = p->loss->family == ROWS_FAMILY || plan_has(p, LABEL) ||
                            smooths_rows(p) ||
                            (has_row_terms(p) && plan_has(p, TERMS) && p->batch.classes > 1);
    return needs_rows ? &loss_rows_family : &loss_pointwise_family;
}

loss_status loss_choose_family(const loss_options *options, plan *p)
{
    const loss_entry *loss = p->loss;
    expect(p, PREDICTION, loss->prediction);
    expect(p, TARGET, target_range(p, options->flags));
    expect(p, PARAMETER, loss->options & TAKES(levels) ? RANGE_UNIT : RANGE_FINITE_NONNEGATIVE);
    p->family = loss_family_of(p);
    return check_combination(options, p);
}

loss_status loss_check_job(job_call *c)
{
    const loss_job *job = c->job;
    return loss_choose_loss(c, job->function, job->activation);
}

loss_status loss_prepare_job(const job_call *c, plan *p)
{
    if (((const loss_job *)c->job)->accumulate)
        loss_plan_accumulation(p, ELEMENT_OUTPUTS);
    return loss_choose_family(c->options, p);
}

const job_description loss_job_description = {JOB_SIZE(loss_job), loss_job_fields,
                                              .check = loss_check_job, .prepare = loss_prepare_job};

static loss_status check_activation_job(job_call *c)
{
    const loss_activation_job *job = c->job;
    TRY(loss_choose_activation(c, job->activation));
    c->required |= ROLE_BIT(ACTIVATION);
    c->outputs |= ROLE_BIT(GRADIENT);
    if (job->upstream.data && job->output.data) { /* the output is then a gradient */
        c->operand[GRADIENT] = c->operand[ACTIVATION];
        c->roles ^= c->outputs;
        c->required ^= c->outputs;
    }
    return LOSS_OK;
}

static loss_status prepare_activation(const job_call *c, plan *p)
{
    (void)c;
    p->family = loss_family_of(p);
    return LOSS_OK;
}

const job_description loss_activation_description = {
    JOB_SIZE(loss_activation_job), activation_fields, .check = check_activation_job,
    .prepare = prepare_activation};

void loss_plan_part(const plan *whole, size_t first_row, size_t rows, plan *part)
{
    *part = *whole;
    part->batch.rows = rows;
    for (unsigned roles = whole->batch.roles; roles;) {
        const role r = take_role(&roles);
        part->batch.array[r].data = view_at(&whole->batch.array[r], first_row, 0);
    }
}
