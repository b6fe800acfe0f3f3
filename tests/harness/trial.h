/* For losses with a job struct of their own. A trial makes a seeded random call, in random types
 * and layouts, and judges it against MPFR. The tests and the fuzzer both run trials. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include "harness/grid.h"
#include "reference/problem.h"
#include "reference/real.h"

enum { MOST_GRIDS = 12 };

typedef struct trial trial;
struct trial {
    loss_type type; /* of the prediction */
    size_t extent[3];
    uint64_t seed;
    loss_parallel_for parallel_for; /* for a second call, which must give the same bits */
    void *parallel_context;
    void (*spoil)(trial *t); /* may change the inputs; the results are then not judged */
    void *spoil_context;
    /* If not 0, some logits have this value, or some numbers its exponential as their size. The
     * bounds end there, so a result only has to be finite if the reference is. */
    double exponent;

    loss_status status;
    double worst[2]; /* of terms and totals, and of gradients, as a share of the error allowed */
    char fault[400]; /* the first; empty if there is none */

    /* The trial's own. */
    uint64_t random;
    double epsilon;
    loss_options options;
    double totals[3]; /* the value, the sum and the total weight */
    grid grids[MOST_GRIDS];
    size_t grid_count;
};

/* A loss's trial. Call it through run_trial. */
typedef void trial_body(trial *t);
void run_trial(trial_body *body, trial *t);

/* ---- Inside a trial ---- */

bool one_in(trial *t, size_t n);
double uniform(trial *t, double low, double high);
#define PICK(t, table) ((table)[random_below(&(t)->random, COUNT(table))])

grid *add_input(trial *t, loss_type type, size_t a, size_t b, size_t c);
/* In a random floating type; NULL at times. */
grid *add_output(trial *t, size_t a, size_t b, size_t c);
loss_type label_type(trial *t, size_t bound);

/* Makes the call twice. False if there is nothing to judge. */
bool call_twice(trial *t, loss_status (*entry)(const void *job, const loss_options *options),
                const void *job);

/* The error allowed is `allowance` epsilons. */
void judge_total(trial *t, const char *name, double result, real exact, long double allowance);
void judge_item(trial *t, bool is_gradient, const grid *g, size_t item, real exact,
                long double allowance);

/* A reduction with random options, over terms that have a weight each or, if `classes` is above 1,
 * may share one along that axis. */
typedef struct reducer {
    const grid *weights;
    size_t classes, inner;
    real total_weight, divisor, scale; /* the last multiplies a weighted term's derivatives */
    real sum;
    long double allowance;
} reducer;

reducer add_reduction(trial *t, size_t outer, size_t classes, size_t inner);
real weight_of(const reducer *r, size_t term);
/* Judges a term, given unweighted, and adds it to the sum. */
void judge_term(trial *t, reducer *r, const grid *terms, size_t term, real exact,
                long double allowance);
void judge_totals(trial *t, const reducer *r);

#endif
