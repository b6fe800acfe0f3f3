/* Lays a problem out in memory, calls the library, and judges the result. It does not need Check.
 *
 *     answer exact = reference(&p);
 *     call *c = call_new(&p, &(layout){0});
 *     const char *fault = call_run(c) ? loss_last_error() : call_judge(c, &exact);
 */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "reference/reference.h"

extern const char *const array_names[ARRAYS];

#define BIT(array) (1U << (array))
#define FIRST_ORDER (BIT(VALUE) | BIT(GRADIENT)) /* what training asks for */

/* Zero is row-major and contiguous, with every output in the default type. */
typedef struct layout {
    size_t inner; /* divides the rows; all of them is class-major */
    arrangement arrangement[ARRAYS];
    loss_type type[ARRAYS]; /* of outputs */
    unsigned outputs;       /* BIT() of each one wanted, among those that the loss has */
    unsigned overwritten;   /* BIT() of the input that the gradient replaces */
    bool accumulates;       /* the derivatives are added to what their arrays hold */
    size_t gap;             /* bytes between each array's end and its guard page */
} layout;

layout layout_arranged(size_t inner, arrangement all);
layout layout_random(const problem *p, uint64_t *state);

/* A test may change the job and the options before it runs them. */
typedef struct call {
    const problem *problem;
    layout layout;
    loss_job job;
    loss_options options;
    grid buffer[ARRAYS];
} call;

/* The call is the first of its allocations, for release_from. */
call *call_new(const problem *p, const layout *l);
/* loss_evaluate, or loss_activate for an activation by itself. */
loss_status call_run(call *c);
/* What derivatives are added to counts as an input. */
bool call_kept_inputs(const call *c);

/* NULL if every output is within the contract and nothing else was written. Otherwise the first
 * fault, in a buffer that lasts until the thread's next call. */
const char *call_judge(const call *c, const answer *exact);
/* All of the above, for one layout. */
const char *find_fault(const problem *p, const answer *exact, const layout *l);

/* The error of a result that was rounded to `type`, as a share of the error allowed. */
double error_share(double result, expected exact, loss_type type);

#endif
