/* From a job's arrays to a batch's views. */
#ifndef LOSS_OPERANDS_H
#define LOSS_OPERANDS_H

#include "core/arrays.h"
#include "core/plan.h"

typedef enum extent {
    PER_ELEMENT,
    PER_ROW,
    PER_CLASS,
    PER_TERM,
    PER_ROW_OR_ELEMENT,   /* per element if it has a stride along the classes */
    PER_CLASS_OR_ELEMENT, /* per element if it is strided */
    OWN_SHAPE
} extent;

/* What a family expects of one array. Its table of them is indexed by its roles. The first is the
 * prediction, whose type must be given, and inputs come before outputs. */
typedef struct operand {
    const char *name;
    content content;
    extent extent;
    bool is_output;
    unsigned overwrites; /* the inputs that it may be, exactly */
} operand;

/* A job's arrays, by role. Each is a loss_input, a loss_output or NULL. */
typedef struct arguments {
    shape shape;
    size_t count;
    const void *const *arrays;
    const shape *own_shapes; /* for operands of OWN_SHAPE */
    const loss_shard *shard; /* NULL unless the classes are part of a vocabulary */
} arguments;

/* Fills in the plan's batch, and refuses a bad type, stride or overlap. */
loss_status loss_plan_batch(const operand *operands, const arguments *given, plan *p);

/* Makes those of `outputs` that are present add to what they hold. */
void loss_plan_accumulation(plan *p, unsigned outputs);

#endif
