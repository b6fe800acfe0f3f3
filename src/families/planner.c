#include "families/planner.h"

#include "families/common/common.h"
#include "families/pointwise/pointwise.h"
#include "families/rows/rows.h"

static loss_status refuse_loss(const loss_job *job)
{
    const loss_entry *same_function = NULL;
    for (int a = LOSS_SOFTMAX; a >= LOSS_IDENTITY; a--)
        same_function = loss_find(job->function, a) ? loss_find(job->function, a) : same_function;
    if (job->function == LOSS_NO_FUNCTION || !same_function)
        return REFUSE("function", "is %d, which is no loss_function of loss_job",
                      (int)job->function);
    if ((unsigned)job->activation > LOSS_SOFTMAX)
        return REFUSE("activation", "is %d, but a loss takes the identity, a sigmoid or a softmax",
                      (int)job->activation);
    static const char *const names[] = {"identity", "sigmoid", "softmax"};
    return REFUSE("activation", "is the %s, which %s does not take", names[job->activation],
                  same_function->name);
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
    const unsigned summaries = ROLE_BIT(LOG_SUM_EXP) | ROLE_BIT(BEST_CLASS) | ROLE_BIT(ROW_ENTROPY);
    return (traits & IS(summarising) ? 0 : summaries) |
           (traits & IS(between_logits) ? 0 : ROLE_BIT(TARGET_GRADIENT)) |
           (traits & IS(first_order) ? ROLE_BIT(HESSIAN) : 0);
}

static loss_status check_combination(const loss_options *options, const plan *p)
{
    const char *name = p->loss->name;
    const bool labelled = plan_has(p, LABEL);
    if (labelled && plan_has(p, TARGET))
        return REFUSE("target", "and label are both given");
    if (p->batch.rows > 0 && !labelled && !plan_has(p, TARGET) &&
        !(p->loss->traits & IS(targetless)))
        return REFUSE("target", "and label are both NULL");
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
        return REFUSE(loss_job_operands[__builtin_ctz(lacking)].name, "is no output of %s", name);
    if (plan_has(p, ENTROPY_FACTOR) && plan_has(p, HESSIAN))
        return REFUSE("entropy_weight", "is given, but the entropy has no Hessian");
    if (plan_has(p, DIRECTION) && !plan_has(p, HESSIAN))
        return REFUSE("direction", "is given, but hessian, which takes their product, is NULL");
    return LOSS_OK;
}

loss_status loss_choose_family(const loss_options *options, plan *p)
{
    const loss_entry *loss = p->loss;
    expect(p, PREDICTION, loss->prediction);
    expect(p, TARGET, target_range(p, options->flags));
    expect(p, PARAMETER, loss->options & TAKES(levels) ? RANGE_UNIT : RANGE_FINITE_NONNEGATIVE);
    p->family = loss->family == POINTWISE_FAMILY && !loss_needs_rows(p) ? &loss_pointwise_losses
                                                                        : &loss_row_losses;
    return check_combination(options, p);
}

loss_status loss_plan_job(const loss_job *job, const loss_options *options, const loss_shard *shard,
                          plan *p)
{
    if (job->reserved)
        return REFUSE("job", ".reserved is %d, but must be 0", (int)job->reserved);
    const loss_entry *loss = loss_find(job->function, job->activation);
    if (!loss || job->function == LOSS_NO_FUNCTION)
        return refuse_loss(job);

    const void *const arrays[ROLES] = {
        [PREDICTION] = &job->prediction,
        [TARGET] = &job->target,
        [PARAMETER] = options->levels.data ? &options->levels : &options->pos_weights,
        [DIRECTION] = &job->direction,
        [SAMPLE_WEIGHT] = &options->sample_weight,
        [CLASS_WEIGHT] = &options->class_weight,
        [ENTROPY_FACTOR] = &options->entropy_weight,
        [LABEL] = &job->label,
        [GRADIENT] = &job->gradient,
        [TARGET_GRADIENT] = &job->target_gradient,
        [HESSIAN] = &job->hessian,
        [TERMS] = &job->terms,
        [LOG_SUM_EXP] = &job->log_sum_exp,
        [BEST_CLASS] = &job->arg_max,
        [ROW_ENTROPY] = &job->entropy,
    };
    const arguments given = {{job->outer, job->classes, job->inner}, ROLES, arrays, NULL, shard};
    TRY(loss_plan(&loss_row_losses, loss, options, &given, TOTALS_OF(job), p));
    if (job->accumulate)
        loss_plan_accumulation(p, ELEMENT_OUTPUTS);
    return loss_choose_family(options, p);
}

const family *loss_activation_family(const loss_entry *activation)
{
    return activation->family == POINTWISE_FAMILY ? &loss_pointwise_activations
                                                  : &loss_row_activations;
}

loss_status loss_plan_activation(const loss_activation_job *job, const loss_options *options,
                                 plan *p)
{
    const loss_entry *activation = loss_find(LOSS_NO_FUNCTION, job->activation);
    if (!activation)
        return REFUSE("activation",
                      "is %d, but must be LOSS_SIGMOID, LOSS_SOFTMAX or LOSS_LOG_SOFTMAX",
                      (int)job->activation);
    const void *arrays[ROLES] = {[PREDICTION] = &job->logit, [UPSTREAM] = &job->upstream};
    arrays[job->upstream.data ? GRADIENT : ACTIVATION] = &job->output;
    const arguments given = {{job->outer, job->classes, job->inner}, ROLES, arrays, NULL, NULL};
    return loss_plan(loss_activation_family(activation), activation, options, &given, (totals){0},
                     p);
}

void loss_plan_part(const plan *whole, size_t first_row, size_t rows, plan *part)
{
    *part = *whole;
    part->batch.rows = rows;
    for (unsigned roles = whole->batch.roles; roles;) {
        const role r = take_role(&roles);
        part->batch.array[r].data = view_at(&whole->batch.array[r], first_row, 0);
    }
}
