/* From a job to a plan: which formula, and which program walks the batch. */
#include "pipeline.h"

enum { ELEMENT, ROW };

typedef struct loss_entry {
    const char *name;
    bool term_per_row;
    range prediction, target;
    unsigned options;
} loss_entry;

static const loss_entry entries[] = {
#define FORMULA(name, function, activation, per, prediction, target, options)                    \
    [FORMULA_INDEX(LOSS_##function, LOSS_##activation)] = {                                      \
        LOSS_##activation == LOSS_IDENTITY ? "LOSS_" #function : "LOSS_" #function " on logits", \
        per, prediction, target, options},
#include "formulas.def"
#undef FORMULA
};

static const loss_entry softmax_cross_entropy = {"softmax cross-entropy", ROW, ANY, ANY,
                                                 SMOOTHING | SOFTCAP | TEMPERATURE};
static const loss_entry softmax_divergence = {"LOSS_KL_DIVERGENCE on logits", ROW, ANY, ANY,
                                              TEMPERATURE};

#define ENTRIES (sizeof entries / sizeof *entries)

/* Sets the formula and, for a softmax, the program. */
static loss_status find_loss(const loss_job *job, plan *p, const loss_entry **entry)
{
    const size_t plain = FORMULA_INDEX((size_t)(uint32_t)job->function, LOSS_IDENTITY);
    if ((uint32_t)job->function >= ENTRIES || plain >= ENTRIES || !entries[plain].name)
        return REFUSE("function is %d, which is no loss_function", (int)job->function);
    if ((unsigned)job->activation > LOSS_SOFTMAX)
        return REFUSE(
            "activation is %d, but a loss takes LOSS_IDENTITY, LOSS_SIGMOID or LOSS_SOFTMAX",
            (int)job->activation);

    const size_t index = plain + (job->activation != LOSS_IDENTITY);
    const bool softmax = job->activation == LOSS_SOFTMAX;
    p->formula = (int)plain;
    if (softmax && job->function == LOSS_CATEGORICAL_CROSS_ENTROPY) {
        p->program = SOFTMAX_CROSS_ENTROPY;
        *entry = &softmax_cross_entropy;
    } else if (softmax && job->function == LOSS_KL_DIVERGENCE) {
        p->program = SOFTMAX_KL;
        *entry = &softmax_divergence;
    } else if (index < ENTRIES && entries[index].name) {
        p->program = softmax ? SOFTMAX_COMPOSED : BY_ELEMENTS;
        p->formula = (int)index;
        *entry = &entries[index];
    } else {
        return REFUSE("%s does not take the activation %s", entries[plain].name,
                      softmax ? "LOSS_SOFTMAX" : "LOSS_SIGMOID");
    }
    return LOSS_OK;
}

static loss_status check_combination(const loss_job *job, const loss_options *options,
                                     const plan *p, const char *name)
{
    const bool labelled = plan_has(p, LABEL);
    if (labelled && plan_has(p, TARGET))
        return REFUSE("target and label are both given");
    if (p->rows > 0 && !labelled && !plan_has(p, TARGET))
        return REFUSE("target and label are both NULL");
    if (p->rows > 0 && p->ignores && !labelled)
        return REFUSE(
            "ignore_label needs labels; with a dense target, give rows a sample_weight of 0");
    if (job->function == LOSS_KL_DIVERGENCE && (labelled || options->class_weight.data))
        return REFUSE("%s does not apply to %s", labelled ? "label" : "class_weight", name);
    if (labelled && p->range[TARGET] == POSITIVE)
        return REFUSE("label does not apply to %s, whose targets must be positive", name);
    if ((labelled || plan_has(p, ARG_MAX)) && p->vocabulary > INT32_MAX)
        return REFUSE("classes is %zu, but labels and arg_max go up to %d classes", p->vocabulary,
                      INT32_MAX);
    if (plan_weighs_elements(p) && (p->term_per_row || labelled))
        return REFUSE("sample_weight.stride[1] is %td, but %s takes a weight per row%s",
                      options->sample_weight.stride[1], name,
                      p->term_per_row ? "" : " when given labels");
    if (p->program != SOFTMAX_CROSS_ENTROPY && (plan_has(p, LOG_SUM_EXP) || plan_has(p, ARG_MAX)))
        return REFUSE("%s is an output of softmax cross-entropy only",
                      plan_has(p, ARG_MAX) ? "arg_max" : "log_sum_exp");
    return LOSS_OK;
}

/* A factor that overflowed would turn derivatives of 0 into NaN. */
static loss_status check_scale(const plan *p)
{
    const double largest = p->kernels->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX;
    const double scale = fabs(p->gradient_scale);
    if (scale > largest || (scale > 1 ? scale : 1) > largest * p->divisor)
        return REFUSE("gradient_scale is %g and divisor %g, but the arithmetic's factors end at %g",
                      p->gradient_scale, p->divisor, largest);
    return LOSS_OK;
}

/* An elementwise formula runs flat unless its rows matter. */
static program program_for_formula(const plan *p)
{
    const bool smooths_rows = p->term_per_row && p->parameters.smoothing != 0;
    if (plan_has(p, LABEL))
        return p->term_per_row && !smooths_rows ? BY_LABELS : SEPARABLE_ROWS;
    const bool sums_rows = p->term_per_row && plan_has(p, TERMS) && p->classes > 1;
    return smooths_rows || sums_rows ? SEPARABLE_ROWS : BY_ELEMENTS;
}

static loss_status plan_batch(const void *const given[ROLES], shape batch,
                              const loss_options *options, const loss_shard *shard, plan *p)
{
    if (batch.classes == 0 && batch.outer > 0)
        return REFUSE("classes is 0, but a row needs at least one; an empty batch has outer = 0");
    batch.inner += batch.inner == 0;
    p->first_class = shard ? shard->first_class : 0;
    p->vocabulary = shard ? shard->vocabulary : batch.classes;
    p->scanned = NULL;
    p->gathered = NULL;
    p->scans_best_class = false;
    p->unchecked = 0;
    for (role r = PREDICTION; r <= PARAMETER; r++)
        p->unchecked |= p->range[r] == ANY ? 0 : ROLE_BIT(r);
    TRY(loss_plan_arrays(given, batch, p));
    p->kernels = loss_kernels(options->flags & LOSS_DOUBLE_ARITHMETIC ? LOSS_FLOAT64
                                                                      : p->array[PREDICTION].type);
    return LOSS_OK;
}

loss_status loss_plan(const loss_job *job, const loss_options *options, const loss_shard *shard,
                      plan *p)
{
    const loss_entry *entry;
    if (job->reserved)
        return REFUSE("job.reserved is %d, but must be 0", (int)job->reserved);
    TRY(find_loss(job, p, &entry));
    TRY(loss_plan_options(options, entry->options | REDUCTION, entry->name, p));
    p->is_activation = false;
    p->term_per_row = entry->term_per_row;
    p->masks_classes = entry->prediction == ANY;
    p->wants_sum = job->value || job->sum;
    p->wants_total_weight = job->total_weight;
    p->range[PREDICTION] = entry->prediction;
    p->range[TARGET] = entry->target;
    p->range[PARAMETER] = entry->options & LEVEL ? UNIT : FINITE_NONNEGATIVE;
    if (p->parameters.log_target || p->parameters.power <= 0)
        p->range[TARGET] = ANY;
    if (p->parameters.power >= 2)
        p->range[TARGET] = POSITIVE;

    const void *const given[ROLES] = {
        [PREDICTION] = &job->prediction,
        [TARGET] = &job->target,
        [PARAMETER] = options->levels.data ? &options->levels : &options->pos_weights,
        [DIRECTION] = &job->direction,
        [SAMPLE_WEIGHT] = &options->sample_weight,
        [CLASS_WEIGHT] = &options->class_weight,
        [LABEL] = &job->label,
        [GRADIENT] = &job->gradient,
        [HESSIAN] = &job->hessian,
        [TERMS] = &job->terms,
        [LOG_SUM_EXP] = &job->log_sum_exp,
        [ARG_MAX] = &job->arg_max,
    };
    TRY(plan_batch(given, (shape){job->outer, job->classes, job->inner}, options, shard, p));
    TRY(check_combination(job, options, p, entry->name));
    if (plan_has(p, DIRECTION) && !plan_has(p, HESSIAN))
        return REFUSE("direction is given, but hessian, which takes their product, is NULL");
    TRY(check_scale(p));
    if (p->program == BY_ELEMENTS)
        p->program = program_for_formula(p);
    return LOSS_OK;
}

loss_status loss_plan_activation(const loss_activation_job *job, const loss_options *options,
                                 plan *p)
{
    TRY(loss_plan_options(options, 0, "an activation by itself", p));
    p->is_activation = true;
    p->term_per_row = p->wants_sum = p->wants_total_weight = false;
    p->range[PREDICTION] = p->range[TARGET] = p->range[PARAMETER] = ANY;

    const bool backward = job->upstream.data;
    role upstream = TARGET;
    role output = GRADIENT;
    if (job->activation == LOSS_SIGMOID) {
        p->program = BY_ELEMENTS;
        p->formula = backward ? SIGMOID_BACKWARD : SIGMOID_FORWARD;
    } else if (job->activation != LOSS_SOFTMAX && job->activation != LOSS_LOG_SOFTMAX) {
        return REFUSE(
            "activation is %d, but must be LOSS_SIGMOID, LOSS_SOFTMAX or LOSS_LOG_SOFTMAX",
            (int)job->activation);
    } else if (!backward) {
        p->program = job->activation == LOSS_SOFTMAX ? SOFTMAX_FORWARD : LOG_SOFTMAX_FORWARD;
    } else if (job->activation == LOSS_SOFTMAX) {
        p->program = SOFTMAX_BACKWARD;
        upstream = DIRECTION;
        output = HESSIAN;
    } else { /* sum v log softmax(z) is minus the cross-entropy for the target v */
        p->program = SOFTMAX_CROSS_ENTROPY;
        p->gradient_scale = -1;
    }
    const void *given[ROLES] = {[PREDICTION] = &job->logit};
    given[upstream] = &job->upstream;
    given[output] = &job->output;
    return plan_batch(given, (shape){job->outer, job->classes, job->inner}, options, NULL, p);
}

void loss_plan_part(const plan *whole, size_t first_row, size_t rows, plan *part)
{
    *part = *whole;
    part->rows = rows;
    for (unsigned roles = whole->roles; roles;) {
        const role r = take_role(&roles);
        part->array[r].data = view_at(&whole->array[r], first_row, 0);
    }
}
