/* Softmax cross-entropy's scan: from a row's logits and targets to its mergeable statistics. */
#include "kernels/check.h"
#include "kernels/rows/cross_entropy.h"

static void find_maximum(sheet *s) { find_maxima(s, PREDICTION, MAXIMUM); }

/* Leaves the first class at the maximum in two exact parts, the segment's start in segments and the
 * place within it. Both columns are free until the statistics are summed. */
enum { BEST_SEGMENT = CURVATURE, BEST_PLACE = OUTER_CURVATURE };

static void find_best_class(sheet *s)
{
    const size_t segment = s->part.first_class / s->segment;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const vec m = get_row(at, s->column[MAXIMUM]);
        vec place = splat(INFINITY);
        FOR_VECTORS (j, at)
            place = min(place, choose(equal(get_logit(at, z, j), m), class_at(at, j), place));
        place = -row_max(at, -place);
        const vec earlier = segment ? get_row(at, s->column[BEST_PLACE]) : splat(INFINITY);
        const vec its_segment = segment ? get_row(at, s->column[BEST_SEGMENT]) : splat(0);
        const mask found = less(earlier, splat(INFINITY));
        put_row(at, s->column[BEST_PLACE], choose(found, earlier, place));
        put_row(at, s->column[BEST_SEGMENT], choose(found, its_segment, splat((double)segment)));
    }
}

static void find_best_classes(sheet *s, int64_t *best)
{
    sweep(s, find_best_class, SCAN);
    for (size_t i = 0; i < s->part.rows; i++) {
        const lane place = s->column[BEST_PLACE][i];
        best[i] = (int64_t)s->plan->first_class;
        if (place < INFINITY) /* not in a row whose maximum is NaN */
            best[i] += (int64_t)s->column[BEST_SEGMENT][i] * (int64_t)s->segment + (int64_t)place;
    }
}

static void write_capped(sheet *s)
{
    const double cap = s->plan->parameters.softcap;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line exponent = line_of(s, at, SLOPE);
        FOR_VECTORS (j, at)
            put_padded(at, exponent, j, cap_exponent(get(at, z, j), cap), true);
    }
    raise_two_to(s, SLOPE);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line logit = line_of(s, at, CAPPED);
        const line slope = line_of(s, at, SLOPE);
        FOR_VECTORS (j, at) {
            const capped y = soft_cap(get(at, z, j), get(at, slope, j), cap);
            put(at, logit, j, y.logit);
            put(at, slope, j, y.slope);
        }
    }
}

void cap_logits(sheet *s)
{
    if (s->plan->parameters.softcap == 0)
        return;
    defer(s, write_capped);
    s->logits = CAPPED;
}

void pick_labelled(sheet *s, int from, int column)
{
    FOR_STRIPS (at, s) {
        const line x = line_of(s, at, from);
        if (!compares_labels(s, at)) {
            for (size_t i = 0; i < rows_in(at); i++) {
                const real *value = at_label_of(s, at, x, i);
                s->column[column][at.row + i] = value ? *value : 0;
            }
            continue;
        }
        vec place = get_row(at, s->column[LABEL_PLACE]);
        vec picked = splat(0);
        FOR_VECTORS (j, at) {
            picked = choose(equal(place, splat(0)), get(at, x, j), picked);
            place -= 1;
        }
        put_row(at, s->column[column], picked);
    }
}

enum { LABELLED_LOGIT = INVERSE_SUM }; /* free until the finish */

static void scan_labels(sheet *s)
{
    pick_labelled(s, s->logits, LABELLED_LOGIT);
    FOR_ROWS (i, s) {
        vec mass = only(has_label(s, i), load(s->in.label_weight + i));
        vec distance =
            times(mass, below_peak(get_column(s, PEAK, i), get_column(s, LABELLED_LOGIT, i)));
        if (s->part.first_class) {
            mass += get_column(s, TARGET_MASS, i);
            distance += get_column(s, TARGET_DISTANCE, i);
        }
        put_column(s, TARGET_MASS, i, mass);
        put_column(s, TARGET_DISTANCE, i, distance);
    }
}

