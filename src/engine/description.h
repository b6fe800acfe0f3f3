/* What the runner knows of a kind of job: its fields, and the steps that are its family's own.
 * families/pairs/pairs.c has the shortest descriptions. */
#ifndef LOSS_DESCRIPTION_H
#define LOSS_DESCRIPTION_H

#include "catalogue/fields.h"
#include "core/kernels.h"
#include "engine/arrays.h"

/* ---- Fields ---- */

typedef enum extent {
    PER_ELEMENT,
    PER_ELEMENT_OR_SHARED = PER_ELEMENT, /* by strides of 0, so that a binding may broadcast it */
    PER_ROW,
    PER_CLASS,
    PER_TERM,             /* per row or per element, as the catalogue says of the loss */
    PER_ROW_OR_ELEMENT,   /* per element if it has a stride along the classes */
    PER_CLASS_OR_ELEMENT, /* per element if it is strided */
    OWN_AXES              /* which the job's `check` gives */
} extent;

typedef struct job_field {
    const char *name;
    enum { AN_ARRAY, AN_OPTION, A_NUMBER, A_SHAPE, A_TOTAL, A_TARGET, A_RESERVED, A_MATRIX } kind;
    size_t offset; /* in the job or, for an option, in loss_options */
    union {
        struct {
            int role;
            extent extent;
            content content;
            unsigned required, output; /* its role's bit, or 0 */
            unsigned overwrites;       /* the inputs that it may be, exactly */
            uint64_t option;           /* its TAKES bit */
        } array;
        struct {
            double low, high;
            const char *bounds;
            double default_value;
            size_t partner; /* the offset of the number that it shares its default with, or 0 */
        } number;
        struct {
            size_t view; /* its offset in the family's model */
            char axes[3];
            content content;
            bool is_output;
        } matrix;
        size_t most_classes;
        size_t total; /* its offset in `totals` */
    };
} job_field;

static inline const void *field_in(const void *job, const job_field *f)
{
    return (const char *)job + f->offset;
}

/* The rows of catalogue/fields.h. */
/* clang-format off */
#define ROW(name, kind, ...) {#name, kind, offsetof(JOB_STRUCT, name), {__VA_ARGS__}},
#define BIT_IF_REQUIRED(role) ROLE_BIT(role)
#define BIT_IF_OPTIONAL(role) 0
#define INPUT_ROW(name, role, extent, content, presence, ...) \
    ROW(name, AN_ARRAY, .array = {role, extent, content, BIT_IF_##presence(role)})
#define TOTAL_ROW(name) ROW(name, A_TOTAL, .total = offsetof(totals, name))

#define JOB_INPUT(...) INPUT_ROW(__VA_ARGS__, )
#define JOB_TARGET() \
    JOB_INPUT(target, TARGET, PER_ELEMENT, NUMBERS, OPTIONAL) \
    JOB_INPUT(label, LABEL, PER_ROW, LABELS, OPTIONAL) \
    ROW(target, A_TARGET, {0})
#define JOB_OPTION(name, role, extent) \
    {#name, AN_OPTION, offsetof(loss_options, name), {.array = {role, extent, NUMBERS, .option = TAKES(name)}}},
#define JOB_OUTPUT(name, role, extent, content, ...) \
    ROW(name, AN_ARRAY, .array = {role, extent, content, 0, ROLE_BIT(role), FIRST_OF(__VA_ARGS__, )})
#define JOB_MATRIX(way, name, view, axes, ...) \
    ROW(name, A_MATRIX, .matrix = {offsetof(model, view), axes, FIRST_OF(__VA_ARGS__, ), IS_##way})
enum { IS_INPUT, IS_OUTPUT };
#define JOB_NUMBER(name, bounds, ...) ROW(name, A_NUMBER, .number = {bounds, FIRST_OF(__VA_ARGS__, )})
#define JOB_NUMBER_PAIR(name, other, bounds, value) \
    ROW(name, A_NUMBER, .number = {bounds, value, offsetof(JOB_STRUCT, other)}) \
    ROW(other, A_NUMBER, .number = {bounds, value})
#define JOB_SWITCH(name)
#define JOB_SHAPE(most) ROW(outer, A_SHAPE, .most_classes = (most))
#define JOB_TOTALS() TOTAL_ROW(value) TOTAL_ROW(sum) TOTAL_ROW(total_weight)
#define JOB_VALUE() TOTAL_ROW(value)
#define JOB_RESERVED() ROW(reserved, A_RESERVED, {0})
/* clang-format on */

/* ---- A call on its way to a plan ---- */

/* Where a job wants its totals. Each may be NULL. */
typedef struct totals {
    double *value, *sum, *total_weight;
} totals;

/* The totals of any job that has the three fields. */
#define TOTALS_OF(job) ((totals){(job)->value, (job)->sum, (job)->total_weight})

/* An array of a call. */
typedef struct operand {
    const job_field *field;
    const loss_input *given; /* or a loss_output, which has its layout */
    shape shape;
} operand;

typedef struct job_call {
    const struct job_description *description;
    const void *job; /* both at this version's size */
    const loss_options *options;
    void *state; /* the entry point's, for the family's steps */

    /* What the runner reads from the fields, and `check` may amend. */
    const loss_entry *loss;
    shape shape;
    size_t first_class, vocabulary; /* 0 and 0, unless the classes are part of a vocabulary */
    totals totals;
    bool takes_target;
    unsigned roles, required, outputs; /* the arrays that are given, must be, and are written */
    operand operand[MOST_OPERANDS];    /* of those given, and of role 0 in any case */

    /* For a struct of another version, or a job that needs defaults. */
    loss_options spare_options;
    loss_linear_job spare_job; /* the largest */
} job_call;

/* ---- Steps ---- */

/* How a plan runs. */
typedef struct family {
    /* Finds the divisor, and checks the data that must be checked before any write. May be NULL. */
    loss_status (*survey)(plan *p);
    /* Writes the outputs and sums the weighted terms, by one or more passes of runtime/chunks.h. */
    loss_status (*run)(const plan *p, outcome *result);
    /* Names the first bad value, after a kernel has noticed one. The plan's rows are the caller's
     * from `first_row` on. NULL if the kernels notice nothing. */
    loss_status (*diagnose)(const plan *p, size_t first_row);
} family;

typedef struct job_description {
    size_t size;
    const job_field *fields; /* ends with a NULL name */
    loss_entry loss;         /* its name, options and traits, unless `check` chooses a loss */
    family family;           /* unless `prepare` chooses one */

    /* Optional. Before the arrays are read: the rules that tie several fields together. */
    loss_status (*check)(job_call *c);
    /* Optional. The last step of planning, once there are views and kernels. */
    loss_status (*prepare)(const job_call *c, plan *p);
} job_description;

#define JOB_SIZE(type)                                                                    \
    sizeof(struct {                                                                       \
        type job;                                                                         \
        _Static_assert(sizeof(type) <= sizeof(loss_linear_job), "a call cannot hold it"); \
    })

/* The field that fills a role for the plan's loss. */
static inline const job_field *field_of(const plan *p, int which)
{
    const job_field *f = p->description->fields;
    while (f->kind > AN_OPTION || f->array.role != which || f->array.option & ~p->loss->options)
        f++;
    return f;
}

static inline const char *role_name(const plan *p, int which) { return field_of(p, which)->name; }

#endif
