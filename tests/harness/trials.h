/* Trials, and results that are known, as Check tests. */
#ifndef TESTS_TRIALS_H
#define TESTS_TRIALS_H

#include <stdio.h>

#include "harness/suite.h"
#include "harness/trial.h"

/* Runs a shape with `count` seeds, or in quick mode a quarter of them, and a pool for the threads.
 * With LOSS_TEST_WORST set, it prints the worst errors as shares of their bounds. */
static inline void run_trials(trial_body *body, const size_t n[3], size_t count)
{
    static const loss_type types[] = {LOSS_FLOAT32, LOSS_FLOAT64, LOSS_FLOAT32, LOSS_BFLOAT16,
                                      LOSS_FLOAT64, LOSS_FLOAT32, LOSS_FLOAT16};
    loss_pool *pool = NULL;
    REQUIRE_OK(loss_pool_create(2, &pool));
    trial t = {.extent = {n[0], n[1], n[2]},
               .parallel_for = loss_pool_parallel_for,
               .parallel_context = pool};
    for (size_t i = 0; i < (quick() ? (count + 3) / 4 : count); i++) {
        t.type = types[i % COUNT(types)];
        t.seed = i + 1000 * (n[0] + n[1] + n[2]);
        run_trial(body, &t);
        REQUIRE(!t.fault[0], "%s", t.fault);
    }
    loss_pool_destroy(pool);
    if (getenv("LOSS_TEST_WORST"))
        printf("%zu x %zu x %zu: %.2f, %.2f\n", n[0], n[1], n[2], t.worst[0], t.worst[1]);
}

/* Takes a trial's exponent in small steps through the underflow and the overflow of its
 * exponential, and of that one's square and square root. */
static inline void sweep_trials(trial_body *body, size_t a, size_t b, size_t c, loss_type type)
{
    const type_traits *limits = traits(type);
    const double ends[] = {log(limits->smallest * limits->epsilon), log(limits->smallest),
                           log(limits->largest)};
    trial t = {type, {a, b, c}};
    for (size_t i = 0; i < 3 * COUNT(ends); i++)
        for (int step = -128; step < 128; step += quick() ? 16 : 1, t.seed++) {
            t.exponent = ldexp(ends[i / 3], (int)(i % 3) - 1) + step / 32.0;
            run_trial(body, &t);
            REQUIRE(!t.fault[0], "at the exponent %g, %s", t.exponent, t.fault);
        }
}

/* Each result is within `units` of float's epsilon, relative to the right one. */
static inline void require_near(const float *results, const double *right, size_t count,
                                double units)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(fabs(results[i] - right[i]) <= units * 0x1p-23 * fabs(right[i]),
                "item %zu is %.9g, but should be %.9g", i, results[i], right[i]);
}

#define REQUIRE_NEAR(results, units, ...)                                                        \
    require_near(results, (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__})), \
                 units)
#define REQUIRE_VALUE(value, units, right) REQUIRE_NEAR(&(float){(float)(value)}, units, right)

#define REQUIRE_ERROR(call, status, words)                                                   \
    REQUIRE((call) == (status) && strstr(loss_last_error(), words), "%s gave \"%s\"", #call, \
            loss_last_error())

#endif
