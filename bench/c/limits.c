/* The limits that no loss can beat: moving its bytes, its SLEEF calls, and the multiply-adds. */
#include <sleef.h>
#include <string.h>

#include "baselines.h"

/* SLEEF(exp, u10) names a function of this type and instruction set. */
#if defined(SCALAR) || !(defined(__AVX2__) || defined(__aarch64__))
#define ISA "scalar"
#define BYTES (BITS / 8)
#define SLEEF32(name, error) name##f /* the scalar kernels call libm */
#define SLEEF64(name, error) name
#elif defined(__AVX512F__)
#define ISA "avx512"
#define BYTES 64
#define SLEEF32(name, error) Sleef_##name##f16_##error##avx512f
#define SLEEF64(name, error) Sleef_##name##d8_##error##avx512f
#elif defined(__AVX2__)
#define ISA "avx2"
#define BYTES 32
#define SLEEF32(name, error) Sleef_##name##f8_##error##avx2
#define SLEEF64(name, error) Sleef_##name##d4_##error##avx2
#else
#define ISA "neon"
#define BYTES 16
#define SLEEF32(name, error) Sleef_##name##f4_##error##advsimd
#define SLEEF64(name, error) Sleef_##name##d2_##error##advsimd
#endif
#if BITS == 32
#define SLEEF SLEEF32
#else
#define SLEEF SLEEF64
#endif

#if BYTES == BITS / 8
typedef real vec;
#else
typedef real vec __attribute__((vector_size(BYTES)));
#endif

enum { LANES = BYTES / sizeof(real), TILE = 256 / LANES, CHAINS = 12 };

static double total(const vec *v, size_t count)
{
    vec sum = v[0];
    for (size_t i = 1; i < count; i++)
        sum += v[i];
    real lanes[LANES];
    memcpy(lanes, &sum, sizeof sum);
    double result = 0;
    for (size_t i = 0; i < LANES; i++)
        result += lanes[i];
    return result;
}

static void stream(const batch *b)
{
    const real *restrict z = b->prediction, *restrict t = b->target;
    real *restrict g = b->gradient;
    for (size_t i = 0, n = b->rows * b->classes; i < n; i++)
        g[i] = t ? z[i] - t[i] : -z[i];
    if (b->label) {
        int64_t any = 0;
        for (size_t i = 0; i < b->rows; i++)
            any |= b->label[i];
        g[0] = (real)any;
    }
}

/* `reals` is aligned. The last few are left out. */
static double read_once(const void *reals, size_t count)
{
    const vec *x = reals;
    vec sum[4] = {0};
    for (size_t i = 0; i + 4 <= count / LANES; i += 4)
        for (size_t k = 0; k < 4; k++)
            sum[k] += x[i + k];
    return total(sum, 4);
}

typedef __typeof__(SLEEF(exp, u10)) sleef_function;

static inline void call_on_tile(sleef_function *function, size_t elements, const vec *x, vec *y)
{
    for (size_t i = 0; i < (elements + LANES - 1) / LANES; i++)
        y[i % TILE] = function(x[i % TILE]);
}

static double sleef(sleef_calls elements)
{
    static vec x[TILE], y[TILE];
    if (total(x, 1) == 0)
        for (size_t i = 0; i < TILE; i++)
            x[i] += (real)(i + 1) / (TILE + 1);
    call_on_tile(SLEEF(exp, u10), elements.exp, x, y);
    call_on_tile(SLEEF(exp2, u10), elements.exp2, x, y);
    call_on_tile(SLEEF(log, u35), elements.log, x, y);
    __asm__ volatile("" : : "r"(y) : "memory"); /* SLEEF's functions are const: keep every call */
    return total(y, 1);
}

static double multiply_add(size_t count)
{
    const real factor = 1 / (real)(count + 2);
    vec chain[CHAINS];
    for (size_t k = 0; k < CHAINS; k++)
        chain[k] = (vec){0} + (real)k;
    for (size_t i = 0; i < count / LANES / CHAINS; i++)
#pragma GCC unroll CHAINS
        for (size_t k = 0; k < CHAINS; k++)
            chain[k] = chain[k] * factor + 1;
    return total(chain, CHAINS);
}

extern const textbook_loop TEXTBOOK[LOSS_COUNT][TARGET_KINDS];
const baselines BASELINES = {ISA, sizeof(real), TEXTBOOK, stream, read_once, sleef, multiply_add};
