/* Work that goes to the caller's threads. */
#include "families/linear/model.h"
#include "runtime/cpu.h"

#define PIECE_VALUES ((size_t)16384) /* stay in the cache through a transpose */
#define PIECE_GRAIN 16               /* columns, so that a piece has whole cache lines */
#define SHARED_PIECES 8              /* repay waking the threads */

typedef struct shared_task {
    loss_task task;
    void *context;
} shared_task;

static void run_in_kernel_mode(void *context, size_t begin, size_t end)
{
    const shared_task *shared = context;
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    shared->task(shared->context, begin, end);
    loss_cpu_restore_mode(mode);
}

void loss_linear_parallel_for(const model *m, size_t count, loss_task task, void *context)
{
    if (!m->loss.threads.parallel_for || count < 2) {
        task(context, 0, count);
        return;
    }
    loss_cpu_restore_mode(m->caller_mode);
    m->loss.threads.parallel_for(m->loss.threads.context, count, run_in_kernel_mode,
                                 &(shared_task){task, context});
    loss_cpu_enter_kernel_mode();
}

typedef struct counted_task {
    shared_task shared;
    atomic_size_t busy, most_busy;
} counted_task;

static void run_counted(void *context, size_t begin, size_t end)
{
    counted_task *c = context;
    const size_t busy = ++c->busy;
    if (busy > c->most_busy)
        c->most_busy = busy;
    c->shared.task(c->shared.context, begin, end);
    c->busy--;
}

size_t loss_linear_count_threads(const model *m, size_t count, loss_task task, void *context)
{
    counted_task c = {{task, context}};
    loss_linear_parallel_for(m, count, run_counted, &c);
    return c.most_busy;
}

typedef struct queue {
    worker_task *task;
    void *context;
    size_t count;
    atomic_size_t next;
} queue;

static void take_tasks(void *context, size_t begin, size_t end)
{
    queue *q = context;
    for (size_t i; begin < end && (i = atomic_fetch_add(&q->next, 1)) < q->count;)
        q->task(q->context, i, begin);
}

void loss_linear_run_on_workers(const model *m, size_t count, size_t workers, worker_task *task,
                                void *context)
{
    loss_linear_parallel_for(m, smaller(count, workers), take_tasks,
                             &(queue){task, context, count});
}

typedef struct shared_transfer {
    const linear_kernels *kernels;
    const transfer *whole;
    size_t width; /* of a piece */
} shared_transfer;

static void transfer_pieces(void *context, size_t begin, size_t end)
{
    const shared_transfer *s = context;
    const transfer *t = s->whole;
    for (size_t j = begin * s->width; j < end * s->width; j += s->width) {
        const size_t count = smaller(s->width, t->columns - j);
        if (t->from.data)
            s->kernels->transfer(corner(t->to, 0, j), corner(t->from, 0, j), t->rows, count,
                                 t->scale, t->adds);
        else
            s->kernels->clear(&t->to, &(block){0, t->rows, j, count});
    }
}

void loss_linear_transfer(const model *m, transfer t)
{
    shared_transfer s = {m->kernels, &t, t.columns};
    if (t.rows * t.columns >= SHARED_PIECES * PIECE_VALUES)
        s.width = round_up(divide_up(PIECE_VALUES, t.rows), PIECE_GRAIN);
    loss_linear_parallel_for(m, divide_up(t.columns, s.width), transfer_pieces, &s);
}
