/* Threads and alignment never change a bit, whoever calls and from wherever. */
#include "harness/suite.h"

#include <fenv.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

static const struct {
    loss_id id;
    feature_set features;
    size_t classes, inner;
} batches[] = {
    {ID_binary_cross_entropy_with_logits, HARD_TARGETS, 1, 1},
    {ID_mse, ROW_WEIGHTS, 3, 1},
    {ID_softmax_cross_entropy, LABELS | IGNORED_ROWS | CLASS_WEIGHTS, 10, 1},
    {ID_softmax_cross_entropy, LABELS, 1000, 1},
    {ID_softmax_cross_entropy, CLASS_WEIGHTS | SOFTCAP | DIRECTED, 21, 50},
    {ID_kl_divergence_with_logits, 0, 100, 1},
    {ID_softmax_binary_cross_entropy, LABELS, 70, 1},
    {ID_nll, LABELS, 10, 1},
    {ID_softmax, DIRECTED, 100, 1},
};

/* Large enough for several chunks. */
static problem batch(size_t i)
{
    const size_t inner = batches[i].inner;
    const size_t outer = (quick() ? 70000 : 200000) / batches[i].classes / inner;
    return problem_random(&losses[batches[i].id], real_type(i), outer * inner, batches[i].classes,
                          batches[i].features, i);
}

/* Whether a new call of the same problem gives the same bits, with this gap and on this pool. */
static bool matches(const call *first, size_t gap, loss_pool *pool)
{
    layout l = first->layout;
    l.gap = gap;
    call *c = call_new(first->problem, &l);
    if (pool)
        use_pool(&c->options, pool);
    const bool same =
        call_run(c) == LOSS_OK && grids_have_same_bits(first->buffer, c->buffer, ARRAYS);
    release_from(c);
    return same;
}

TEST_EACH(any_thread_count_gives_the_same_bits, quick() ? 1 : COUNT(batches))
{
    const size_t threads[] = {3, 1, 2, 7};
    problem p = batch(_i);
    call *serial = run(&p, (layout){batches[_i].inner, .outputs = _i % 2 ? 0 : FIRST_ORDER});
    const size_t *tasks = use_backwards_loop(&p.options);
    ck_assert(matches(serial, 0, NULL));
    ck_assert_uint_gt(*tasks, 1);
    for (size_t i = 0; i < (quick() ? 1 : COUNT(threads)); i++)
        ck_assert(matches(serial, 0, pool_of(threads[i])));
}

enum { MOST_MEMBERS = 4, TEAM_RUNS = 3 };

typedef struct member {
    loss_pool *team;
    size_t index, count;
    call **calls;
    pthread_t thread;
} member;

static loss_status run_call(void *c) { return call_run(c); }

static void *enter_team(void *context)
{
    member *m = context;
    for (size_t i = 0; i < TEAM_RUNS; i++)
        REQUIRE(loss_team_run(m->team, m->index, m->count, run_call, m->calls[i]) ==
                    (i == 1 ? LOSS_INVALID_ARGUMENT : LOSS_OK),
                "member %zu has the wrong status in run %zu", m->index, i);
    return NULL;
}

/* Runs follow each other with no barrier between them, and the second one fails. */
TEST_EACH(a_team_gives_the_same_bits_and_one_status, 2)
{
    problem p = batch(2 * (size_t)_i);
    const layout l = {.outputs = FIRST_ORDER};
    call *serial = run(&p, l);
    loss_pool *team = NULL;
    REQUIRE_OK(loss_team_create(MOST_MEMBERS, &team));
    for (size_t count = MOST_MEMBERS; count > 0 && !skipped(count, 2); count--) {
        call *calls[TEAM_RUNS];
        for (size_t i = 0; i < TEAM_RUNS; i++) {
            calls[i] = call_new(&p, &l);
            use_pool(&calls[i]->options, team);
        }
        calls[1]->job.classes = 0;
        member members[MOST_MEMBERS];
        for (size_t k = count; k--;) {
            members[k] = (member){team, k, count, calls};
            members[k].thread = start_thread(enter_team, &members[k]);
        }
        for (size_t k = 0; k < count; k++)
            pthread_join(members[k].thread, NULL);
        ck_assert(grids_have_same_bits(serial->buffer, calls[0]->buffer, ARRAYS));
        ck_assert(grids_have_same_bits(serial->buffer, calls[2]->buffer, ARRAYS));
    }
    /* Outside a run, nobody helps. */
    ck_assert(matches(serial, 0, team));
    loss_pool_destroy(team);
}

