/* Softmax cross-entropy's statistics, on their way between shards. */
#include "kernels/io/convert.h"
#include "kernels/softmax/statistics.h"

void save_statistics(const sheet *s, const statistics *x)
{
    const plan *p = s->plan;
    for (size_t i = 0; i < s->part.rows; i++)
        shard_of(p)->scanned[s->part.first_row + i] = (shard_record){
            .maximum = x->maximum[i],
            .rest = x->softmax.rest[i],
            .target_mass = x->target.mass[i],
            .target_distance = x->target_distance[i],
            .uniform_mass = smooths_rows(p) ? x->uniform_mass[i] : 0,
            .uniform_distance = smooths_rows(p) ? x->uniform_distance[i] : 0,
            .unmasked = smooths_rows(p) ? x->unmasked[i] : 0,
            .target_sum = weighs_targets(p) ? x->target.sum[i] : 0,
            .best_class = wants_best_class(p) ? (double)x->best_class[i] : -1,
        };
}

INLINE const shard_record *record_of(const sheet *s, size_t shard, size_t i)
{
    return gathered_record(s->plan, shard, s->part.first_row + i);
}

/* A field of row i's record, and of the next rows'. */
static vec gathered(const sheet *s, size_t i, const double *field)
{
    real values[LANES] = {0};
    read_run((const char *)field, LOSS_FLOAT64, sizeof(shard_record),
             smaller(LANES, s->part.rows - i), values);
    return load(values);
}

static int64_t best_class(const sheet *s, size_t i)
{
    const shard_record *best = record_of(s, 0, i);
    for (size_t shard = 1; shard < shard_of(s->plan)->shards; shard++) {
        const shard_record *next = record_of(s, shard, i);
        if (next->maximum > best->maximum ||
            (next->maximum == best->maximum && next->best_class < best->best_class))
            best = next;
    }
    const double index = best->best_class;
    return index >= 0 && index < (double)s->plan->batch.vocabulary ? (int64_t)index : 0;
}

/* Moving a shard's peak up by `rise` scales its exponentials, and lengthens its distances. */
static void merge_rows(const sheet *s, size_t i, statistics *x)
{
    const plan *p = s->plan;
    const size_t shards = shard_of(p)->shards;
    vec maximum = splat(-INFINITY);
    for (size_t shard = 0; shard < shards; shard++)
        maximum = max(maximum, gathered(s, i, &record_of(s, shard, i)->maximum));
    const vec peak = peak_of(p, maximum);

    accumulator rest = {0}, mass = {0}, distance = {0};
    accumulator uniform_mass = {0}, uniform_distance = {0}, unmasked = {0};
    vec ones = splat(-1);
    for (size_t shard = 0; shard < shards; shard++) {
        const shard_record *r = record_of(s, shard, i);
        const vec rise = below_peak(peak, peak_of(p, gathered(s, i, &r->maximum)));
        const vec e = vexp2(rise * splat(-LOG2_E * p->parameters.inverse_temperature));
        const vec other = only(not_equal(e, splat(1)), e);
        ones += e - other;
        add_block(&rest, mul_add(gathered(s, i, &r->rest), e, other));
        const vec q = gathered(s, i, &r->target_mass);
        add_block(&mass, q);
        add_block(&distance, gathered(s, i, &r->target_distance) + times(q, rise));
        if (!smooths_rows(p))
            continue;
        const vec w = gathered(s, i, &r->uniform_mass);
        add_block(&uniform_mass, w);
        add_block(&uniform_distance, gathered(s, i, &r->uniform_distance) +
                                         times(w / splat((double)p->batch.vocabulary), rise));
        add_block(&unmasked, gathered(s, i, &r->unmasked));
    }
    add_block(&rest, ones);
    put_column(x->softmax.peak, i, peak);
    put_column(x->softmax.rest, i, lane_totals(&rest));
    put_column(x->target.mass, i, lane_totals(&mass));
    put_column(x->target_distance, i, lane_totals(&distance));
    put_column(x->uniform_mass, i, lane_totals(&uniform_mass));
    put_column(x->uniform_distance, i, lane_totals(&uniform_distance));
    put_column(x->unmasked, i, lane_totals(&unmasked));
}

void merge_statistics(const sheet *s, statistics *x)
{
    FOR_ROWS (i, s)
        merge_rows(s, i, x);
    for (size_t i = 0; wants_best_class(s->plan) && i < s->part.rows; i++)
        x->best_class[i] = best_class(s, i);
}
