/* The paths through one sequence's frames. With L labels there are L + 1 blanks, and label i lies
 * between blanks i and i + 1. Each kind has its own run, with a state to a lane.
 *
 * alpha is the probability of reaching a state at a frame, and beta that of finishing from it. A
 * state's posterior is alpha beta / Z, where Z is the probability of all paths. */
#ifndef LOSS_KERNELS_SEQUENCES_LATTICE_H
#define LOSS_KERNELS_SEQUENCES_LATTICE_H

#include "kernels/sequences/extended.h"

typedef struct lattice {
    size_t labels;
    size_t width; /* of every run: labels + 1, in whole vectors */
    size_t ring;  /* frame t is in row t & ring */
    real *rows;   /* a frame's emissions, and the alphas before it */
    real *beta;
    real *differs; /* 1 at i if label i is not label i - 1, so that blank i may be skipped */
} lattice;

/* In units of the width. */
#define STATES_SIZE 4
#define ROW_SIZE (STATES_SIZE + 2)

INLINE real *lattice_row(const lattice *l, size_t t)
{
    return l->rows + (t & l->ring) * ROW_SIZE * l->width;
}

/* The probabilities of the labels and then of the blank, but for a factor that they share. */
INLINE extended_run emissions(const lattice *l, size_t t)
{
    return (extended_run){lattice_row(l, t) + STATES_SIZE * l->width, l->width};
}

#define start_forward VARIANT(start_forward)
#define step_forward VARIANT(step_forward)
#define start_backward VARIANT(start_backward)
#define step_backward VARIANT(step_backward)
#define all_paths VARIANT(all_paths)

void start_forward(const lattice *l);
void step_forward(const lattice *l, size_t t);

/* Z in every lane, once all frames have been stepped through. */
extended all_paths(const lattice *l, size_t frames);

void start_backward(const lattice *l);

/* Writes a multiple of frame t's posteriors: the labels', then all blanks'. Returns their
 * sum. */
lane step_backward(const lattice *l, size_t t, lane z_exponent, real *posterior);

#endif
