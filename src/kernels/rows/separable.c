/* Elementwise formulas where rows still matter: for terms per row, for smoothing over a row's
 * classes, and for labels that stand for one-hot targets. */
#include "kernels/rows/separable.h"

#include "kernels/io/check.h"
#include "kernels/rows/bands.h"
#include "kernels/rows/programs.h"

INLINE mask takes_smoothing(const plan *p, strip at, line z, strip_vector j)
{
    return is_unmasked(or_past_the_end(
        at, j, p->loss->prediction == RANGE_ANY ? get(at, z, j) : splat(0), -INFINITY));
}

static void count_unmasked(sheet *s, void *unmasked)
{
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        vec count = splat(0);
        FOR_VECTORS (j, at)
            count += only(takes_smoothing(s->plan, at, z, j), splat(1));
        report_row_sum(s, at, unmasked, row_sum(at, count));
    }
}

static void write_targets_and_weights(const sheet *restrict s, const real *unmasked)
{
    const plan *p = s->plan;
    const real *class_weights = s->class_weight;
    const bool smoothing = smooths_rows(p);
    const vec kept = splat(1 - p->parameters.label_smoothing);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line dense = line_of(s, at, TARGET);
        const line element_weight = line_of(s, at, SAMPLE_WEIGHT);
        const line target = line_of(s, at, FORMULA_TARGET);
        const line weight = line_of(s, at, FORMULA_WEIGHT);
        const vec place = dense.data ? splat(0) : get_row(at, s->label_place);
        const vec row_weight = get_row(at, s->in.weight);
        const vec spread =
            smoothing ? splat(p->parameters.label_smoothing) / get_row(at, unmasked) : splat(0);
        FOR_VECTORS (j, at) {
            vec t = dense.data ? get(at, dense, j) : only(equal(class_at(at, j), place), splat(1));
            if (smoothing)
                t = times(kept, t) + only(takes_smoothing(p, at, z, j), spread);
            put_padded(at, target, j, t, true);
            if (!weight.data)
                continue;
            const vec w = element_weight.data ? get(at, element_weight, j) : row_weight;
            put_padded(at, weight, j,
                       class_weights ? both_weights(w, class_weight_at(at, class_weights, j)) : w,
                       true);
        }
    }
}

/* A run of a matrix: from value `first` of its n-th line in memory. */
INLINE real *run_of(const sheet *s, int which, size_t n, size_t first)
{
    const runs r = runs_of(s, which);
    return r.data ? r.data + (ptrdiff_t)n * r.pitch + first : NULL;
}

void apply_formula(sheet *s, formula_kernel *apply, int z, const real *unmasked)
{
    const bool as_given =
        plan_has(s->plan, TARGET) && !smooths_rows(s->plan) && !s->matrix[FORMULA_WEIGHT].data;
    if (!as_given)
        write_targets_and_weights(s, unmasked);
    formula_tile e;
    prepare_formula(s->plan, &e);
    e.odds_staged = s->matrix[ODDS].data;
    const runs r = runs_of(s, z);
    for (size_t n = 0; n < r.count; n++)
        for (size_t first = 0; first < r.length; first += TILE) {
            e.count = smaller(TILE, r.length - first);
            e.z = run_of(s, z, n, first);
            e.t = run_of(s, as_given ? TARGET : FORMULA_TARGET, n, first);
            e.weight = run_of(s, FORMULA_WEIGHT, n, first);
            e.parameter = run_of(s, PARAMETER, n, first);
            e.direction = z == PREDICTION ? run_of(s, DIRECTION, n, first) : NULL;
            e.terms = run_of(s, TERMS, n, first);
            e.gradient = run_of(s, GRADIENT, n, first);
            e.hessian = run_of(s, HESSIAN, n, first);
            if (e.odds_staged) {
                store(e.staged[0] + whole_vectors(e.count) - LANES, splat(0));
                memcpy(e.staged[0], (const char *)run_of(s, ODDS, n, first),
                       e.count * sizeof(real));
            }
            apply(&e);
        }

    if (s->matrix[TERMS].data)
        report_matrix_sums(s, TERMS, s->term);
}

static void emit(sheet *s, void *unmasked)
{
    apply_formula(s, formula_of(s->plan->loss->id), PREDICTION, unmasked);
}

static void separable(sheet *s)
{
    column unmasked;
    if (smooths_rows(s->plan))
        sweep(s, count_unmasked, unmasked, SCAN);
    sweep(s, emit, unmasked, EMIT);
}

outcome ROW_KERNEL(separable)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, separable, formula_matrices(p));
}
