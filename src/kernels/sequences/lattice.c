#include "kernels/sequences/lattice.h"

#include "kernels/io/tile.h"

typedef struct states {
    extended_run blank, label;
} states;

INLINE states states_at(const lattice *l, real *data)
{
    return (states){{data, l->width}, {data + 2 * l->width, l->width}};
}

/* All probability is on one blank. */
static void start(const lattice *l, states s, size_t blank)
{
    for (size_t i = 0; i < l->width; i += LANES) {
        store_extended(s.blank, i, extended_zero());
        store_extended(s.label, i, extended_zero());
    }
    s.blank.m[l->width + blank] = 0;
}

void start_forward(const lattice *l) { start(l, states_at(l, lattice_row(l, 0)), 0); }
void start_backward(const lattice *l) { start(l, states_at(l, l->beta), l->labels); }

/* In either direction, a blank is reached from itself and from the label on one side. The label on
 * its other side is reached from both of those if the labels differ, and else from the blank. */
INLINE extended past_blank(extended into_blank, extended blank, vec differs)
{
    return extended_choose(is_positive(differs), into_blank, blank);
}

/* Normalising is the longest part of a step's chain. A step multiplies a mantissa by between 1/e
 * and 3e, so until the next time it stays within 2^-5 and 2^11. */
INLINE bool is_time_to_normalise(size_t t) { return t % 4 == 0; }

INLINE extended emitted(extended in, extended emission, bool normalises)
{
    const extended x = extended_multiply(in, emission);
    return normalises ? normalised(x) : x;
}

void step_forward(const lattice *l, size_t t)
{
    const bool normalises = is_time_to_normalise(t);
    const states old = states_at(l, lattice_row(l, t));
    const states new = states_at(l, lattice_row(l, t + 1));
    const extended_run emission = emissions(l, t);
    const extended of_blank = splat_extended(emission, l->labels);
    const real *differs = l->differs;
    extended below = extended_zero();
    for (size_t i = 0, width = l->width; i < width; i += LANES) {
        const extended blank = load_extended(old.blank, i), label = load_extended(old.label, i);
        const extended before = {moved_up(below.m, label.m), moved_up(below.e, label.e)};
        const extended into_blank = extended_add(before, blank);
        const extended into_label =
            extended_add(label, past_blank(into_blank, blank, load(differs + i)));
        store_extended(new.blank, i, emitted(into_blank, of_blank, normalises));
        store_extended(new.label, i, emitted(into_label, load_extended(emission, i), normalises));
        below = label;
    }
}

extended all_paths(const lattice *l, size_t frames)
{
    const states last = states_at(l, lattice_row(l, frames));
    return normalised(
        extended_add(splat_extended(last.blank, l->labels),
                     l->labels ? splat_extended(last.label, l->labels - 1) : extended_zero()));
}

/* Posteriors are written times about 2 to this power, which no product of two mantissas exceeds.
 * So one that is a normal number does not underflow on the way. */
#define HEADROOM 24

/* 2^HEADROOM x / 2^exponent. Only exponents too large to be exact could reach the bound. */
INLINE vec share_of(extended x, vec exponent)
{
    return x.m * two_to_the(min(x.e - exponent, splat(HEADROOM)) + HEADROOM);
}

lane step_backward(const lattice *l, size_t t, lane z_exponent, real *posterior)
{
    const states alpha = states_at(l, lattice_row(l, t + 1));
    const states beta = states_at(l, l->beta); /* times the next frame's emissions */
    const extended_run emission = emissions(l, t);
    const extended of_blank = splat_extended(emission, l->labels);
    const real *differs = l->differs;
    const bool normalises = is_time_to_normalise(t);
    const vec exponent = splat(z_exponent);
    vec blanks = splat(0);
    vec labels = splat(0);
    extended above = extended_zero();
    for (size_t i = l->width; i > 0;) {
        i -= LANES;
        const extended blank = load_extended(beta.blank, i), label = load_extended(beta.label, i);
        const extended into_blank = extended_add(label, blank);
        const extended past = past_blank(into_blank, blank, load(differs + i));
        const extended into_label = extended_add(
            label, (extended){moved_down(past.m, above.m), moved_down(past.e, above.e)});
        above = past;
        store_extended(beta.blank, i, emitted(into_blank, of_blank, normalises));
        store_extended(beta.label, i, emitted(into_label, load_extended(emission, i), normalises));
        const vec of_label =
            share_of(extended_multiply(into_label, load_extended(alpha.label, i)), exponent);
        blanks += share_of(extended_multiply(into_blank, load_extended(alpha.blank, i)), exponent);
        labels += of_label;
        store(posterior + i, of_label);
    }
    posterior[l->labels] = reduce_sum(blanks);
    return reduce_sum(blanks + labels);
}
