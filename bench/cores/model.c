/* A lent parallel-for runs the tasks one by one, and times each and the serial work between. Then
 * each loop's tasks go, in order, to the core that is free first. Waking a core is taken to be
 * free, and memory to be as fast for each as it is for one. */
#include "model.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

#include "families/linear/model.h"

#define MOST_CORES 64
#define MOST_STEPS ((size_t)1 << 20)
#define REPEATS 5

/* A task, or the serial work before a loop or the call's end. */
typedef struct step {
    double seconds; /* the least of all repeats */
    size_t cores;   /* that a task's loop can use; 0 for serial work */
} step;

static struct {
    step steps[MOST_STEPS];
    size_t count, cores;
    bool is_first_repeat;
    double clock;
} trace;

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory) {
        perror("loss-cores");
        exit(EXIT_FAILURE);
    }
    return memory;
}

void require_ok(loss_status status)
{
    if (status != LOSS_OK) {
        (void)fprintf(stderr, "loss-cores: %s\n", loss_last_error());
        exit(EXIT_FAILURE);
    }
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static void end_step(size_t cores)
{
    const double seconds = now() - trace.clock;
    if (trace.count == MOST_STEPS) {
        (void)fputs("loss-cores: the job has too many tasks\n", stderr);
        exit(EXIT_FAILURE);
    }
    step *s = &trace.steps[trace.count++];
    *s = (step){trace.is_first_repeat ? seconds : fmin(s->seconds, seconds), cores};
    trace.clock = now();
}

static void timed_for(void *context, size_t count, loss_task task, void *task_context)
{
    (void)context;
    end_step(0);
    for (size_t i = 0; i < count; i++) {
        task(task_context, i, i + 1);
        end_step(trace.cores);
    }
}

/* ---- What one thread cannot show. The linker puts these in place of the library's. ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(loss_linear_run_on_workers) __wrap_loss_linear_run_on_workers;
__typeof__(loss_linear_threads) __wrap_loss_linear_threads;

/* The first worker would take every task. */
void __wrap_loss_linear_run_on_workers(const model *m, size_t count, size_t workers,
                                       worker_task *task, void *context)
{
    (void)m;
    end_step(0);
    for (size_t i = 0; i < count; i++) {
        task(context, i, 0);
        end_step(smaller(trace.cores, workers));
    }
}

/* The count would be 1. */
size_t __wrap_loss_linear_threads(const model *m)
{
    (void)m;
    return trace.cores;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* ---- The schedule ---- */

static estimate schedule(void)
{
    estimate e = {0};
    double free_at[MOST_CORES] = {0};
    for (const step *s = trace.steps; s < trace.steps + trace.count; s++) {
        e.work += s->seconds;
        if (s->cores == 0) {
            e.loops += s > trace.steps;
            e.serial += s->seconds;
            e.seconds += s->seconds;
            for (size_t i = 0; i < MOST_CORES; i++)
                free_at[i] = e.seconds;
            continue;
        }
        size_t first = 0;
        for (size_t i = 1; i < s->cores; i++)
            first = free_at[i] < free_at[first] ? i : first;
        free_at[first] += s->seconds;
        e.seconds = fmax(e.seconds, free_at[first]);
    }
    return e;
}

estimate time_on_cores(job_runner *run, void *job, size_t cores)
{
    loss_options options = LOSS_INIT(loss_options);
    options.parallel_for = cores > 1 ? timed_for : NULL;
    trace.cores = smaller(cores, MOST_CORES);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        trace.is_first_repeat = repeat == 0;
        trace.count = 0;
        trace.clock = now();
        require_ok(run(job, &options));
        end_step(0);
    }
    return schedule();
}
