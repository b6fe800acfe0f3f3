#include "kernels/pointwise/halves.h"

#include "core/routes.h"

#define HALF sizeof(uint16_t)
#define STEP (4 * LANES) /* values: two pairs of vectors, with a sum for each vector */

_Static_assert(REAL_TYPE != LOSS_FLOAT32 || HALVES == LANES, "halves widen to one vector");

typedef uint32_t words __attribute__((vector_size(sizeof(vec))));

typedef union pair {
    vec value[2];
    words bits[2];
    float floats[2 * sizeof(vec) / sizeof(float)];
} pair;

/* Of bfloat16, one vector takes the words' low halves and the other their high ones. */
INLINE pair load_pair(const char *from, int type)
{
    pair x;
    if (type == LOSS_FLOAT16) {
        widen_halves(from, x.floats);
        widen_halves(from + HALVES * HALF, x.floats + HALVES);
    } else {
        words both;
        memcpy(&both, from, sizeof both);
        x.bits[0] = both << 16;
        x.bits[1] = both & 0xFFFF0000U;
    }
    return x;
}

/* Rounds to nearest even in the high half, unless it is NaN. */
INLINE words rounded(words bits) { return bits + 0x7FFF + (bits >> 16 & 1); }

INLINE void store_pair(char *to, int type, pair x)
{
    if (type == LOSS_FLOAT16) {
        narrow_halves(x.floats, to);
        narrow_halves(x.floats + HALVES, to + HALVES * HALF);
    } else {
        const words both = rounded(x.bits[0]) >> 16 | (rounded(x.bits[1]) & 0xFFFF0000U);
        memcpy(to, &both, sizeof both);
    }
}

/* Sums r^2, and writes r times `slope`. */
INLINE vec sum_squares(int type, const char *z, const char *t, char *gradient, size_t count,
                       vec slope)
{
    accumulator total = {0};
    for (size_t i = 0; i < count;) {
        vec sum[4] = {0};
        for (const size_t end = smaller(count, i + SUM_BLOCK * STEP); i < end; i += STEP)
#pragma GCC unroll 2
            for (size_t k = 0; k < 4; k += 2) {
                const size_t at = (i + k * LANES) * HALF;
                pair x = load_pair(z + at, type);
                const pair y = load_pair(t + at, type);
#pragma GCC unroll 2
                for (size_t j = 0; j < 2; j++) {
                    const vec r = x.value[j] - y.value[j];
                    sum[k + j] = mul_add(r, r, sum[k + j]);
                    x.value[j] = r * slope;
                }
                if (gradient)
                    store_pair(gradient + at, type, x);
            }
        add_block(&total, (sum[0] + sum[1]) + (sum[2] + sum[3]));
    }
    return lane_totals(&total);
}

static bool has_plain_halves(const batch *b)
{
    const int type = b->array[PREDICTION].type;
    if ((type != LOSS_BFLOAT16 && type != LOSS_FLOAT16) || b->classes != 1 || b->in_place ||
        (b->roles & ~ROLE_BIT(GRADIENT)) != (ROLE_BIT(PREDICTION) | ROLE_BIT(TARGET)))
        return false;
    for (unsigned roles = b->roles; roles;) {
        const view *v = &b->array[take_role(&roles)];
        if (v->type != type || v->row_stride != HALF || v->even_rows != SIZE_MAX || v->adds)
            return false;
    }
    return true;
}

void take_squared_halves(const plan *p, block *b, term_sum *total)
{
    if (REAL_TYPE != LOSS_FLOAT32 || LANES == 1 || b->rows < STEP ||
        (p->loss->id != ID_mse && p->loss->id != ID_half_squared_error) ||
        !has_plain_halves(&p->batch) || !route_is_wanted(ROUTE_HALVES, true))
        return;
    const lane factor = p->loss->id == ID_mse ? 1 : 0.5F;
    const vec slope =
        splat(plan_reciprocal(p)) * splat(p->parameters.gradient_scale) * (2 * factor);
    const view *array = p->batch.array;
    const char *z = view_at(&array[PREDICTION], b->first_row, 0);
    const char *t = view_at(&array[TARGET], b->first_row, 0);
    char *gradient = plan_has(p, GRADIENT) ? view_at(&array[GRADIENT], b->first_row, 0) : NULL;
    const size_t count = b->rows / STEP * STEP;
    const vec sum = array[PREDICTION].type == LOSS_FLOAT16
                        ? sum_squares(LOSS_FLOAT16, z, t, gradient, count, slope)
                        : sum_squares(LOSS_BFLOAT16, z, t, gradient, count, slope);
    if (any(is_not_finite(slope)) || !try_to_add(total, factor * sum))
        return;
    b->first_row += count;
    b->rows -= count;
    route_was_taken(ROUTE_HALVES);
}
