#include "kernels/softmax/comparison.h"

#include "kernels/softmax/entropy.h"

#define CACHED_ROW (8192 / sizeof(real)) /* classes, whose four matrices fit in the L1 cache */

static void find_peaks(sheet *s, void *columns)
{
    comparison *c = columns;
    find_peak(s, &c->student.softmax);
    find_peak(s, &c->teacher.softmax);
}

INLINE bool has_long_rows(const sheet *s)
{
    return LANES > 1 && !s->panel && s->segment > CACHED_ROW;
}

/* A row of one side, on its way from z to e. */
typedef struct long_row {
    line logit, exponential;
    uintptr_t next, step; /* the next row's logits, and the bytes of a vector of them */
    vec peak;
    accumulator sum;
} long_row;

INLINE long_row long_row_of(const sheet *s, strip at, const softmax *x)
{
    const view *v = &s->plan->batch.array[x->logits];
    const char *start = view_at(v, s->part.first_row + at.row, s->part.first_class);
    return (long_row){line_of(s, at, x->logits), line_of(s, at, x->exponentials),
                      (uintptr_t)start + (uintptr_t)v->row_stride,
                      LANES * (uintptr_t)v->class_stride, get_row(at, x->peak)};
}

INLINE void exponentiate_vector(strip at, strip_vector j, vec factor, long_row *x)
{
    prefetch_address(x->next + j.index * x->step);
    prefetch(x->exponential.data, (ptrdiff_t)((j.index + 16) * sizeof(vec))); /* often an output */
    const vec e = exp2_nonpositive(exponent_of(get_logit(at, x->logit, j), x->peak, factor));
    put(at, x->exponential, j, e);
    add(&x->sum, or_past_the_end(at, j, e, 0), j.index);
}

/* Long rows outgrow the L1 cache, so both sides take one pass and not six. It also hides the wait
 * for the next rows. */
static void exponentiate_long_rows(sheet *s, comparison *c, size_t row)
{
    strip at = one_row(s->part.classes);
    at.row = row;
    softmax *sides[] = {&c->student.softmax, &c->teacher.softmax};
    const vec factor = to_base_2(s->plan);
    long_row x = long_row_of(s, at, sides[0]);
    long_row y = long_row_of(s, at, sides[1]);
    FOR_VECTORS (j, at) {
        exponentiate_vector(at, j, factor, &x);
        exponentiate_vector(at, j, factor, &y);
    }
    const vec sums[] = {lane_totals(&x.sum), lane_totals(&y.sum)};
    for (int k = 0; k < 2; k++)
        report_exponentials(s, at, sides[k], row_sum(at, sums[k]));
}

static void exponentiate_both(sheet *s, void *columns)
{
    comparison *c = columns;
    if (!has_long_rows(s)) {
        exponentiate(s, &c->student.softmax);
        exponentiate(s, &c->teacher.softmax);
        return;
    }
    for (size_t row = 0; row < s->part.rows; row++)
        exponentiate_long_rows(s, c, row);
    if (!s->replaying) {
        complete_rest(s, &c->student.softmax);
        complete_rest(s, &c->teacher.softmax);
    }
}

void start_comparison(sheet *s, comparison *c, bool reversed, bool spends_q)
{
    start_softmax(s, &c->student.softmax);
    c->student.gradient = GRADIENT;
    c->teacher.softmax.logits = TARGET;
    c->teacher.softmax.exponentials = TEACHER_EXPONENTIAL;
    c->teacher.gradient = TARGET_GRADIENT;
    c->p = reversed ? &c->student : &c->teacher;
    c->q = reversed ? &c->teacher : &c->student;
    if (spends_q && has_long_rows(s) && wants_gradient(s, c->p) && !wants_gradient(s, c->q))
        c->q->softmax.exponentials = c->p->gradient; /* a matrix fewer in the cache */
    sweep(s, find_peaks, c, SCAN);
    sweep(s, exponentiate_both, c, KEEP);
    softmax *p = &c->p->softmax;
    softmax *q = &c->q->softmax;
    normalise(s, p);
    normalise(s, q);
    if (plan_has(s->plan, ROW_ENTROPY)) {
        entropy h;
        find_entropy(s, &c->student.softmax, &h);
        store_column(s, h.value, ROW_ENTROPY);
    }
    FOR_ROWS (i, s) {
        const vec p_peak = get_column(s, p->peak, i);
        const vec q_peak = get_column(s, q->peak, i);
        put_column(c->peak_gap, i, q_peak - p_peak);
        put_column(c->peak_gap_error, i, error_of_difference(q_peak, p_peak));
        const vec gain = load(q->rest + i) - load(p->rest + i);
        const vec gap =
            vlog1p(magnitude(gain) * max(load(p->inverse_sum + i), load(q->inverse_sum + i)));
        put_column(c->log_sum_gap, i, choose(is_positive(gain), gap, -gap));
        const vec scale = derivative_scale(s, i) * splat(s->plan->parameters.inverse_temperature);
        put_column(c->p->scale, i, scale);
        put_column(c->q->scale, i, scale);
    }
}

void prepare_gradient(sheet *s, side *x)
{
    start_jacobian(&x->softmax, x->gradient, x->gradient, &x->curvature);
    FOR_ROWS (i, s) {
        put_column(x->curvature.inner, i, -load(x->scale + i));
        put_column(x->curvature.outer, i, splat(0));
    }
    sweep(s, scan_direction, &x->curvature, SCAN);
}