TEST_EACH(any_alignment_gives_the_same_bits, LOSS_COUNT)
{
    const size_t gaps[] = {1, 4, 8, 24, 32};
    for (size_t i = 0; i < 4 && !skipped(_i, 4); i++) {
        problem p =
            problem_random(&losses[_i], real_type(i), quick() ? 2 : 23, i & 2 ? 71 : 5, 0, i);
        call *aligned = run(&p, (layout){.outputs = i % 3 ? FIRST_ORDER : 0});
        for (size_t k = 0; k < COUNT(gaps); k++)
            REQUIRE(matches(aligned, gaps[k], NULL), "%s, gap %zu", p.loss->name, gaps[k]);
    }
}

TEST(small_jobs_stay_on_the_calling_thread)
{
    problem p = problem_random(losses, LOSS_FLOAT32, 8, 1, 0, 1);
    const size_t *tasks = use_backwards_loop(&p.options);
    run(&p, (layout){0});
    ck_assert_uint_eq(*tasks, 0);
}

/* Whichever thread meets bad data, the caller hears of the first. */
TEST(a_workers_error_reaches_the_caller)
{
    problem p = batch(0);
    p.input[TARGET].data[40000] = p.input[TARGET].data[p.rows - 1] = 2;
    loss_pool *pool = pool_of(3);
    for (size_t i = 0; i < (quick() ? 1 : 4); i++) {
        call *c = call_new(&p, &(layout){.outputs = BIT(GRADIENT), .overwritten = i / 2});
        i % 2 ? (void)use_backwards_loop(&c->options) : use_pool(&c->options, pool);
        REQUIRE_BAD_DATA(call_run(c), "40000");
        ck_assert(call_kept_inputs(c));
    }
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
    loss_pool_destroy(NULL);
}

typedef struct caller {
    const call *serial;
    loss_pool *pool;
    size_t number;
} caller;

/* Fails once in a way of its own, computes, and then still has its own message. */
static void *call_repeatedly(void *context)
{
    caller *me = context;
    const int64_t label = 770 + (int64_t)me->number;
    const loss_status status =
        loss_softmax_ce_f32(1, 2, (float[2]){0}, &label, &(double){0}, NULL, NULL);
    for (int i = 0; i < (quick() ? 1 : 4); i++)
        REQUIRE(matches(me->serial, 0, me->pool), "%s: caller %zu", me->serial->problem->loss->name,
                me->number);
    REQUIRE_BAD_DATA(status, ((char[]){'7', '7', (char)('0' + me->number), 0}));
    return NULL;
}

static void run_callers(const problem *p, layout l, size_t count)
{
    call *serial = run(p, l);
    loss_pool *pool = pool_of(count);
    caller callers[4];
    pthread_t threads[4];
    for (size_t i = 0; i < count; i++) {
        callers[i] = (caller){serial, pool, i};
        threads[i] = start_thread(call_repeatedly, &callers[i]);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

TEST(concurrent_callers_share_a_pool)
{
    problem p = batch(quick() ? 0 : 3);
    run_callers(&p, (layout){.outputs = FIRST_ORDER}, quick() ? 2 : 4);
}

TEST_EACH(a_stack_of_128_kb_is_enough, LOSS_COUNT)
{
    const objective *l = &losses[_i];
    for (size_t i = 0; i < 4 && !skipped(_i, 11); i++) {
        problem p = problem_random(l, real_type(i), i & 2 ? 2 : 40, i & 2 ? 700 : 9,
                                   ~(LABELS | IGNORED_ROWS), i);
        run_callers(&p, layout_arranged(2, SCATTERED), 1);
        problem_release(&p);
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
TEST_EACH(the_pool_works_after_fork, quick() ? 1 : 2)
{
    problem p = batch(0);
    loss_pool *pool = pool_of(3);
    use_pool(&p.options, pool);
    call *parent = run(&p, (layout){.outputs = BIT(VALUE)});
    /* No thread may be starting or ending at the fork: it could hold a lock of AddressSanitizer's
     * allocator, which Clang 14 does not release in the child. */
    atomic_size_t arrived = 0;
    loss_pool_parallel_for(pool, 3, await_three_threads, &arrived);
    pthread_t thread = {0};
    busy = stop = false;
    if (_i)
        thread = start_thread(keep_busy, pool);
    while (_i && !busy)
        sched_yield();
    for (int i = 0; i < (_i ? 8 : 1); i++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(120);
            const bool same = matches(parent, 0, pool);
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
    for (size_t i = 0; i < 2 * LOSS_COUNT; i++) {
        problem p = problem_random(&losses[i / 2], real_type(i), 3, 5, EXTREME, i);
        call *c = call_new(&p, &(layout){0});
        const int rounding = i % 3 ? FE_TONEAREST : FE_TOWARDZERO;
        fesetround(rounding);
        const unsigned before = floating_point_mode();
        REQUIRE_OK(call_run(c));
        REQUIRE(floating_point_mode() == before && fegetround() == rounding, "%s", p.loss->name);
        fesetround(FE_TONEAREST);
        problem_release(&p);
    }
}
