#include "engine/runner.h"

#include "engine/values.h"
#include "runtime/cpu.h"

static double number_at(const job_call *c, size_t offset)
{
    return *(const double *)((const char *)c->job + offset);
}

/* The caller's job is constant, so this goes on with a copy. */
static void set_number(job_call *c, size_t offset, double value)
{
    if (c->job != &c->spare_job)
        c->job = memcpy(&c->spare_job, c->job, c->description->size);
    memcpy((char *)&c->spare_job + offset, &value, sizeof value);
}

static loss_status read_number(job_call *c, const job_field *f)
{
    const size_t partner = f->number.partner;
    if (number_at(c, f->offset) == 0 &&
        (partner ? number_at(c, partner) == 0 : f->number.low > 0)) {
        set_number(c, f->offset, f->number.default_value);
        if (partner)
            set_number(c, partner, f->number.default_value);
    }
    return check_number(f->name, number_at(c, f->offset), f->number.low, f->number.high,
                        f->number.bounds);
}

static loss_status read_fields(job_call *c)
{
    unsigned roles = 0;
    unsigned required = 0;
    unsigned outputs = 0;
    for (const job_field *f = c->description->fields; f->name; f++) {
        const void *place = field_in(f->kind == AN_OPTION ? c->options : c->job, f);
        if (f->kind <= AN_OPTION) {
            const loss_input *given = place;
            required |= f->array.required;
            outputs |= f->array.output;
            if (given->data || f->array.role == 0) {
                c->operand[f->array.role].field = f;
                c->operand[f->array.role].given = given;
                roles |= given->data ? ROLE_BIT(f->array.role) : 0;
            }
        } else if (f->kind == A_TOTAL) {
            memcpy((char *)&c->totals + f->total, place, sizeof(double *));
        } else if (f->kind == A_NUMBER) {
            TRY(read_number(c, f));
        } else if (f->kind == A_SHAPE) {
            memcpy(&c->shape, place, sizeof c->shape);
            if (c->shape.classes > f->most_classes)
                return REFUSE("classes", "is %zu, but must be at most %zu", c->shape.classes,
                              f->most_classes);
        } else if (f->kind == A_TARGET) {
            c->takes_target = true;
        } else if (f->kind == A_RESERVED && *(const int32_t *)place) {
            return REFUSE("job", ".reserved is %d, but must be 0", (int)*(const int32_t *)place);
        }
    }
    c->roles = roles;
    c->required = required;
    c->outputs = outputs;
    return LOSS_OK;
}

loss_status loss_plan(const job_description *description, job_call *c, plan *p)
{
    c->description = description;
    c->loss = &description->loss;
    c->first_class = c->vocabulary = 0;
    c->totals = (totals){0};
    c->takes_target = false;
    TRY(read_fields(c));
    if (description->check)
        TRY(description->check(c));

    TRY(loss_plan_options(c->loss, c->options, p));
    TRY(loss_plan_batch(c, p));
    p->description = description;
    p->family = &description->family;
    p->job = c->job;
    p->state = c->state;
    p->reduction.wants_sum = c->totals.value || c->totals.sum;
    p->reduction.wants_total_weight = c->totals.total_weight;
    p->kernels = loss_kernels(c->options->flags & LOSS_DOUBLE_ARITHMETIC ? LOSS_FLOAT64
                                                                         : p->batch.array[0].type);
    if (c->options->flags & LOSS_REFUSE_MISTAKES && p->batch.vocabulary == 1 &&
        c->loss->activation >= LOSS_SOFTMAX)
        return REFUSE(NULL, "a softmax over one class is always 1: give each class a score of its "
                            "own, on the class axis, or for one score of two classes use "
                            "binary_cross_entropy_with_logits");
    if (c->takes_target)
        TRY(check_target(p));
    return description->prepare ? description->prepare(c, p) : LOSS_OK;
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
    if (p->family->survey)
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

loss_status loss_run_call(const job_description *description, job_call *c)
{
    plan p;
    TRY(loss_plan(description, c, &p));
    const unsigned missing = p.batch.rows > 0 ? c->required & ~c->roles : 0;
    if (missing)
        return REFUSE(role_name(&p, __builtin_ctz(missing)), "is NULL");
    return loss_complete(&p, c->totals);
}

loss_status loss_run(const job_description *description, const void *job,
                     const loss_options *options, void *state)
{
    job_call c;
    TRY(loss_read_call(&c, job, description->size, options));
    c.state = state;
    return loss_run_call(description, &c);
}
