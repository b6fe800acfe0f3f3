/* A small thread pool. Each thread has a share of a job's range, the same from call to call so that
 * its data stays in its cache, and helps with the other shares when its own is done. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/status.h"
#include "runtime/cpu.h"

#define MOST_THREADS 1024 /* a larger count is taken for a mistake */
#define SPINS 4000        /* about 100 microseconds, before a thread sleeps or yields */
#define BITES 8           /* in a share, so that other threads can help with one that is late */

typedef struct member {
    _Alignas(64) atomic_size_t next; /* of its share */
    size_t end;
    loss_pool *pool;
    pthread_t thread;
} member;

struct loss_pool {
    size_t threads, started; /* both count the caller, who is member 0 */
    pid_t process;           /* where the workers live: after a fork, they must be started again */
    _Atomic pid_t user;      /* the process of the caller being served, or 0 */
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_size_t sleepers;
    atomic_bool closing;

    /* A team's run ends, and `runs` counts it, when its call is over and all have entered. */
    bool is_team;
    size_t most_threads;
    atomic_size_t entered, runs;
    loss_status status;

    /* A job is open while `round` is odd. Its caller returns once it is shut and nobody is inside.
     */
    _Alignas(64) atomic_size_t round;
    atomic_size_t inside;
    loss_task task;
    void *task_context;
    size_t bite;
    member members[];
};

static void work(loss_pool *pool, size_t self)
{
    for (size_t i = 0; i < pool->threads; i++) {
        member *m = &pool->members[(self + i) % pool->threads];
        for (size_t begin; (begin = atomic_fetch_add(&m->next, pool->bite)) < m->end;)
            pool->task(pool->task_context, begin,
                       m->end - begin < pool->bite ? m->end : begin + pool->bite);
    }
}

static void help(loss_pool *pool, size_t round, size_t self)
{
    pool->inside++;
    if (round % 2 && pool->round == round)
        work(pool, self);
    pool->inside--;
}

static void wait_a_turn(size_t turns_so_far)
{
    if (turns_so_far < SPINS)
        loss_cpu_relax();
    else
        sched_yield();
}

static size_t await_round(loss_pool *pool, size_t last)
{
    for (int i = 0; i < SPINS && pool->round == last; i++)
        loss_cpu_relax();
    if (pool->round == last) {
        pthread_mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (pool->round == last && !pool->closing)
            pthread_cond_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        pthread_mutex_unlock(&pool->mutex);
    }
    return pool->round;
}

static void *serve(void *argument)
{
    member *self = argument;
    loss_pool *pool = self->pool;
    for (size_t round = 0; !pool->closing;) {
        round = await_round(pool, round);
        help(pool, round, (size_t)(self - pool->members));
    }
    return NULL;
}

static void wake_workers(loss_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

/* Returns pthread_create's error. Workers leave signals to the host's threads. */
static int start_workers(loss_pool *pool)
{
    pool->process = getpid();
    pool->round = 0;
    pool->inside = 0;
    pool->sleepers = 0;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);

    const signal_mask before = loss_block_signals();
    int error = 0;
    for (pool->started = 1; pool->started < pool->threads && !error && !pool->is_team;
         pool->started += !error) {
        member *m = &pool->members[pool->started];
        m->pool = pool;
        error = pthread_create(&m->thread, NULL, serve, m);
    }
    loss_restore_signals(&before);
    return error;
}

static loss_status create(size_t threads, bool is_team, loss_pool **pool)
{
    if (!pool)
        return REFUSE("pool", "is NULL");
    *pool = NULL;
    if (threads < 1 || threads > MOST_THREADS)
        return REFUSE("threads", "is %zu, but must be from 1 to %d", threads, MOST_THREADS);
    const size_t bytes = sizeof(loss_pool) + threads * sizeof(member);
    loss_pool *made = loss_allocate(bytes);
    if (!made)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "no memory for a pool of %zu threads", threads);
    memset(made, 0, bytes);
    made->threads = made->most_threads = threads;
    made->is_team = is_team;
    const int error = start_workers(made);
    if (error) {
        loss_pool_destroy(made);
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not start a pool of %zu threads: %s", threads,
                    strerror(error));
    }
    *pool = made;
    return LOSS_OK;
}

loss_status loss_pool_create(size_t threads, loss_pool **pool)
{
    return create(threads, false, pool);
}

loss_status loss_team_create(size_t most_threads, loss_pool **team)
{
    return create(most_threads, true, team);
}

void loss_pool_destroy(loss_pool *pool)
{
    if (pool && pool->process == getpid()) {
        pool->closing = true;
        wake_workers(pool);
        for (size_t i = 1; i < pool->started; i++)
            pthread_join(pool->members[i].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->mutex);
    }
    loss_release(pool);
}

static void run_job(loss_pool *pool, size_t count, loss_task task, void *task_context)
{
    pool->task = task;
    pool->task_context = task_context;
    pool->bite = count / (BITES * pool->threads) + 1;
    for (size_t i = 0, begin = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->members[i].next, begin, memory_order_relaxed);
        begin += count / pool->threads + (i < count % pool->threads);
        pool->members[i].end = begin;
    }
    pool->round++;
    if (pool->sleepers)
        wake_workers(pool);
    work(pool, 0);
    pool->round++;
    for (size_t i = 0; pool->inside; i++)
        wait_a_turn(i);
}

void loss_pool_parallel_for(void *pool, size_t count, loss_task task, void *task_context)
{
    loss_pool *own = pool;
    const pid_t process = getpid();
    /* A user from another process was cut off by a fork. */
    if (!own || count < 2 || atomic_exchange(&own->user, process) == process) {
        if (count > 0)
            task(task_context, 0, count);
        return;
    }
    if (own->process != process)
        (void)start_workers(own); /* with fewer workers, the others take their shares */
    run_job(own, count, task, task_context);
    own->user = 0;
}

static loss_status lead_team(loss_pool *team, size_t count, loss_status (*call)(void *),
                             void *context)
{
    team->threads = count;
    const loss_status status = call(context);
    for (size_t i = 0; team->entered < count - 1; i++)
        wait_a_turn(i);
    team->status = status; /* by now, all have read the last run's */
    team->entered = 0;
    team->runs++;
    return status;
}

static loss_status follow_team(loss_pool *team, size_t index)
{
    const size_t run = team->runs;
    team->entered++;
    for (size_t turns = 0, helped = 0; team->runs == run; turns++) {
        const size_t round = team->round;
        if (round != helped && team->runs == run) {
            help(team, round, index);
            helped = round;
            turns = 0;
        }
        wait_a_turn(turns);
    }
    return team->status;
}

loss_status loss_team_run(loss_pool *team, size_t index, size_t count,
                          loss_status (*call)(void *context), void *context)
{
    if (!team || !team->is_team)
        return REFUSE("team", "is not from loss_team_create");
    if (!call)
        return REFUSE("call", "is NULL");
    if (index >= count || count > team->most_threads)
        return REFUSE("index", "is %zu and count %zu, but the team is for up to %zu threads", index,
                      count, team->most_threads);
    return index == 0 ? lead_team(team, count, call, context) : follow_team(team, index);
}
