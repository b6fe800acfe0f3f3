/* Threads and alignment never change a bit, whoever calls and from wherever. */
#include "harness/suite.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

static const struct {
    loss_function function;
    loss_activation activation;
    feature_set features;
    size_t classes, inner;
} batches[] = {
    {LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID, HARD_TARGETS, 1, 1},
    {LOSS_SQUARED_ERROR, LOSS_IDENTITY, ROW_WEIGHTS, 3, 1},
    {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX, LABELS | IGNORED_ROWS | CLASS_WEIGHTS, 10, 1},
    {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX, LABELS, 1000, 1},
    {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX, CLASS_WEIGHTS | SOFTCAP | DIRECTED, 21, 50},
    {LOSS_KL_DIVERGENCE, LOSS_SOFTMAX, 0, 100, 1},
    {LOSS_BINARY_CROSS_ENTROPY, LOSS_SOFTMAX, LABELS, 70, 1},
    {LOSS_NLL, LOSS_IDENTITY, LABELS, 10, 1},
    {0, LOSS_SOFTMAX, DIRECTED, 100, 1},
};

/* Large enough for several chunks. */
static problem batch(size_t i)
{
    const size_t inner = batches[i].inner;
    const size_t outer = (quick() ? 70000 : 200000) / batches[i].classes / inner;
    return problem_random(find_loss(batches[i].function, batches[i].activation), real_type(i),
                          outer * inner, batches[i].classes, batches[i].features, i);
}

static call *run(const problem *p, layout l, loss_parallel_for parallel_for, void *context)
{
    call *c = call_new(p, &l);
    c->options.parallel_for = parallel_for;
    c->options.parallel_context = context;
    REQUIRE_OK(call_run(c));
    return c;
}

static bool matches(const call *serial, call *other)
{
    const bool same = calls_have_same_bits(serial, other);
    call_free(other);
    return same;
}

static loss_pool *pool_of(size_t threads)
{
    loss_pool *pool = NULL;
    REQUIRE_OK(loss_pool_create(threads, &pool));
    return pool;
}

/* One task at a time, last first. Counts the tasks. */
static void backwards(void *tasks, size_t count, loss_task task, void *task_context)
{
    *(size_t *)tasks += count;
    while (count--)
        task(task_context, count, count + 1);
}

TEST_EACH(any_thread_count_gives_the_same_bits, COUNT(batches))
{
    const size_t threads[] = {3, 1, 2, 7};
    if (skipped(_i, COUNT(batches)))
        return;
    problem p = batch(_i);
    const layout l = {batches[_i].inner, .outputs = _i % 2 ? 0 : BIT(VALUE) | BIT(GRADIENT)};
    call *serial = run(&p, l, NULL, NULL);
    size_t tasks = 0;
    ck_assert(matches(serial, run(&p, l, backwards, &tasks)));
    ck_assert_uint_gt(tasks, 1);
    for (size_t i = 0; i < (quick() ? 1 : COUNT(threads)); i++) {
        loss_pool *pool = pool_of(threads[i]);
        ck_assert(matches(serial, run(&p, l, loss_pool_parallel_for, pool)));
        loss_pool_destroy(pool);
    }
    call_free(serial);
    problem_free(&p);
}

enum { MOST_MEMBERS = 4, TEAM_RUNS = 3 };

typedef struct member {
    loss_pool *team;
    size_t index, count;
    call **calls;
    loss_status status[TEAM_RUNS];
    pthread_t thread;
} member;

static loss_status run_call(void *c) { return call_run(c); }

static void *enter_team(void *context)
{
    member *m = context;
    for (size_t i = 0; i < TEAM_RUNS; i++)
        m->status[i] = loss_team_run(m->team, m->index, m->count, run_call, m->calls[i]);
    return NULL;
}

/* Runs follow each other with no barrier between them, and the second one fails. */
TEST_EACH(a_team_gives_the_same_bits_and_one_status, 2)
{
    problem p = batch(2 * (size_t)_i);
    const layout l = {.outputs = BIT(VALUE) | BIT(GRADIENT)};
    call *serial = run(&p, l, NULL, NULL);
    loss_pool *team = NULL;
    REQUIRE_OK(loss_team_create(MOST_MEMBERS, &team));
    for (size_t count = MOST_MEMBERS; count > 0 && !skipped(count, 2); count--) {
        call *calls[TEAM_RUNS];
        for (size_t i = 0; i < TEAM_RUNS; i++) {
            calls[i] = call_new(&p, &l);
            calls[i]->options.parallel_for = loss_pool_parallel_for;
            calls[i]->options.parallel_context = team;
        }
        calls[1]->job.classes = 0;
        member members[MOST_MEMBERS];
        for (size_t k = count; k--;) {
            members[k] = (member){team, k, count, calls};
            ck_assert_int_eq(pthread_create(&members[k].thread, NULL, enter_team, &members[k]), 0);
        }
        for (size_t k = 0; k < count; k++) {
            pthread_join(members[k].thread, NULL);
            for (size_t i = 0; i < TEAM_RUNS; i++)
                ck_assert_int_eq(members[k].status[i], i == 1 ? LOSS_INVALID_ARGUMENT : LOSS_OK);
        }
        call_free(calls[1]);
        ck_assert(matches(serial, calls[0]));
        ck_assert(matches(serial, calls[2]));
    }
    /* Outside a run, nobody helps. */
    ck_assert(matches(serial, run(&p, l, loss_pool_parallel_for, team)));
    loss_pool_destroy(team);
    call_free(serial);
    problem_free(&p);
}

