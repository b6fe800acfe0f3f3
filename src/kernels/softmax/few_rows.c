/* Softmax cross-entropy without a sheet: a row at a time, with its statistics in every lane. */
#include "core/routes.h"
#include "kernels/softmax/cross_entropy.h"

/* Beyond these, a sheet repays setting it up. */
#define FEW_ROWS 4
#define FEW_CLASSES (4 * LANES)

static bool is_plain(const plan *p)
{
    const unsigned needed = ROLE_BIT(PREDICTION) | ROLE_BIT(LABEL);
    const uint64_t known = TAKES(reduction) | TAKES(divisor) | TAKES(gradient_scale) |
                           TAKES(temperature) | TAKES(ignore_label);
    return p->batch.rows <= FEW_ROWS && p->batch.classes <= FEW_CLASSES && !p->shard &&
           (p->batch.roles & ~ROLE_BIT(GRADIENT)) == needed && !(p->options & ~known);
}

/* Returns the row's loss. `gradient` may be NULL, or the logits themselves. */
INLINE lane evaluate_row(const plan *p, const real *logits, size_t label, real *gradient)
{
    ALIGNED real exponentials[FEW_CLASSES];
    const size_t classes = p->batch.classes;
    const strip at = one_row(classes);
    const line z = {(real *)logits, LANES};
    const line e = {exponentials, LANES};
    const vec m = row_max(at, lane_maxima(at, z));
    vec sum = splat(0);
    vec others = splat(0);
    FOR_VECTORS (j, at) {
        const vec y = or_past_the_end(
            at, j, exp2_nonpositive(exponent_of(get(at, z, j), m, to_base_2(p))), 0);
        put_padded(at, e, j, y, true);
        sum += y;
        others += unless_one(y);
    }
    const vec rest = rest_if_defined(m, rest_of(row_sum(at, sum), row_sum(at, others)));
    const vec loss =
        cross_entropy_of(p, splat(1), below_peak(m, splat(logits[label])), vlog1p(rest));
    if (gradient) {
        const vec scale = derivative_factor(p) * splat(p->parameters.inverse_temperature);
        const coefficients c = {
            .mass = splat(1), .rest = rest, .scale = scale, .scale_over_sum = scale / (1 + rest)};
        FOR_VECTORS (j, at)
            put(at, (line){gradient, LANES}, j,
                gradient_at(&c, load(exponentials + j.index * LANES),
                            only(equal(class_at(at, j), splat((int)label)), splat(1))));
    }
    return first_lane(loss);
}

bool try_few_rows(const plan *p, outcome *result)
{
    if (!is_plain(p) || !route_is_wanted(ROUTE_FEW_ROWS, true))
        return false;
    const block all = {0, p->batch.rows, 0, p->batch.classes};
    const real *logits = as_run(&p->batch.array[PREDICTION], &all);
    real *gradient = plan_has(p, GRADIENT) ? as_run(&p->batch.array[GRADIENT], &all) : NULL;
    if (!logits || (plan_has(p, GRADIENT) && !gradient))
        return false;
    const view *labels = &p->batch.array[LABEL];
    size_t label[FEW_ROWS];
    for (size_t i = 0; i < all.rows; i++) {
        const int64_t given = loss_read_integer(view_at(labels, i, 0), labels->type);
        if ((uint64_t)given >= all.classes ||
            (p->reduction.ignores && given == p->reduction.ignore_label))
            return false;
        label[i] = (size_t)given;
    }
    *result = (outcome){0};
    for (size_t i = 0, first = 0; i < all.rows; i++, first += all.classes)
        result->sum +=
            evaluate_row(p, logits + first, label[i], gradient ? gradient + first : NULL);
    return route_was_taken(ROUTE_FEW_ROWS);
}
