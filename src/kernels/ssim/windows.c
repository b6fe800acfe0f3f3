/* With u a tap's mean less the centre's, and v its variance, the window's variance is
 *
 *     E[v + u^2] - E[u]^2.
 *
 * The centre has u = 0, so this loses at most the centre's weight as a factor, however bright and
 * flat the image is. */
#include "kernels/ssim/windows.h"

#define ABREAST ((size_t)4) /* vectors that share each tap's weight and offsets */
#define FOR_ABREAST(j, n) _Pragma("GCC unroll 4") for (size_t j = 0; (j) < (n); (j)++)

INLINE void average_moments_at(window w, moments from, bool has_variance, size_t i, size_t width,
                               moments to)
{
    vec centre[ABREAST], sum[ABREAST], squares[ABREAST];
    FOR_ABREAST(j, width)
    {
        const ptrdiff_t at = w.offset[w.radius] + (ptrdiff_t)(i + j * LANES);
        centre[j] = load(from.mean + at);
        sum[j] = splat(0);
        squares[j] = has_variance ? splat(w.weight[w.radius]) * load(from.variance + at) : splat(0);
    }
    for (size_t k = 0; k < w.radius; k++) {
        const vec weight = splat(w.weight[k]);
        FOR_ABREAST(j, width)
        {
            const ptrdiff_t before = w.offset[k] + (ptrdiff_t)(i + j * LANES);
            const ptrdiff_t after = w.offset[2 * w.radius - k] + (ptrdiff_t)(i + j * LANES);
            const vec a = load(from.mean + before) - centre[j];
            const vec b = load(from.mean + after) - centre[j];
            const vec first =
                has_variance
                    ? mul_add(a, a, load(from.variance + before) + load(from.variance + after))
                    : a * a;
            sum[j] = mul_add(weight, a + b, sum[j]);
            squares[j] = mul_add(weight, mul_add(b, b, first), squares[j]);
        }
    }
    FOR_ABREAST(j, width)
    {
        store(to.mean + i + j * LANES, centre[j] + sum[j]);
        store(to.variance + i + j * LANES, mul_add(-sum[j], sum[j], squares[j]));
    }
}

INLINE void average_moments_of(window w, moments from, bool has_variance, size_t n, moments to)
{
    size_t i = 0;
    for (; i + ABREAST * LANES <= n; i += ABREAST * LANES)
        average_moments_at(w, from, has_variance, i, ABREAST, to);
    for (; i < n; i += LANES)
        average_moments_at(w, from, has_variance, i, 1, to);
}

void average_moments(window w, moments from, size_t n, moments to)
{
    if (from.variance)
        average_moments_of(w, from, true, whole_vectors(n), to);
    else
        average_moments_of(w, from, false, whole_vectors(n), to);
}

INLINE void average_at(window w, const real *from, size_t width, real *to)
{
    vec sum[ABREAST];
    FOR_ABREAST(j, width)
    sum[j] = splat(w.weight[w.radius]) * load(from + w.offset[w.radius] + j * LANES);
    for (size_t k = 0; k < w.radius; k++)
        FOR_ABREAST(j, width)
    sum[j] = mul_add(splat(w.weight[k]),
                     load(from + w.offset[k] + j * LANES) +
                         load(from + w.offset[2 * w.radius - k] + j * LANES),
                     sum[j]);
    FOR_ABREAST(j, width)
    store(to + j * LANES, sum[j]);
}

void average(window w, const real *from, size_t n, real *to)
{
    size_t i = 0;
    for (; i + ABREAST * LANES <= whole_vectors(n); i += ABREAST * LANES)
        average_at(w, from + i, ABREAST, to + i);
    for (; i < n; i += LANES)
        average_at(w, from + i, 1, to + i);
}