TEST_EACH(any_alignment_gives_the_same_bits, COUNT(losses))
{
    const size_t gaps[] = {1, 4, 8, 24, 32};
    for (size_t i = 0; i < 4 && !skipped(_i, 4); i++) {
        problem p =
            problem_random(&losses[_i], real_type(i), quick() ? 2 : 23, i & 2 ? 71 : 5, 0, i);
        layout l = {.outputs = i % 3 ? BIT(VALUE) | BIT(GRADIENT) : 0};
        call *aligned = run(&p, l, NULL, NULL);
        for (size_t k = 0; k < COUNT(gaps); k++) {
            l.gap = gaps[k];
            REQUIRE(matches(aligned, run(&p, l, NULL, NULL)), "%s, gap %zu", p.loss->name, l.gap);
        }
        call_free(aligned);
        problem_free(&p);
    }
}

TEST(small_jobs_stay_on_the_calling_thread)
{
    problem p = problem_random(losses, LOSS_FLOAT32, 8, 1, 0, 1);
    size_t tasks = 0;
    call_free(run(&p, (layout){0}, backwards, &tasks));
    ck_assert_uint_eq(tasks, 0);
    problem_free(&p);
}

/* Whichever thread meets bad data, the caller hears of the first. */
TEST(a_workers_error_reaches_the_caller)
{
    problem p = batch(0);
    p.input[TARGET].data[40000] = p.input[TARGET].data[p.rows - 1] = 2;
    loss_pool *pool = pool_of(3);
    for (size_t i = 0; i < (quick() ? 1 : 4); i++) {
        call *c = call_new(&p, &(layout){.outputs = BIT(GRADIENT), .overwritten = i / 2});
        c->options.parallel_for = i % 2 ? backwards : loss_pool_parallel_for;
        c->options.parallel_context = i % 2 ? (void *)&(size_t){0} : pool;
        ck_assert_int_eq(call_run(c), LOSS_INVALID_DATA);
        REQUIRE(strstr(loss_last_error(), "40000"), "%s", loss_last_error());
        ck_assert(call_kept_inputs(c));
        call_free(c);
    }
    loss_pool_destroy(pool);
    problem_free(&p);
}

/* ---- The pool -------------------------------------------------------------------------------- */

typedef struct visits {
    atomic_int count[1000];
    loss_pool *again; /* a pool to call from inside a task */
} visits;

static bool covers(loss_pool *pool, size_t count, loss_pool *again);

static void visit(void *context, size_t begin, size_t end)
{
    visits *v = context;
    for (size_t i = begin; i < end; i++)
        v->count[i] += !v->again || covers(v->again, 3, NULL);
}

static bool covers(loss_pool *pool, size_t count, loss_pool *again)
{
    visits v = {.again = again};
    loss_pool_parallel_for(pool, count, visit, &v);
    bool once = true;
    for (size_t i = 0; i < COUNT(v.count); i++)
        once &= v.count[i] == (i < count);
    return once;
}

TEST_EACH(the_pool_runs_each_index_once, 3)
{
    loss_pool *pool = pool_of(1 + 2 * (size_t)_i);
    for (size_t count = 0; count <= 1000; count += count < 9 ? 1 : quick() ? 991 : 7)
        REQUIRE(covers(pool, count, NULL), "%zu tasks", count);
    usleep(20000); /* long enough for the workers to fall asleep */
    ck_assert(covers(pool, 9, pool));
    loss_pool_destroy(pool);
    loss_pool_destroy(NULL);
}

typedef struct caller {
    const call *serial;
    loss_pool *pool;
    size_t number;
    bool passed;
} caller;

/* Fails once in a way of its own, computes, and then still has its own message. */
static void *call_repeatedly(void *context)
{
    caller *me = context;
    const int64_t label = 770 + (int64_t)me->number;
    me->passed = loss_softmax_ce_f32(1, 2, (float[2]){0}, &label, &(double){0}, NULL, NULL) ==
                 LOSS_INVALID_DATA;
    for (int i = 0; i < (quick() ? 1 : 4); i++)
        me->passed &= matches(me->serial, run(me->serial->problem, me->serial->layout,
                                              loss_pool_parallel_for, me->pool));
    me->passed &=
        strstr(loss_last_error(), (char[]){'7', '7', (char)('0' + me->number), 0}) != NULL;
    return NULL;
}

