/* From a caller's options to a plan's parameters. */
#include "pipeline.h"

#define KNOWN_FLAGS (2 * LOSS_DOUBLE_ARITHMETIC - 1)

typedef struct bounds {
    double low, high;
    const char *description;
} bounds;

static const bounds unit = {0, 1, "in [0, 1]"};
static const bounds positive = {DBL_MIN, DBL_MAX, "positive and finite"};
static const bounds finite_number = {-DBL_MAX, DBL_MAX, "finite"};
static const bounds up_to_infinity = {0, INFINITY, "positive"};
static const bounds negative = {-INFINITY, 0, "negative"};
/* These enter float arithmetic as they are, and as their inverses. */
static const bounds moderate = {1e-30, 1e30, "positive, from 1e-30 to 1e30"};
static const bounds not_negative = {0, 1e30, "from 0 to 1e30"};

typedef struct number_option {
    const char *name;
    size_t from, to; /* offsets in loss_options and in plan */
    unsigned group, flag;
    const bounds *bounds;
} number_option;

#define OPTION(name, to) #name, offsetof(loss_options, name), offsetof(plan, to)

static const number_option numbers[] = {
    {OPTION(divisor, divisor), REDUCTION, 0, &positive},
    {OPTION(gradient_scale, gradient_scale), REDUCTION, LOSS_HAS_GRADIENT_SCALE, &finite_number},
    {OPTION(label_smoothing, parameters.smoothing), SMOOTHING, 0, &unit},
    {OPTION(pos_weight, parameters.parameter), POS_WEIGHT, LOSS_HAS_POS_WEIGHT, &not_negative},
    {OPTION(log_floor, parameters.log_floor), FLOORS, 0, &negative},
    {OPTION(denominator_floor, parameters.denominator_floor), FLOORS, 0, &positive},
    {OPTION(softcap, parameters.softcap), SOFTCAP, 0, &moderate},
    {OPTION(temperature, parameters.inverse_temperature), TEMPERATURE, 0, &moderate},
    {OPTION(z_loss, parameters.z_loss), SOFTCAP, 0, &not_negative},
    {OPTION(delta, parameters.delta), DELTA, 0, &up_to_infinity},
    {OPTION(level, parameters.parameter), LEVEL, LOSS_HAS_LEVEL, &unit},
    {OPTION(power, parameters.power), POWER, LOSS_HAS_POWER, &finite_number},
    {OPTION(gamma, parameters.gamma), FOCAL, LOSS_HAS_GAMMA, &not_negative},
    {OPTION(alpha, parameters.alpha), FOCAL, LOSS_HAS_ALPHA, &unit},
};

static loss_status read_number(const number_option *option, double value, unsigned groups,
                               const char *loss_name, plan *p)
{
    if (!(groups & option->group))
        return REFUSE("%s does not apply to %s", option->name, loss_name);
    if (!(value >= option->bounds->low && value <= option->bounds->high))
        return REFUSE("%s is %g, but must be %s", option->name, value, option->bounds->description);
    memcpy((char *)p + option->to, &value, sizeof value);
    return LOSS_OK;
}

static loss_status read_numbers(const loss_options *o, unsigned groups, const char *loss_name,
                                plan *p)
{
#pragma GCC unroll 16
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        double value;
        uint64_t bits;
        memcpy(&value, (const char *)o + numbers[i].from, sizeof value);
        memcpy(&bits, &value, sizeof bits);
        if (__builtin_expect(bits << 1 || o->flags & numbers[i].flag, 0))
            TRY(read_number(&numbers[i], value, groups, loss_name, p));
    }
    if (o->temperature != 0)
        p->parameters.inverse_temperature = 1 / o->temperature;
    if (o->log_floor != 0)
        p->parameters.least_probability = exp(o->log_floor);
    return LOSS_OK;
}

static loss_status check_others(const loss_options *o, unsigned groups, const char *loss_name)
{
    const char *stray = NULL;
    if (o->pos_weights.data && !(groups & POS_WEIGHT))
        stray = "pos_weights";
    else if (o->levels.data && !(groups & LEVEL))
        stray = "levels";
    else if (o->flags & LOSS_LOG_TARGET && !(groups & LOG_TARGET))
        stray = "LOSS_LOG_TARGET";
    else if (!(groups & REDUCTION))
        stray = o->sample_weight.data                                 ? "sample_weight"
                : o->class_weight.data                                ? "class_weight"
                : o->reduction                                        ? "reduction"
                : o->ignore_label || o->flags & LOSS_HAS_IGNORE_LABEL ? "ignore_label"
                                                                      : NULL;
    if (stray)
        return REFUSE("%s does not apply to %s", stray, loss_name);

    if (o->flags > KNOWN_FLAGS || o->reserved)
        return REFUSE(
            "options.flags is %#x and options.reserved %d: libloss %s does not know them all",
            (unsigned)o->flags, (int)o->reserved, loss_version());
    if ((unsigned)o->reduction > LOSS_NO_REDUCTION)
        return REFUSE("reduction is %d, which is no loss_reduction", (int)o->reduction);
    if (o->divisor != 0 && o->reduction > LOSS_BATCH_MEAN)
        return REFUSE("divisor is %g, but only a mean has one", o->divisor);
    if (o->pos_weights.data && (o->pos_weight != 0 || o->flags & LOSS_HAS_POS_WEIGHT))
        return REFUSE("pos_weight and pos_weights are both given");
    if (o->levels.data && (o->level != 0 || o->flags & LOSS_HAS_LEVEL))
        return REFUSE("level and levels are both given");
    return LOSS_OK;
}

loss_status loss_plan_options(const loss_options *options, unsigned groups, const char *loss_name,
                              plan *p)
{
    p->parameters = (parameters){.inverse_temperature = 1,
                                 .parameter = groups & LEVEL ? 0.5 : 1,
                                 .delta = 1,
                                 .power = 1.5,
                                 .gamma = 2,
                                 .alpha = -1,
                                 .log_target = options->flags & LOSS_LOG_TARGET};
    p->divisor = 1;
    p->gradient_scale = 1;
    if (options != &loss_default_options) {
        TRY(read_numbers(options, groups, loss_name, p));
        TRY(check_others(options, groups, loss_name));
    }

    p->parallel_for = options->parallel_for;
    p->parallel_context = options->parallel_context;
    p->reduction = groups & REDUCTION ? (loss_reduction)options->reduction : LOSS_SUM;
    p->finds_divisor = p->reduction <= LOSS_BATCH_MEAN && options->divisor == 0;
    p->ignore_label = options->ignore_label;
    p->ignores = options->ignore_label != 0 || options->flags & LOSS_HAS_IGNORE_LABEL;
    return LOSS_OK;
}
