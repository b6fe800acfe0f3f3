/* loss-accuracy: the worst error of each loss and derivative, as the table of docs/accuracy.md. */
#ifndef TESTS_ACCURACY_H
#define TESTS_ACCURACY_H

#include "harness/harness.h"
#include "harness/isa_switch.h"

/* The contract's bound, in epsilons. Errors are scaled so that whatever it allows counts as this.
 */
#define BOUND 8

typedef struct worst {
    bool measured;
    double error;
    char where[320];
} worst;

enum { FIGURES = 4 };
static const array measured_outputs[FIGURES] = {TERMS, GRADIENT, HESSIAN, VALUE};

/* In that order, so that a derivative's index is its order. */
typedef struct record {
    worst of[FIGURES];
} record;

/* The latest call failed, which counts as an infinite error. */
void note_refusal(record *r);

/* Seeded random problems with about this many elements in all, against MPFR. */
void sample(const objective *l, loss_type type, size_t elements, record *r);

/* Every `stride`-th float, for each loss that then has one input. The instruction sets after the
 * best see one block of those in `thinning`. */
void sweep(uint32_t stride, uint32_t thinning, record records[LOSS_COUNT]);

#endif
