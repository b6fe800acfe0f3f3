/* Work that goes to the caller's threads. */
#include "families/linear/model.h"
#include "runtime/cpu.h"

#define PIECE_BYTES (64 * KB)    /* some microseconds, and a transpose stays in the cache */
#define SHARED_PIECES 8          /* repay waking the threads */
#define PIECE_GRAIN ((size_t)16) /* columns, so that a transfer's piece has whole cache lines */
#define MANY_LINES 256           /* of a matrix, that are enough pieces for the threads */

typedef struct shared_task {
    loss_task task;
    void *context;
    atomic_size_t *most_busy;
    atomic_size_t busy;
} shared_task;

static void run_in_kernel_mode(void *context, size_t begin, size_t end)
{
    shared_task *shared = context;
    const size_t busy = ++shared->busy;
    if (shared->most_busy && busy > *shared->most_busy)
        *shared->most_busy = busy;
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    shared->task(shared->context, begin, end);
    loss_cpu_restore_mode(mode);
    shared->busy--;
}

void loss_linear_parallel_for(const model *m, size_t count, loss_task task, void *context)
{
    if (!m->loss.threads.parallel_for || count < 2) {
        task(context, 0, count);
        return;
    }
    loss_cpu_restore_mode(m->caller_mode);
    m->loss.threads.parallel_for(m->loss.threads.context, count, run_in_kernel_mode,
                                 &(shared_task){task, context, m->most_busy});
    loss_cpu_enter_kernel_mode();
}

size_t loss_linear_threads(const model *m) { return *m->most_busy; }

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

typedef struct pieces {
    loss_task task;
    void *context;
    size_t count, length; /* in items */
} pieces;

static void run_pieces(void *context, size_t begin, size_t end)
{
    const pieces *p = context;
    p->task(p->context, begin * p->length, smaller(end * p->length, p->count));
}

void loss_linear_share(const model *m, size_t count, size_t item_bytes, loss_task task,
                       void *context)
{
    pieces p = {task, context, count, divide_up(PIECE_BYTES, larger(item_bytes, 1))};
    if (count / p.length >= SHARED_PIECES)
        loss_linear_parallel_for(m, divide_up(count, p.length), run_pieces, &p);
    else if (count > 0)
        task(context, 0, count);
}

static void clear_bytes(void *memory, size_t begin, size_t end)
{
    memset((char *)memory + begin, 0, end - begin);
}

void loss_linear_clear(const model *m, char *memory, size_t bytes)
{
    loss_linear_share(m, bytes, 1, clear_bytes, memory);
}

typedef struct shared_transfer {
    const linear_kernels *kernels;
    transfer whole;
} shared_transfer;

static void transfer_columns(void *context, size_t begin, size_t end)
{
    const shared_transfer *s = context;
    const transfer *t = &s->whole;
    const size_t last = smaller(end * PIECE_GRAIN, t->columns);
    const size_t width = round_up(divide_up(PIECE_BYTES / sizeof(float), t->rows), PIECE_GRAIN);
    for (size_t j = begin * PIECE_GRAIN; j < last; j += width) {
        const size_t count = smaller(width, last - j);
        if (t->from.data)
            s->kernels->transfer(corner(t->to, 0, j), corner(t->from, 0, j), t->rows, count,
                                 t->scale, t->adds);
        else
            s->kernels->clear(&t->to, &(block){0, t->rows, j, count});
    }
}

void loss_linear_transfer(const model *m, transfer t)
{
    if (t.rows >= MANY_LINES && (t.columns == 1 || !view_is_class_major(&t.to)))
        t = (transfer){transposed(t.to), transposed(t.from), t.columns, t.rows, t.scale, t.adds};
    if (t.rows > 0)
        loss_linear_share(m, divide_up(t.columns, PIECE_GRAIN), PIECE_GRAIN * t.rows * m->size,
                          transfer_columns, &(shared_transfer){m->kernels, t});
}
