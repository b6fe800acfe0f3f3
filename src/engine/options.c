/* From a caller's options to a plan. */
#include "engine/runner.h"
#include "engine/values.h"

enum {
    KNOWN_FLAGS = LOSS_DOUBLE_ARITHMETIC | LOSS_REFUSE_MISTAKES
#define NUMBER(name, default_value, bounds, flag) | (flag)
#define SETTING(name, kind, flag, keyword) | (flag)
#include "catalogue/options.def"
};

static const parameters defaults = {
#define NUMBER(name, default_value, ...) .name = (default_value),
#include "catalogue/options.def"
    .inverse_temperature = 1,
};

#define IS_SET_INT32(name) options->name != 0
#define IS_SET_INT64 IS_SET_INT32
#define IS_SET_ARRAY(name) options->name.data
#define IS_SET_FLAG(name) false

/* A NaN counts. */
static uint64_t options_that_are_set(const loss_options *options)
{
    uint64_t set = 0;
#define NUMBER(name, default_value, bounds, flag)                           \
    if (__builtin_expect(options->name != 0 || options->flags & (flag), 0)) \
        set |= TAKES(name);
#define SETTING(name, kind, flag, keyword)                                   \
    if (__builtin_expect(IS_SET_##kind(name) || options->flags & (flag), 0)) \
        set |= TAKES(name);
#include "catalogue/options.def"
    return set;
}

static loss_status read_option(int which, const loss_options *options, plan *p)
{
    static const size_t parameter_offsets[OPTION_COUNT] = {
#define NUMBER(name, ...) [OPTION_##name] = offsetof(parameters, name),
#include "catalogue/options.def"
    };
    const option_entry *option = &option_catalogue[which];
    if (!(p->loss->options >> which & 1))
        return REFUSE(option->name, "does not apply to %s", p->loss->name);
    if (option->kind != OPTION_NUMBER)
        return LOSS_OK;
    double value;
    memcpy(&value, (const char *)options + option->offset, sizeof value);
    if (option->bounds)
        TRY(check_number(option->name, value, option->low, option->high, option->bounds));
    memcpy((char *)&p->parameters + parameter_offsets[which], &value, sizeof value);
    return LOSS_OK;
}

static loss_status read_options(const loss_options *o, plan *p)
{
    const uint64_t set = p->options = options_that_are_set(o);
    for (uint64_t left = set; left; left &= left - 1)
        TRY(read_option(__builtin_ctzll(left), o, p));

    if (o->flags & ~(unsigned)KNOWN_FLAGS || o->reserved)
        return REFUSE("options",
                      ".flags is %#x and options.reserved %d: libloss %s does not know them all",
                      (unsigned)o->flags, (int)o->reserved, loss_version());
    if ((unsigned)o->reduction > LOSS_NO_REDUCTION)
        return REFUSE("reduction", "is %d, which is no loss_reduction", (int)o->reduction);
    if (set & TAKES(divisor) && o->reduction > LOSS_BATCH_MEAN)
        return REFUSE("divisor", "is %g, but only a mean has one", o->divisor);
    if (set & TAKES(pos_weight) && set & TAKES(pos_weights))
        return REFUSE("pos_weight", "and pos_weights are both given");
    if (set & TAKES(level) && set & TAKES(levels))
        return REFUSE("level", "and levels are both given");

    if (set & TAKES(temperature))
        p->parameters.inverse_temperature = 1 / o->temperature;
    if (set & TAKES(log_floor))
        p->parameters.least_probability = exp(o->log_floor);
    p->parameters.log_target = set & TAKES(log_target);
    p->reduction.ignores = set & TAKES(ignore_label);
    return LOSS_OK;
}

loss_status loss_plan_options(const loss_entry *loss, const loss_options *options, plan *p)
{
    const loss_reduction kind =
        loss->options & TAKES(reduction) ? (loss_reduction)options->reduction : LOSS_SUM;
    p->loss = loss;
    p->options = 0;
    p->shard = NULL;
    p->unchecked = 0;
    memset(p->range, RANGE_ANY, sizeof p->range);
    p->threads = (lent_threads){options->parallel_for, options->parallel_context};
    p->parameters = defaults;
    p->reduction = (reduction){.kind = kind,
                               .finds_divisor = kind <= LOSS_BATCH_MEAN && options->divisor == 0,
                               .ignore_label = options->ignore_label};
    if (options != &loss_default_options)
        TRY(read_options(options, p));
    p->reduction.divisor = p->parameters.divisor;
    p->parameters.parameter =
        loss->options & TAKES(level) ? p->parameters.level : p->parameters.pos_weight;
    return LOSS_OK;
}