static void run_callers(const problem *p, layout l, size_t count)
{
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    ck_assert_int_eq(pthread_attr_setstacksize(&small_stack, 128 << 10), 0);
    call *serial = run(p, l, NULL, NULL);
    loss_pool *pool = pool_of(count);
    caller callers[4];
    pthread_t threads[4];
    for (size_t i = 0; i < count; i++) {
        callers[i] = (caller){serial, pool, i};
        ck_assert_int_eq(pthread_create(&threads[i], &small_stack, call_repeatedly, &callers[i]),
                         0);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        REQUIRE(callers[i].passed, "%s: caller %zu", p->loss->name, i);
    }
    loss_pool_destroy(pool);
    call_free(serial);
    pthread_attr_destroy(&small_stack);
}

TEST(concurrent_callers_share_a_pool)
{
    problem p = batch(quick() ? 0 : 3);
    run_callers(&p, (layout){.outputs = BIT(VALUE) | BIT(GRADIENT)}, quick() ? 2 : 4);
    problem_free(&p);
}

TEST_EACH(a_stack_of_128_kb_is_enough, COUNT(losses))
{
    const objective *l = &losses[_i];
    for (size_t i = 0; i < 4 && !skipped(_i, 11); i++) {
        problem p = problem_random(l, real_type(i), i & 2 ? 2 : 40, i & 2 ? 700 : 9,
                                   applicable(l, ~(LABELS | IGNORED_ROWS)), i);
        run_callers(&p, layout_arranged(2, SCATTERED), 1);
        problem_free(&p);
    }
}

#ifndef _WIN32 /* which cannot fork */
#include <sys/wait.h>

static atomic_bool busy, stop;

static void *keep_busy(void *pool)
{
    busy = true;
    while (!stop && covers(pool, 100, NULL))
        continue;
    return NULL;
}

static void await_three_threads(void *context, size_t begin, size_t end)
{
    atomic_size_t *arrived = context;
    for (*arrived += end - begin; *arrived < 3;)
        sched_yield();
}

/* With an idle pool, and with one that another thread is using. */
TEST_EACH(the_pool_works_after_fork, 2)
{
    if (skipped(_i, 2))
        return;
    problem p = batch(0);
    const layout l = {.outputs = BIT(VALUE)};
    loss_pool *pool = pool_of(3);
    call *parent = run(&p, l, loss_pool_parallel_for, pool);
    /* No thread may be starting or ending at the fork: it could hold a lock of AddressSanitizer's
     * allocator, which Clang 14 does not release in the child. */
    atomic_size_t arrived = 0;
    loss_pool_parallel_for(pool, 3, await_three_threads, &arrived);
    pthread_t thread;
    busy = stop = false;
    if (_i)
        ck_assert_int_eq(pthread_create(&thread, NULL, keep_busy, pool), 0);
    while (_i && !busy)
        sched_yield();
    for (int i = 0; i < (_i ? 8 : 1); i++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(120);
            const bool same = matches(parent, run(&p, l, loss_pool_parallel_for, pool));
            loss_pool_destroy(pool);
            _exit(!same);
        }
        int status = -1;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert_int_eq(status, 0);
    }
    stop = true;
    if (_i)
        pthread_join(thread, NULL);
    ck_assert(covers(pool, 100, NULL));
    loss_pool_destroy(pool);
    call_free(parent);
    problem_free(&p);
}
#endif

/* ---- The floating-point mode ----------------------------------------------------------------- */

static unsigned floating_point_mode(void)
{
    volatile float tiny = 0x1p-126F;
    volatile float half = tiny / 2;
    volatile float subnormal = 0x1p-127F;
    volatile float third = 1.0F;
    third /= 3;
    return (half == 0) | (subnormal * 4 == 0) << 1 | (third * 3.0 < 1) << 2;
}

TEST(the_floating_point_mode_is_kept)
{
    for (size_t i = 0; i < 2 * COUNT(losses); i++) {
        problem p = problem_random(&losses[i / 2], real_type(i), 3, 5, EXTREME, i);
        call *c = call_new(&p, &(layout){0});
        const int rounding = i % 3 ? FE_TONEAREST : FE_TOWARDZERO;
        fesetround(rounding);
        const unsigned before = floating_point_mode();
        REQUIRE_OK(call_run(c));
        REQUIRE(floating_point_mode() == before && fegetround() == rounding, "%s", p.loss->name);
        fesetround(FE_TONEAREST);
        call_free(c);
        problem_free(&p);
    }
}
