/* Logarithms and exponentials against libm's long double, in the mode in which kernels run. */
#include "lanes.h"
#include "simd/hyperbolic.h"
#include "simd/math.h"

#ifdef __x86_64__
#include <xmmintrin.h>
static void flush_to_zero(bool on) { _MM_SET_FLUSH_ZERO_MODE(on ? _MM_FLUSH_ZERO_ON : 0); }
#else
static void flush_to_zero(bool on) { (void)on; }
#endif

#define LEAST BY_TYPE(FLT_TRUE_MIN, DBL_TRUE_MIN)
#define LAST_EXPONENT BY_TYPE(87, 708)

static vec vtanh(vec a) { return hyperbolic_of(a, vexp(-a)).tanh; }
static vec vsech(vec a) { return hyperbolic_of(a, vexp(-a)).sech; }
static long double sechl(long double a) { return 1 / coshl(a); }

/* The arguments run geometrically. An ULP is at most epsilon times the value. */
static const struct {
    const char *name;
    vec (*function)(vec);
    long double (*exact)(long double);
    double first, last, epsilons;
} functions[] = {
#define FUNCTION(name) #name, name
    {FUNCTION(vexp), expl, 1e-9, LAST_EXPONENT, 1},
    {FUNCTION(vexp), expl, -1e-9, -LAST_EXPONENT, 1},
    {FUNCTION(vexp2), exp2l, 1e-9, LAST_EXPONENT, 1},
    {FUNCTION(exp_nonpositive), expl, -1e-9, -LAST_EXPONENT, 1},
    {FUNCTION(exp2_nonpositive), exp2l, -1e-9, -LAST_EXPONENT, 1},
    {FUNCTION(vlog_precise), logl, REAL_MIN, REAL_MAX / 2, 1},
    {FUNCTION(vlog_precise), logl, 0.5, 2, 1},
    {FUNCTION(vlog), logl, REAL_MIN, REAL_MAX / 2, 3.5},
    {FUNCTION(vlog), logl, 0.5, 2, 3.5},
    {FUNCTION(vlog_of_input), logl, LEAST, 16 * REAL_MIN, 3.5},
    {FUNCTION(vlog_of_input), logl, REAL_MIN, REAL_MAX / 2, 3.5},
    {FUNCTION(vlog1p), log1pl, 1e-30, 1e6, 4},
    {FUNCTION(vlog1p), log1pl, -1e-30, -0.5, 4},
    {FUNCTION(vtanh), tanhl, 1e-12, 40, 4},
    {FUNCTION(vsech), sechl, 1e-12, 40, 4},
};

/* Not inlined, so that the arithmetic stays between the changes of mode. */
static __attribute__((noinline)) void apply(vec (*volatile function)(vec), const real *x, real *y)
{
    flush_to_zero(true);
    store(y, function(load(x)));
    flush_to_zero(false);
}

TEST_EACH(errors_are_within_their_bounds, sizeof functions / sizeof *functions)
{
    const size_t count = quick() ? 256 : 16384;
    const long double first = functions[_i].first, span = logl(functions[_i].last / first);
    for (size_t n = 0; n < count; n += LANES) {
        real x[LANES], y[LANES];
        for (size_t i = 0; i < LANES; i++)
            x[i] = (lane)(first * expl(span * (long double)(n + i) / (long double)count));
        apply(functions[_i].function, x, y);
        for (size_t i = 0; i < LANES; i++) {
            const long double exact = functions[_i].exact(x[i]);
            REQUIRE(fabsl(y[i] - exact) <= functions[_i].epsilons * EPSILON * fabsl(exact),
                    "%s(%a) is %a, not %La, in %s", functions[_i].name, x[i], y[i], exact,
                    TYPE_NAME);
        }
    }
}

TEST(limits_are_exact)
{
    static const struct {
        const char *name;
        vec (*function)(vec);
        double x, y;
    } limits[] = {
        {FUNCTION(vexp), 0, 1},
        {FUNCTION(vexp), -INFINITY, 0},
        {FUNCTION(vexp), 1000, INFINITY},
        {FUNCTION(vexp), NAN, NAN},
        {FUNCTION(vexp2), 10, 1024},
        {FUNCTION(exp_nonpositive), 0, 1},
        {FUNCTION(exp_nonpositive), -1e30, 0},
        {FUNCTION(exp_nonpositive), -INFINITY, 0},
        {FUNCTION(exp_nonpositive), NAN, NAN},
        {FUNCTION(exp2_nonpositive), 0, 1},
        {FUNCTION(exp2_nonpositive), -INFINITY, 0},
        {FUNCTION(exp2_nonpositive), NAN, NAN},
        {FUNCTION(vlog), 1, 0},
        {FUNCTION(vlog), INFINITY, INFINITY},
        {FUNCTION(vlog_of_input), 0, -INFINITY},
        {FUNCTION(vlog_of_input), -1, NAN},
        {FUNCTION(vlog_of_input), NAN, NAN},
        {FUNCTION(vlog1p), 0, 0},
        {FUNCTION(vlog1p), INFINITY, INFINITY},
        {FUNCTION(vtanh), INFINITY, 1},
    };
    for (size_t k = 0; k < sizeof limits / sizeof *limits; k++) {
        real x[LANES], y[LANES];
        store(x, splat(limits[k].x));
        apply(limits[k].function, x, y);
        require_same(y[k % LANES], limits[k].y, limits[k].name);
    }
}
