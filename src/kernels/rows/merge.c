/* Softmax cross-entropy's statistics, on their way between shards. */
#include "kernels/convert.h"
#include "kernels/rows/cross_entropy.h"

#define RECORD ((ptrdiff_t)(LOSS_SHARD_STATISTICS * sizeof(double)))

void save_statistics(const sheet *s, const int64_t *best)
{
    const plan *p = s->plan;
    for (size_t i = 0; i < s->part.rows; i++) {
        double *record = p->scanned + (s->part.first_row + i) * LOSS_SHARD_STATISTICS;
        for (statistic k = MAXIMUM; k <= TARGET_SUM; k++) {
            const bool scanned =
                k <= TARGET_DISTANCE || (k == TARGET_SUM ? weighs_targets(p) : smooths(p));
            record[k] = scanned ? s->column[k][i] : 0;
        }
        record[BEST_CLASS] = best ? (double)best[i] : -1;
    }
}

INLINE const double *record_of(const sheet *s, size_t shard, size_t i)
{
    return gathered_record(s->plan, shard, s->part.first_row + i);
}

/* One shard's statistic for the rows from i on. */
static vec gathered(const sheet *s, size_t shard, size_t i, statistic k)
{
    real values[LANES] = {0};
    read_run((const char *)(record_of(s, shard, i) + k), LOSS_FLOAT64, RECORD,
             smaller(LANES, s->part.rows - i), values);
    return load(values);
}

static int64_t best_class(const sheet *s, size_t i)
{
    const double *best = record_of(s, 0, i);
    for (size_t shard = 1; shard < s->plan->shards; shard++) {
        const double *next = record_of(s, shard, i);
        if (next[MAXIMUM] > best[MAXIMUM] ||
            (next[MAXIMUM] == best[MAXIMUM] && next[BEST_CLASS] < best[BEST_CLASS]))
            best = next;
    }
    const double index = best[BEST_CLASS];
    return index >= 0 && index < (double)s->plan->vocabulary ? (int64_t)index : 0;
}

/* Moving a shard's peak up by `rise` scales its exponentials, and lengthens its distances. */
void merge_statistics(sheet *s, int64_t *best)
{
    const plan *p = s->plan;
    FOR_ROWS (i, s) {
        vec maximum = splat(-INFINITY);
        for (size_t shard = 0; shard < p->shards; shard++)
            maximum = max(maximum, gathered(s, shard, i, MAXIMUM));
        const vec peak = peak_of(p, maximum);

        accumulator sum[TARGET_SUM + 1] = {0};
        vec ones = splat(-1);
        for (size_t shard = 0; shard < p->shards; shard++) {
            vec x[TARGET_SUM + 1];
            for (statistic k = MAXIMUM; k <= TARGET_SUM; k++)
                x[k] = gathered(s, shard, i, k);
            const vec rise = below_peak(peak, peak_of(p, x[MAXIMUM]));
            const vec e = vexp2(rise * splat(-LOG2_E * p->parameters.inverse_temperature));
            const vec other = only(not_equal(e, splat(1)), e);
            ones += e - other;
            x[REST] = mul_add(x[REST], e, other);
            x[TARGET_DISTANCE] += times(x[TARGET_MASS], rise);
            x[UNIFORM_DISTANCE] += times(x[UNIFORM_MASS] / splat((double)p->vocabulary), rise);
            for (statistic k = REST; k <= TARGET_SUM; k++)
                add_block(&sum[k], x[k]);
        }
        add_block(&sum[REST], ones);
        for (statistic k = REST; k <= TARGET_SUM; k++)
            put_column(s, k, i, lane_totals(&sum[k]));
        put_column(s, PEAK, i, peak);
    }
    for (size_t i = 0; best && i < s->part.rows; i++)
        best[i] = best_class(s, i);
}
