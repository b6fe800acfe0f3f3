/* From sums to terms and slopes, a cell to a lane. With N = I + smooth / 2, E = alpha FP + beta FN
 * and D = N + E, a term is E / D, and its gradient by p is ((1 - t) alpha N - t (beta N + E)) /
 * D^2. If the errors are squared, it is (2 alpha N (p - t) - t E) / D^2. */
#include "core/kahan.h"
#include "kernels/overlap/table.h"
#include "simd/sum.h"

#if LOSS_REAL_BITS == 64

/* A mean is 0 if its weights are. */
static double reciprocal(double divisor) { return divisor == 0 ? 0 : fmin(1 / divisor, DBL_MAX); }

/* slope share, for a share that is not negative. The slope of a class that is hardly predicted may
 * be larger than the kernels can add, so the product saturates at `most`. It goes beyond that only
 * for a share larger than a loss scaler's. */
INLINE vec saturated(vec slope, vec share, vec most)
{
    const vec room = min(share, splat(1)) * max(share * 0x1p-32, splat(1));
    return only(is_nonzero(share), min(slope * share, most * room));
}

finisher VARIANT(finish_cells);
void VARIANT(finish_cells)(const plan *p, cell_table cells, const double *whole, means *to)
{
    const loss_dice_job job = *(const loss_dice_job *)p->job;
    const double scale = p->parameters.gradient_scale;
    const double sign = scale < 0 ? -1 : 1;
    const double per_term = whole ? reciprocal(whole[TERMS_DIVISOR]) : 0;
    const double per_entropy = whole ? reciprocal(whole[ENTROPY_DIVISOR]) : 0;
    const double by_absent = job.squared ? 2 * job.alpha : job.alpha;
    const double by_present = job.squared ? 0 : job.beta;
    const vec most = splat((p->kernels->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX) / 8);
    const size_t excluded = job.exclude_background ? cells.background : 0;
    const size_t pitch = cells.pitch;
    accumulator parts[MEAN_PARTS] = {0};
    for (size_t i = 0; i < pitch; i += LANES) {
        real *cell = cells.lines + i;
        const vec intersection = load(cell + INTERSECTION * pitch);
        const vec false_positives = load(cell + FALSE_POSITIVES * pitch);
        const vec false_negatives = load(cell + FALSE_NEGATIVES * pitch);
        const mask occurs = is_nonzero(intersection + false_negatives);
        const vec n = intersection + job.smooth / 2;
        const vec e = job.alpha * false_positives + job.beta * false_negatives;
        const vec d = n + e;
        /* D = 0 is a true 0/0, unless alpha FP underflowed. */
        const vec term =
            choose(is_nonzero(d), e / d, only(is_nonzero(false_positives), splat(job.alpha != 0)));

        const vec class_weight = load(cells.weights + i);
        vec weight = job.skip_absent ? only(occurs, class_weight) : class_weight;
        if (i < excluded)
            weight = choose(first_lanes(excluded - i), splat(0), weight);
        add(&parts[TERMS_SUM], times(weight, term), i / LANES);
        add(&parts[TERMS_DIVISOR], weight, i / LANES);
        if (job.ce_weight != 0) {
            const vec mass = times(class_weight, load(cell + ENTROPY_WEIGHT * pitch));
            add(&parts[ENTROPY_SUM],
                only(is_nonzero(mass), class_weight * load(cell + ENTROPY * pitch)), i / LANES);
            add(&parts[ENTROPY_DIVISOR], mass, i / LANES);
        }
        if (!whole)
            continue;

        const vec inverse = only(is_nonzero(d), min(1 / d, splat(DBL_MAX)));
        const vec overlap = n * inverse;
        const vec share = weight * per_term * fabs(scale);
        const vec present = only(occurs, (by_present * overlap + term) * inverse);
        store(cell + ABSENT_SLOPE * pitch,
              sign * saturated(by_absent * overlap * inverse, share, most));
        store(cell + PRESENT_SLOPE * pitch, -sign * saturated(present, share, most));
        store(cell + ENTROPY_SLOPE * pitch, class_weight * per_entropy * job.ce_weight * scale);
        store(cell + CELL_TERM * pitch, term);
    }
#pragma GCC unroll 4
    for (int j = 0; j < MEAN_PARTS; j++)
        add_compensated(to->part + j, to->compensation + j, grand_total(&parts[j]));
}

#endif
