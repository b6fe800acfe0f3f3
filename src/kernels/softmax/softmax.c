#include "kernels/softmax/softmax.h"

#include "kernels/rows/bands.h"

void find_maxima(sheet *restrict s, int logits, real *maxima)
{
    if (takes_bands(s) || (s->panel && !s->segmented)) {
        fold_rows(s, logits, (fold){-INFINITY, max, NULL}, maxima, NULL);
        return;
    }
    FOR_STRIPS (at, s)
        report_max(s, at, maxima, lane_maxima(at, line_of(s, at, logits)));
}

static void write_exponents(const sheet *s, int logits, const real *peak, int to)
{
    map_rows(s, logits, (mapping){exponent_of, peak, NULL, to_base_2(s->plan)}, to);
}

INLINE vec scaled(vec x, vec factor, vec unused)
{
    (void)unused;
    return times(factor, x);
}

void scale_rows(const sheet *s, int from, const real *factor, int to)
{
    map_rows(s, from, (mapping){scaled, factor, NULL, splat(0)}, to);
}

void complete_rest(const sheet *s, softmax *x)
{
    if (s->part.first_class + s->part.classes < s->plan->batch.classes)
        return;
    FOR_ROWS (i, s)
        put_column(x->rest, i, rest_of(get_column(s, x->sum, i), get_column(s, x->rest, i)));
}

static void report_rest(sheet *restrict s, softmax *restrict x)
{
    if (takes_bands(s)) {
        fold_rows(s, x->exponentials, (fold){0, plus, unless_one}, x->sum, x->rest);
    } else {
        FOR_STRIPS (at, s)
            report_exponentials(s, at, x, sum_line(at, line_of(s, at, x->exponentials), false));
    }
    complete_rest(s, x);
}

INLINE void exponentiate_matrix(vec (*f)(vec), const sheet *s, int from, int to)
{
    runs x = runs_of(s, from);
    const runs y = runs_of(s, to);
    if (!s->panel && x.pitch == (ptrdiff_t)x.length && y.pitch == x.pitch)
        x = (runs){x.data, 0, 1, x.count * x.length};
    if (s->upcoming_count == UPCOMING)
        exponentiate_runs(f, x, y, s->upcoming, UPCOMING);
    else if (s->upcoming_count > 0)
        exponentiate_runs(f, x, y, s->upcoming, UPCOMING - 1);
    else
        exponentiate_runs(f, x, y, s->upcoming, 0);
}

void raise_two_to(const sheet *s, int exponents)
{
    exponentiate_matrix(exp2_nonpositive, s, exponents, exponents);
}

void exponentiate_unshifted(const sheet *s, int logits, int to)
{
    exponentiate_matrix(vexp, s, logits, to);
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

void find_softmax(sheet *s, softmax *x, sweep_kind exponentials)
{
    sweep(s, find_peak, x, SCAN);
    sweep(s, exponentiate, x, exponentials);
    normalise(s, x);
}
