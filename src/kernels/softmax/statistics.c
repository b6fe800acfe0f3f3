/* Softmax cross-entropy's scan: from a row's logits and targets to its mergeable statistics. */
#include "kernels/softmax/statistics.h"

static void find_maximum(sheet *s, void *maximum) { find_maxima(s, PREDICTION, maximum); }

/* The first class at the maximum, in two exact parts: its segment, and its place within that. */
typedef struct search {
    const real *maximum;
    column segment, place;
} search;

static void find_best_class(sheet *s, void *columns)
{
    search *best = columns;
    const size_t segment = s->part.first_class / s->segment;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const vec m = get_row(at, best->maximum);
        vec place = splat(INFINITY);
        FOR_VECTORS (j, at)
            place = min(place, choose(equal(get_logit(at, z, j), m), class_at(at, j), place));
        place = -row_max(at, -place);
        const vec earlier = segment ? get_row(at, best->place) : splat(INFINITY);
        const vec its_segment = segment ? get_row(at, best->segment) : splat(0);
        const mask found = less(earlier, splat(INFINITY));
        put_row(at, best->place, choose(found, earlier, place));
        put_row(at, best->segment, choose(found, its_segment, splat((double)segment)));
    }
}

static void find_best_classes(sheet *s, statistics *x)
{
    search best;
    best.maximum = x->maximum;
    sweep(s, find_best_class, &best, SCAN);
    for (size_t i = 0; i < s->part.rows; i++) {
        const lane place = best.place[i];
        x->best_class[i] = (int64_t)s->plan->batch.first_class;
        if (place < INFINITY) /* not in a row whose maximum is NaN */
            x->best_class[i] += (int64_t)best.segment[i] * (int64_t)s->segment + (int64_t)place;
    }
}

static void scan_labels(sheet *restrict s, statistics *restrict x)
{
    column labelled;
    pick_labelled(s, x->softmax.logits, labelled);
    FOR_ROWS (i, s) {
        vec mass = only(has_label(s, i), load(s->in.label_weight + i));
        vec distance =
            times(mass, below_peak(get_column(s, x->softmax.peak, i), get_column(s, labelled, i)));
        if (s->part.first_class) {
            mass += get_column(s, x->target.mass, i);
            distance += get_column(s, x->target_distance, i);
        }
        put_column(x->target.mass, i, mass);
        put_column(x->target_distance, i, distance);
    }
}

static void scan_targets(sheet *restrict s, statistics *restrict x)
{
    const real *weights = s->class_weight;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, x->softmax.logits);
        const line t = line_of(s, at, TARGET);
        const vec m = get_row(at, x->softmax.peak);
        accumulator mass = {0};
        accumulator distance = {0};
        FOR_VECTORS (j, at) {
            const vec q = target_mass(at, t, weights, j);
            add(&mass, q, j.index);
            add(&distance, times(q, below_peak(m, get(at, z, j))), j.index);
        }
        report_sum(s, at, x->target.mass, &mass);
        report_sum(s, at, x->target_distance, &distance);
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
        sum.recent += or_past_the_end(at, j, m - get(at, z, j), 0);
    return row_sum(at, lane_totals(&sum));
}

static void scan_uniform(sheet *restrict s, statistics *restrict x)
{
    const real *weights = s->class_weight;
    const vec share = splat(1 / (double)s->plan->batch.vocabulary);
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, x->softmax.logits);
        const vec m = get_row(at, x->softmax.peak);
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
                add(&masses, w, j.index);
                add(&distances, times(w, below_peak(m, z) * share), j.index);
            }
            count = row_sum(at, count);
            mass = row_sum(at, lane_totals(&masses));
            distance = row_sum(at, lane_totals(&distances));
        }
        report_row_sum(s, at, x->unmasked, count);
        report_row_sum(s, at, x->uniform_mass, mass);
        report_row_sum(s, at, x->uniform_distance, distance);
    }
}

static void scan_rows(sheet *s, void *columns)
{
    statistics *x = columns;
    if (!s->replaying)
        (plan_has(s->plan, LABEL) ? scan_labels : scan_targets)(s, x);
    if (!s->replaying && smooths_rows(s->plan))
        scan_uniform(s, x);
    exponentiate(s, &x->softmax);
}

void scan_statistics(sheet *s, statistics *x)
{
    const plan *p = s->plan;
    sweep(s, find_maximum, x->maximum, SCAN);
    if (wants_best_class(p))
        find_best_classes(s, x);
    if (shard_of(p)->scanned && weighs_targets(p))
        sweep(s, sum_targets, &x->target, SCAN);
    FOR_ROWS (i, s)
        put_column(x->softmax.peak, i, peak_of(p, get_column(s, x->maximum, i)));
    cap_logits(s, &x->softmax);
    sweep(s, scan_rows, x, KEEP);
}
