#include "kernels/rows/softmax.h"

void find_maxima(sheet *s, int logits, int maximum)
{
    FOR_STRIPS (at, s) {
        vec m = splat(-INFINITY);
        line z = line_of(s, at, logits);
        strip left = at;
        for (vec x[4]; take_four(&left, &z, x);)
            m = max(m, max(max(x[0], x[1]), max(x[2], x[3])));
        FOR_VECTORS (j, left)
            m = max(m, get_logit(left, z, j));
        report_max(s, at, maximum, m);
    }
}

static void write_exponents(sheet *s, int logits, int peak, int to)
{
    const vec to_base_2 = splat(LOG2_E * s->plan->parameters.inverse_temperature);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, logits);
        const line out = line_of(s, at, to);
        const vec m = get_row(at, s->column[peak]);
        FOR_VECTORS (j, at)
            put_padded(at, out, j, below_peak(get(at, z, j), m) * to_base_2, to >= SPARE_MATRIX);
    }
}

/* The one slow loop, so it also hides the wait for the next sheet's data. */
static __attribute__((noinline)) void exponentiate_run(real *x, size_t n, const upcoming ahead[3],
                                                       size_t run)
{
    uintptr_t address[3];
    for (int k = 0; k < 3; k++)
        address[k] = ahead[k].address + run * ahead[k].run;
    for (const real *end = x + n / LANES * LANES; x < end; x += LANES) {
        for (int k = 0; k < 3; k++) {
            prefetch_address(address[k]);
            address[k] += ahead[k].step;
        }
        store(x, exp2_nonpositive(load(x)));
    }
    if (n % LANES)
        store_partial(x, exp2_nonpositive(load_partial(x, n % LANES)), n % LANES);
}

/* The sum less 1 does not cancel if it is 1 or more. Otherwise just one exponential is 1, and the
 * others are summed without it. */
static void report_rest(sheet *s, int exponentials, int rest)
{
    FOR_STRIPS (at, s) {
        const line e = line_of(s, at, exponentials);
        const vec sum = sum_line(at, e, false);
        report_row_sum(s, at, ROW_TERM, sum); /* which is still free */
        report_row_sum(s, at, rest, any(less(sum, splat(2))) ? sum_line(at, e, true) : sum);
    }
    if (s->part.first_class + s->part.classes < s->plan->classes)
        return;
    FOR_ROWS (i, s) {
        const vec sum = get_column(s, ROW_TERM, i);
        put_column(s, rest, i, choose(less(sum, splat(2)), get_column(s, rest, i), sum - 1));
    }
}

void raise_two_to(sheet *s, int exponents)
{
    const runs r = runs_of(s, exponents);
    const size_t length = exponents >= SPARE_MATRIX ? whole_vectors(r.length) : r.length;
    const bool adjoin = !s->panel && r.pitch == (ptrdiff_t)length;
    for (size_t n = 0; n < (adjoin ? 1 : r.count); n++)
        exponentiate_run(r.data + (ptrdiff_t)n * r.pitch, adjoin ? r.count * length : length,
                         s->upcoming, n);
}

void exponentiate(sheet *s, int logits, int peak, int to, int rest)
{
    write_exponents(s, logits, peak, to);
    raise_two_to(s, to);
    if (!s->replaying)
        report_rest(s, to, rest);
}

void find_peak(sheet *s) { find_maxima(s, PREDICTION, PEAK); }

void exponentiate_logits(sheet *s)
{
    exponentiate(s, s->logits, PEAK, exponential_matrix(s), REST);
}

void normalise(sheet *s, int peak, int rest, int inverse_sum)
{
    FOR_ROWS (i, s) {
        const vec defined = rest_if_defined(get_column(s, peak, i), get_column(s, rest, i));
        put_column(s, rest, i, defined);
        put_column(s, inverse_sum, i, 1 / (1 + defined));
    }
}

INLINE vec direction_at(strip at, line direction, line slope, size_t j)
{
    return slope.data ? get(at, direction, j) * get(at, slope, j) : get(at, direction, j);
}

void scan_direction(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line exponential = line_of(s, at, exponential_matrix(s));
        const line direction = line_of(s, at, DIRECTION);
        const line slope = line_of(s, at, SLOPE);
        accumulator at_peak = {0};
        accumulator off_peak = {0};
        FOR_VECTORS (j, at) {
            const vec e = get(at, exponential, j);
            const vec d = direction_at(at, direction, slope, j);
            add(&at_peak, only(equal(e, splat(1)), d), j);
            add(&off_peak, only(not_equal(e, splat(1)), times(e, d)), j);
        }
        report_sum(s, at, DIRECTION_AT_PEAK, &at_peak);
        report_sum(s, at, DIRECTION_OFF_PEAK, &off_peak);
    }
}

void emit_hessian(sheet *s)
{
    FOR_STRIPS (at, s) {
        const line exponential = line_of(s, at, exponential_matrix(s));
        const line direction = line_of(s, at, DIRECTION);
        const line slope = line_of(s, at, SLOPE);
        const line out = line_of(s, at, HESSIAN);
        const vec rest = get_row(at, s->column[REST]);
        const vec inverse = get_row(at, s->column[INVERSE_SUM]);
        const vec curvature = get_row(at, s->column[CURVATURE]);
        const vec outer = get_row(at, s->column[OUTER_CURVATURE]);
        const vec at_peak = direction.data ? get_row(at, s->column[DIRECTION_AT_PEAK]) : splat(0);
        const vec off_peak = direction.data ? get_row(at, s->column[DIRECTION_OFF_PEAK]) : splat(0);
        const mask counts = is_nonzero(curvature) | is_nonzero(outer);
        FOR_VECTORS (j, at) {
            const vec e = get(at, exponential, j);
            /* S times the direction's distance from its mean under s, and S times that mean. For
             * the diagonal, the direction is 1 at this class alone. */
            vec centred = (1 - e) + rest;
            vec mean = e;
            if (direction.data) {
                const vec d = direction_at(at, direction, slope, j);
                centred = (d - at_peak) + (d * rest - off_peak);
                mean = at_peak + off_peak;
            }
            const vec y =
                times(e * inverse, mul_add(outer, mean, times(centred, curvature)) * inverse);
            put(at, out, j, only(counts, y));
        }
    }
}