INLINE vec target_mass(strip at, line t, const real *weights, size_t j)
{
    return weights ? both_weights(class_weight_at(at, weights, j), get(at, t, j)) : get(at, t, j);
}

static void scan_targets(sheet *s)
{
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, s->logits);
        const line t = line_of(s, at, TARGET);
        const vec m = get_row(at, s->column[PEAK]);
        accumulator mass = {0};
        accumulator distance = {0};
        FOR_VECTORS (j, at) {
            const vec q = target_mass(at, t, weights, j);
            add(&mass, q, j);
            add(&distance, times(q, below_peak(m, get(at, z, j))), j);
        }
        report_sum(s, at, TARGET_MASS, &mass);
        report_sum(s, at, TARGET_DISTANCE, &distance);
    }
}

void scan_target_sums(sheet *s)
{
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line t = line_of(s, at, TARGET);
        accumulator mass = {0};
        accumulator sum = {0};
        FOR_VECTORS (j, at) {
            add(&mass, target_mass(at, t, weights, j), j);
            add(&sum, get(at, t, j), j);
        }
        report_sum(s, at, TARGET_MASS, &mass);
        report_sum(s, at, TARGET_SUM, &sum);
    }
}

/* Not finite if a class is masked. */
INLINE vec sum_distances(strip at, line z, vec m)
{
    accumulator sum = {0};
    vec x[4];
    for (size_t n = 0; take_four(&at, &z, x); n++)
        add(&sum, ((m - x[0]) + (m - x[1])) + ((m - x[2]) + (m - x[3])), n);
    FOR_VECTORS (j, at)
        sum.recent += or_past_the_end(at, m - get(at, z, j), 0);
    return row_sum(at, lane_totals(&sum));
}

static void scan_uniform(sheet *s)
{
    const real *weights = s->class_weight;
    const vec share = splat(1 / (double)s->plan->vocabulary);
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, s->logits);
        const vec m = get_row(at, s->column[PEAK]);
        vec count = splat((int)s->part.classes);
        vec mass = count;
        vec distance = weights ? splat(NAN) : sum_distances(at, logits, m) * share;
        if (any(is_not_finite(distance))) {
            accumulator masses = {0};
            accumulator distances = {0};
            count = splat(0);
            FOR_VECTORS (j, at) {
                const vec z = get_logit(at, logits, j);
                const vec w =
                    only(is_unmasked(z), weights ? class_weight_at(at, weights, j) : splat(1));
                count += only(is_unmasked(z), splat(1));
                add(&masses, w, j);
                add(&distances, times(w, below_peak(m, z) * share), j);
            }
            count = row_sum(at, count);
            mass = row_sum(at, lane_totals(&masses));
            distance = row_sum(at, lane_totals(&distances));
        }
        report_row_sum(s, at, UNMASKED, count);
        report_row_sum(s, at, UNIFORM_MASS, mass);
        report_row_sum(s, at, UNIFORM_DISTANCE, distance);
    }
}

static void scan(sheet *s)
{
    exponentiate_logits(s);
    if (s->replaying)
        return;
    (plan_has(s->plan, LABEL) ? scan_labels : scan_targets)(s);
    if (smooths(s->plan))
        scan_uniform(s);
}

void scan_statistics(sheet *s, int64_t *best)
{
    const plan *p = s->plan;
    sweep(s, find_maximum, SCAN);
    if (best)
        find_best_classes(s, best);
    if (p->scanned && weighs_targets(p))
        sweep(s, scan_target_sums, SCAN);
    FOR_ROWS (i, s)
        put_column(s, PEAK, i, peak_of(p, get_column(s, MAXIMUM, i)));
    cap_logits(s);
    sweep(s, scan, KEEP);
}
