#include "kernels/sequences/lattice.h"

#include "kernels/io/tile.h"

typedef struct states {
    wide_run blank, label;
} states;

INLINE states states_at(const lattice *l, real *data)
{
    return (states){{data, l->width}, {data + 2 * l->width, l->width}};
}

/* All probability is on one blank. */
static void start(const lattice *l, states s, size_t blank)
{
    for (size_t i = 0; i < l->width; i += LANES) {
        store_wide(s.blank, i, wide_zero());
        store_wide(s.label, i, wide_zero());
    }
    s.blank.m[l->width + blank] = 0;
}

void start_forward(const lattice *l) { start(l, states_at(l, lattice_row(l, 0)), 0); }
void start_backward(const lattice *l) { start(l, states_at(l, l->beta), l->labels); }

/* In either direction, a blank is reached from itself and from the label on one side. The label on
 * its other side is reached from both of those if the labels differ, and else from the blank. */
INLINE wide past_blank(wide into_blank, wide blank, vec differs)
{
    return wide_choose(is_positive(differs), into_blank, blank);
}

/* Normalising is the longest part of a step's chain. A step multiplies a mantissa by between 1/e
 * and 3e, so until the next time it stays within 2^-5 and 2^11. */
INLINE bool is_time_to_normalise(size_t t) { return t % 4 == 0; }

INLINE wide emitted(wide in, wide emission, bool normalises)
{
    const wide x = wide_multiply(in, emission);
    return normalises ? normalised(x) : x;
}

void step_forward(const lattice *l, size_t t)
{
    const bool normalises = is_time_to_normalise(t);
    const states old = states_at(l, lattice_row(l, t));
    const states new = states_at(l, lattice_row(l, t + 1));
    const wide_run emission = emissions(l, t);
    const wide of_blank = splat_wide(emission, l->labels);
    const real *differs = l->differs;
    wide below = wide_zero();
    for (size_t i = 0, width = l->width; i < width; i += LANES) {
        const wide blank = load_wide(old.blank, i), label = load_wide(old.label, i);
        const wide before = {moved_up(below.m, label.m), moved_up(below.e, label.e)};
        const wide into_blank = wide_add(before, blank);
        const wide into_label = wide_add(label, past_blank(into_blank, blank, load(differs + i)));
        store_wide(new.blank, i, emitted(into_blank, of_blank, normalises));
        store_wide(new.label, i, emitted(into_label, load_wide(emission, i), normalises));
        below = label;
    }
}

wide all_paths(const lattice *l, size_t frames)
{
    const states last = states_at(l, lattice_row(l, frames));
    return normalised(wide_add(splat_wide(last.blank, l->labels),
                               l->labels ? splat_wide(last.label, l->labels - 1) : wide_zero()));
}

/* Posteriors are written times about 2 to this power, which no product of two mantissas exceeds.
 * So one that is a normal number does not underflow on the way. */
#define HEADROOM 24

/* 2^HEADROOM x / 2^exponent. Only exponents too large to be exact could reach the bound. */
INLINE vec share_of(wide x, vec exponent)
{
    return x.m * two_to_the(min(x.e - exponent, splat(HEADROOM)) + HEADROOM);
}

lane step_backward(const lattice *l, size_t t, lane z_exponent, real *posterior)
{
    const states alpha = states_at(l, lattice_row(l, t + 1));
    const states beta = states_at(l, l->beta); /* times the next frame's emissions */
    const wide_run emission = emissions(l, t);
    const wide of_blank = splat_wide(emission, l->labels);
    const real *differs = l->differs;
    const bool normalises = is_time_to_normalise(t);
    const vec exponent = splat(z_exponent);
    vec blanks = splat(0);
    vec labels = splat(0);
    wide above = wide_zero();
    for (size_t i = l->width; i > 0;) {
        i -= LANES;
        const wide blank = load_wide(beta.blank, i), label = load_wide(beta.label, i);
        const wide into_blank = wide_add(label, blank);
        const wide past = past_blank(into_blank, blank, load(differs + i));
        const wide into_label =
            wide_add(label, (wide){moved_down(past.m, above.m), moved_down(past.e, above.e)});
        above = past;
        store_wide(beta.blank, i, emitted(into_blank, of_blank, normalises));
        store_wide(beta.label, i, emitted(into_label, load_wide(emission, i), normalises));
        const vec of_label =
            share_of(wide_multiply(into_label, load_wide(alpha.label, i)), exponent);
        blanks += share_of(wide_multiply(into_blank, load_wide(alpha.blank, i)), exponent);
        labels += of_label;
        store(posterior + i, of_label);
    }
    posterior[l->labels] = reduce_sum(blanks);
    return reduce_sum(blanks + labels);
}
