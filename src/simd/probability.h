/* From exponentials to a sigmoid or a softmax. */
#ifndef LOSS_SIMD_PROBABILITY_H
#define LOSS_SIMD_PROBABILITY_H

#include "simd/vec.h"

/* Each to full relative accuracy. */
typedef struct probability {
    vec h, complement;
    vec rarer, slope; /* of a sigmoid: the smaller of the two, and their product */
} probability;

/* Given the odds of the less likely outcome, exp(-|z|). */
INLINE probability sigmoid_of(vec z, vec odds)
{
    const vec likelier = 1 / (1 + odds);
    const vec rarer = odds * likelier;
    const mask positive = is_positive(z);
    return (probability){choose(positive, likelier, rarer), choose(positive, rarer, likelier),
                         rarer, rarer * likelier};
}

/* z - m, but 0 where both are the same infinity. */
INLINE vec below_peak(vec z, vec m) { return only(not_equal(z, m), z - m); }

/* A row's exponentials less its peak's 1, or NaN where the softmax has no limit: all classes are
 * masked, or several are +inf. */
INLINE vec rest_if_defined(vec m, vec rest)
{
    const mask undefined =
        equal(m, splat(-INFINITY)) | (equal(m, splat(INFINITY)) & is_positive(rest));
    return choose(undefined, splat(NAN), rest);
}

#endif
