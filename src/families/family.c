#include "families/family.h"

#include "core/options.h"
#include "runtime/cpu.h"

loss_status loss_plan(const family *f, const loss_entry *loss, const loss_options *options,
                      const arguments *given, totals wanted, plan *p)
{
    TRY(loss_plan_options(loss, options, p));
    TRY(loss_plan_batch(f->operands, given, p));
    p->family = f;
    p->reduction.wants_sum = wanted.value || wanted.sum;
    p->reduction.wants_total_weight = wanted.total_weight;
    p->kernels = loss_kernels(options->flags & LOSS_DOUBLE_ARITHMETIC ? LOSS_FLOAT64
                                                                      : p->batch.array[0].type);
    if (options->flags & LOSS_REFUSE_MISTAKES && p->batch.vocabulary == 1 &&
        loss->activation >= LOSS_SOFTMAX)
        return REFUSE(NULL, "a softmax over one class is always 1: give each class a score of its "
                            "own, on the class axis, or for one score of two classes use "
                            "binary_cross_entropy_with_logits");
    return LOSS_OK;
}

void loss_report(const plan *p, double weighted_sum, totals wanted)
{
    const reduction *r = &p->reduction;
    if (wanted.value)
        *wanted.value = r->divisor == 0 ? 0 : weighted_sum / r->divisor;
    if (wanted.sum)
        *wanted.sum = r->shift ? ldexp(weighted_sum, -r->shift) : weighted_sum;
    if (wanted.total_weight)
        *wanted.total_weight = r->shift ? ldexp(r->total_weight, -r->shift) : r->total_weight;
}

loss_status loss_complete(plan *p, totals wanted)
{
    if (p->batch.rows > 0 && !plan_has(p, 0))
        return REFUSE(p->family->operands[0].name, "is NULL");
    TRY(p->family->survey(p));
    const bool only_weighs = p->reduction.wants_total_weight && !p->reduction.wants_sum &&
                             !(p->batch.roles & p->batch.outputs);
    outcome result = {0};
    if (!only_weighs)
        TRY(p->family->run(p, &result));
    if (result.bad_data)
        return p->family->diagnose(p, 0);
    loss_report(p, result.sum, wanted);
    return LOSS_OK;
}
