/* Work that goes to the caller's threads. */
#include "families/linear/wide.h"
#include "runtime/cpu.h"

#define SHARED_VALUES ((size_t)1 << 16) /* that repay a task */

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

void loss_linear_share(const model *m, size_t count, loss_task task, void *context)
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

typedef struct shared_transfer {
    const model *model;
    view to, from;
    size_t lines, length, together;
    bool adds;
} shared_transfer;

static void transfer_lines(void *context, size_t begin, size_t end)
{
    const shared_transfer *t = context;
    const size_t first = begin * t->together;
    t->model->kernels->transfer(corner(t->to, first, 0), corner(t->from, first, 0),
                                smaller(end * t->together, t->lines) - first, t->length, 1,
                                t->adds);
}

void loss_linear_transfer(const model *m, view to, view from, size_t rows, size_t columns,
                          bool adds)
{
    if (!m->wide || rows * columns < 2 * SHARED_VALUES) {
        m->kernels->transfer(to, from, rows, columns, 1, adds);
        return;
    }
    shared_transfer t = view_is_class_major(&to)
                            ? (shared_transfer){m, transposed(to), transposed(from), columns, rows}
                            : (shared_transfer){m, to, from, rows, columns};
    t.adds = adds;
    t.together = divide_up(SHARED_VALUES, t.length);
    loss_linear_share(m, divide_up(t.lines, t.together), transfer_lines, &t);
}
