#include "kernels/softmax/unshifted.h"

#include "core/routes.h"
#include "kernels/rows/bands.h"

/* Within these, no factor of the gradient overflows or underflows before the gradient does. */
#define FARTHEST_LOGIT 20
#define LARGEST_SUM 0x1p40
#define LARGEST_SCALE 0x1p60

/* SLEEF's exp is slower than its exp2. Two passes fewer make up for that only across the lanes of
 * floats. The inline exponential saves more than they do. */
static bool suits(const sheet *s)
{
#ifdef LOSS_INLINE_EXP
    return false;
#endif
    const plan *p = s->plan;
    return REAL_TYPE == LOSS_FLOAT32 && !s->panel && !s->segmented && !p->shard &&
           p->parameters.temperature == 1 && !plan_has(p, BEST_CLASS) && !plan_has(p, LOG_SUM_EXP);
}

/* On long rows they do so only with AVX-512. */
static bool pays(const sheet *s) { return LANES == 16 || has_short_lines(s); }

static bool has_moderate_rows(const sheet *s, const real *labelled)
{
    mask extreme = is_nan(splat(0));
    FOR_ROWS (i, s) {
        const vec z = magnitude(get_column(s, labelled, i));
        const vec scale = magnitude(derivative_scale(s, i) * load(s->in.label_weight + i));
        extreme |= is_nan(z + scale) | less(splat(FARTHEST_LOGIT), z) |
                   less(splat(LARGEST_SCALE), scale) |
                   (is_positive(scale) & less(scale, splat(1 / LARGEST_SCALE)));
    }
    return !any(extreme);
}

INLINE vec is_lost(vec e) { return only(less(e, splat(REAL_MIN)), splat(1)); }

/* Where a row's sum is below 1, an exponential that underflowed may stand for a probability that
 * does not. The label's place holds 0. */
static bool has_lost_digits(const sheet *s, const softmax *x)
{
    mask lost = is_nan(splat(0));
    FOR_STRIPS (at, s) {
        const mask is_low = less(get_row(at, x->sum), splat(1));
        if (!any(is_low))
            continue;
        const line e = line_of(s, at, x->exponentials);
        vec zeros = splat(0);
        FOR_VECTORS (j, at)
            zeros += is_lost(or_past_the_end(at, j, get(at, e, j), 1));
        lost |= is_low & less(splat(1), row_sum(at, zeros));
    }
    return any(lost);
}

bool try_unshifted_scan(sheet *restrict s, statistics *restrict x, real *restrict unit)
{
    if (!suits(s) || !route_is_wanted(ROUTE_UNSHIFTED, pays(s)))
        return false;
    pick_labelled(s, PREDICTION, x->softmax.peak);
    if (!has_moderate_rows(s, x->softmax.peak))
        return false;

    exponentiate_unshifted(s, PREDICTION, x->softmax.exponentials);
    FOR_ROWS (i, s)
        put_column(x->target_distance, i, splat(0));
    place_labelled(s, x->target_distance, x->softmax.exponentials);
    report_matrix_sums(s, x->softmax.exponentials, x->softmax.rest);
    mask extreme = is_nan(splat(0));
    mask is_low = extreme;
    FOR_ROWS (i, s) {
        const vec own = vexp(get_column(s, x->softmax.peak, i));
        const vec others = get_column(s, x->softmax.rest, i);
        extreme |= is_nan(others) | less(splat(LARGEST_SUM), others);
        is_low |= less(own + others, splat(1));
        put_column(x->softmax.sum, i, own + others);
        put_column(x->softmax.rest, i, others / own);
        put_column(unit, i, 1 / own);
        put_column(x->target.mass, i, load(s->in.label_weight + i));
    }
    if (!any(extreme) && !(any(is_low) && has_lost_digits(s, &x->softmax)))
        return route_was_taken(ROUTE_UNSHIFTED);
    reload(s);
    return false;
}
