/* Finishes a table of cells, whose sums may have any size. */
#include "kernels/overlap/finish.h"

#if LOSS_REAL_BITS == 64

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
    finishing f = start_finishing(p, whole);
    const double sign = f.per_term < 0 ? -1 : 1;
    const vec most = splat((p->kernels->type == LOSS_FLOAT32 ? FLT_MAX : DBL_MAX) / 8);
    const vec of_underflow = splat(job_of(p)->alpha != 0);
    const size_t excluded = job_of(p)->exclude_background ? cells.background : 0;
    const size_t pitch = cells.pitch;
    for (size_t i = 0; i < pitch; i += LANES) {
        real *cell = cells.lines + i;
        vec sum[CELL_SUMS];
#pragma GCC unroll 8
        for (size_t j = 0; j < CELL_SUMS; j++)
            sum[j] = j < ENTROPY || f.has_entropy ? load(cell + j * pitch) : splat(0);
        const quotient q = quotient_of(&f, sum);
        /* D = 0 is a true 0/0, unless alpha FP underflowed. */
        const vec term = choose(is_nonzero(q.d), q.e / q.d,
                                only(is_nonzero(sum[FALSE_POSITIVES]), of_underflow));
        const vec class_weight = load(cells.weights + i);
        const vec weight =
            add_cells(&f, q, term, sum, class_weight, excluded - smaller(i, excluded), i / LANES);
        if (!whole)
            continue;

        const slopes size =
            slopes_of(&f, q, term, only(is_nonzero(q.d), min(1 / q.d, splat(DBL_MAX))));
        const vec share = weight * fabs(f.per_term);
        store(cell + ABSENT_SLOPE * pitch, sign * saturated(size.absent, share, most));
        store(cell + PRESENT_SLOPE * pitch, -sign * saturated(size.present, share, most));
        store(cell + ENTROPY_SLOPE * pitch, class_weight * f.per_entropy);
        store(cell + CELL_TERM * pitch, term);
    }
    end_finishing(&f, to);
}

#endif
