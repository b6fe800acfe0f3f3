#include "kernels/softmax/softmax.h"

void find_maxima(sheet *s, int logits, real *maxima)
{
    FOR_STRIPS (at, s) {
        vec m = splat(-INFINITY);
        line z = line_of(s, at, logits);
        strip left = at;
        for (vec x[4]; take_four(&left, &z, x);)
            m = max(m, max(max(x[0], x[1]), max(x[2], x[3])));
        FOR_VECTORS (j, left)
            m = max(m, get_logit(left, z, j));
        report_max(s, at, maxima, m);
    }
}

static void write_exponents(sheet *s, int logits, const real *peak, int to)
{
    const vec to_base_2 = splat(LOG2_E * s->plan->parameters.inverse_temperature);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, logits);
        const line out = line_of(s, at, to);
        const vec m = get_row(at, peak);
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
static void report_rest(sheet *s, softmax *x)
{
    FOR_STRIPS (at, s) {
        const line e = line_of(s, at, x->exponentials);
        const vec sum = sum_line(at, e, false);
        report_row_sum(s, at, x->sum, sum);
        report_row_sum(s, at, x->rest, any(less(sum, splat(2))) ? sum_line(at, e, true) : sum);
    }
    if (s->part.first_class + s->part.classes < s->plan->batch.classes)
        return;
    FOR_ROWS (i, s) {
        const vec sum = get_column(s, x->sum, i);
        put_column(x->rest, i, choose(less(sum, splat(2)), get_column(s, x->rest, i), sum - 1));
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

void find_peak(sheet *s, void *columns)
{
    softmax *x = columns;
    find_maxima(s, x->logits, x->peak);
}

void exponentiate(sheet *s, void *columns)
{
    softmax *x = columns;
    write_exponents(s, x->logits, x->peak, x->exponentials);
    raise_two_to(s, x->exponentials);
    if (!s->replaying)
        report_rest(s, x);
}

void normalise(const sheet *s, softmax *x)
{
    FOR_ROWS (i, s) {
        const vec defined = rest_if_defined(get_column(s, x->peak, i), get_column(s, x->rest, i));
        put_column(x->rest, i, defined);
        put_column(x->inverse_sum, i, 1 / (1 + defined));
    }
}
