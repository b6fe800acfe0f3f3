/* What the tests of losses share, with each other and with the fuzzer. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "core/routes.h"
#include "harness/harness.h"
#include "harness/test.h"

#include <pthread.h>

#define SOFTMAX_CE OBJECTIVE(softmax_cross_entropy)

/* Two arguments: an array of these items, and their count. */
#define LIST(type, ...) (const type[]){__VA_ARGS__}, COUNT(((const type[]){__VA_ARGS__}))

extern const loss_options summed;

/* The two types of arithmetic, in turn. */
loss_type real_type(size_t index);

/* ---- Problems ---- */

void require_no_fault(const char *fault);
/* A new call, which has run and succeeded. */
call *run(const problem *p, layout l);
/* Runs the call, and judges it. */
void require_right(call *c, const answer *exact);
/* Judges the problem in each layout, and releases it. */
void verify_against(problem p, answer exact, const layout *layouts, size_t count);
/* The same by the reference's own answer. */
void verify_in(problem p, const layout *layouts, size_t count);
/* The same for each set of outputs that has a loop of its own. */
void verify(problem p, size_t inner);

/* ---- Calls written by hand ---- */

/* A job without outputs. As in the typed calls, the target of SOFTMAX_CE is a list of labels. */
loss_job job_of(const objective *l, size_t outer, size_t classes, loss_input prediction,
                const void *target);
double value_of(loss_job job, const loss_options *options);

/* Each result is within `units` of float's epsilon, relative to the right one. */
void require_near(const float *results, const double *right, size_t count, double units);
#define REQUIRE_NEAR(results, units, ...) require_near(results, LIST(double, __VA_ARGS__), units)
#define REQUIRE_VALUE(value, units, right) REQUIRE_NEAR(&(float){(float)(value)}, units, right)

/* A call has given the wanted status, and a message with these words. */
void require_error(loss_status status, loss_status wanted, const char *words);
#define REQUIRE_INVALID(call, words) require_error(call, LOSS_INVALID_ARGUMENT, words)
#define REQUIRE_BAD_DATA(call, words) require_error(call, LOSS_INVALID_DATA, words)
/* Sets the test's `job` to its `good` one, with a change that the entry point must refuse. */
#define REQUIRE_REFUSED(entry, change, words) \
    (job = good, (void)(change), REQUIRE_INVALID(entry(&job, NULL), words))

/* ---- Threads ---- */

/* It is released like memory. */
loss_pool *pool_of(size_t threads);
void use_pool(loss_options *options, loss_pool *pool);
/* A loop that runs one task at a time, last first. Returns where it counts them. */
const size_t *use_backwards_loop(loss_options *options);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

/* On a stack of 128 kB, or twice that for a sanitizer's padding. */
pthread_t start_thread(void *(*body)(void *), void *context);

/* ---- Routes ---- */

/* Whether the kernels in use have several lanes, as some routes need. */
bool has_vectors(void);
/* Forces a route on the calls that follow, or bars it; route_ran says whether one of them took it,
 * and ends that. */
void steer_route(route_id id, bool forced);
bool route_ran(route_id id);
/* Judges the problem with the route barred and then forced, and says whether it ran. */
bool verify_route(route_id id, const problem *p, const layout *l);

#endif
