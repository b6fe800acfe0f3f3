/* For losses with a job struct of their own. A trial makes a seeded random call, in random types
 * and layouts, and judges it against MPFR. The tests and the fuzzer both run trials. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include "harness/suite.h"
#include "reference/real.h"

enum { MOST_GRIDS = 12 };

typedef struct trial trial;
struct trial {
    loss_type type; /* of the prediction */
    size_t extent[3];
    uint64_t seed;
    loss_pool *pool;         /* for a second call, which otherwise runs its tasks backwards */
    void (*spoil)(trial *t); /* may change the inputs; the results are then not judged */
    void *spoil_context;
    /* If not 0, some logits have this value, or some numbers its exponential as their size. The
     * bounds end there, so a result only has to be finite if the reference is. */
    double exponent;
    loss_status status;

    /* The trial's own. */
    char name[128];
    uint64_t random;
    double epsilon;
    loss_options options;
    double totals[3]; /* the value, the sum and the total weight */
    grid grids[MOST_GRIDS];
    bool is_output[MOST_GRIDS];
    size_t grid_count;

    /* From add_terms. */
    const grid *terms, *weights;
    size_t terms_per_row;
    real total_weight, divisor, scale; /* the last multiplies a weighted term's derivatives */
    real sum;
    long double allowance;
};

typedef void trial_body(trial *t);
/* The extents are outer, classes and inner; for CTC, the frames, the sequences and the classes;
 * for SSIM, the depth, the height and the width. */
trial_body dice_trial, ctc_trial, gaussian_trial, cosine_trial, triplet_trial, ssim_trial;

void run_trial(trial_body *body, trial *t);
/* A shape is the extents and a number of seeds, of which quick mode runs a quarter. */
void run_trials(trial_body *body, const size_t shape[4]);
/* Takes a trial's exponent in small steps through the underflow and the overflow of its
 * exponential, and of that one's square and square root. */
void sweep_trials(trial_body *body, size_t a, size_t b, size_t c, loss_type type);

/* ---- Inside a trial ---- */

bool one_in(trial *t, size_t n);
double uniform(trial *t, double low, double high);
#define PICK(t, table) ((table)[random_below(&(t)->random, COUNT(table))])

grid *add_input(trial *t, loss_type type, size_t outer, size_t columns, size_t inner);
/* In a random floating type; NULL at times. */
grid *add_output(trial *t, size_t outer, size_t columns, size_t inner);
loss_type label_type(trial *t, size_t bound);
/* An output of terms, and a random reduction. They have a weight each, or one for each row. */
void add_terms(trial *t, size_t outer, size_t columns, size_t inner);
real weight_of(const trial *t, size_t term);

/* Makes the call twice, and requires the same bits. False if there is nothing to judge. */
bool call_twice(trial *t, loss_status (*entry)(const void *job, const loss_options *options),
                const void *job);

/* The error allowed is `allowance` epsilons. */
void judge_total(trial *t, const char *name, double result, real exact, long double allowance);
void judge_item(trial *t, const grid *g, size_t item, real exact, long double allowance);
/* Judges a term, given unweighted, and adds it to the sum. */
void judge_term(trial *t, size_t term, real exact, long double allowance);
void judge_totals(trial *t);

#endif
