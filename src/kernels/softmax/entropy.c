#include "kernels/softmax/entropy.h"

#include "kernels/rows/programs.h"

static void sum_surprisals(sheet *restrict s, void *restrict columns)
{
    entropy *h = columns;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, h->softmax->logits);
        const line e = line_of(s, at, h->softmax->exponentials);
        const vec m = get_row(at, h->softmax->peak);
        accumulator sum = {0};
        FOR_VECTORS (j, at)
            add(&sum, times(get(at, e, j), below_peak(m, get(at, z, j))), j.index);
        report_sum(s, at, h->mean_distance, &sum);
    }
}

void find_entropy(sheet *s, const softmax *x, entropy *h)
{
    h->softmax = x;
    sweep(s, sum_surprisals, h, SCAN);
    FOR_ROWS (i, s) {
        const vec mean = get_column(s, h->mean_distance, i) * get_column(s, x->inverse_sum, i);
        put_column(h->mean_distance, i, mean);
        put_column(h->value, i,
                   mul_add(mean, splat(s->plan->parameters.inverse_temperature),
                           vlog1p(get_column(s, x->rest, i))));
    }
}

INLINE void write_gradient(const sheet *s, const entropy *h, bool adds)
{
    const vec inverse_temperature = splat(s->plan->parameters.inverse_temperature);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, h->softmax->logits);
        const line e = line_of(s, at, h->softmax->exponentials);
        const line out = line_of(s, at, GRADIENT);
        const vec m = get_row(at, h->softmax->peak);
        const vec mean = get_row(at, h->mean_distance);
        const vec scale = get_row(at, h->scale) * inverse_temperature;
        const vec factor = times(scale, get_row(at, h->softmax->inverse_sum));
        FOR_VECTORS (j, at) {
            const vec beyond_mean = (below_peak(m, get(at, z, j)) - mean) * inverse_temperature;
            const vec y = times(factor, times(get(at, e, j), beyond_mean));
            put(at, out, j, adds ? get(at, out, j) + y : y);
        }
    }
}

void add_entropy_gradient(sheet *restrict s, void *restrict columns)
{
    write_gradient(s, columns, true);
}

static void emit_for_entropy(sheet *restrict s, void *restrict columns)
{
    write_gradient(s, columns, false);
}

static void evaluate_entropy(sheet *s)
{
    softmax x;
    entropy h;
    start_softmax(s, &x);
    find_softmax(s, &x, KEEP);
    find_entropy(s, &x, &h);
    FOR_ROWS (i, s) {
        put_column(s->term, i, times(load(s->in.weight + i), load(h.value + i)));
        put_column(h.scale, i, derivative_scale(s, i));
    }
    if (s->outputs)
        sweep(s, emit_for_entropy, &h, EMIT);
}

outcome ROW_KERNEL(entropy)(const plan *p, const chunk *c)
{
    return run_sheets(p, c, evaluate_entropy, softmax_matrices(p, 0));
}
