/* Work that goes to the caller's threads or GEMM. */
#include "families/linear/model.h"
#include "runtime/cpu.h"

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

/* A product whose C is cut into rectangles, each of which one thread owns. */
typedef struct slices {
    const model *model;
    const product *whole;
    size_t rows, columns, down;
} slices;

static void multiply_slices(void *context, size_t begin, size_t end)
{
    const slices *s = context;
    for (size_t i = begin; i < end; i++) {
        const size_t row = i % s->down * s->rows;
        const size_t column = i / s->down * s->columns;
        product p = *s->whole;
        p.c = corner(p.c, row, column);
        p.a = corner(p.a, row, 0);
        p.b = corner(p.b, 0, column);
        p.m = smaller(s->rows, p.m - row);
        p.n = smaller(s->columns, p.n - column);
        s->model->kernels->multiply(&p);
    }
}

static void share_product(const model *m, const product *p)
{
    slices s = {m, p, divide_up(p->m, divide_up(p->m, 256)), 256, 0};
    while (s.rows > 48 && divide_up(p->m, s.rows) * divide_up(p->n, s.columns) < 6)
        s.rows = divide_up(s.rows, 2);
    s.down = divide_up(p->m, s.rows);
    loss_linear_share(m, s.down * divide_up(p->n, s.columns), multiply_slices, &s);
}

/* The leading dimension of a row-major matrix, or 0 if it is not one that a BLAS takes. */
static size_t leading_dimension(view v, size_t rows, size_t columns)
{
    const size_t size = loss_type_size(v.type);
    if ((uintptr_t)v.data % size || (columns > 1 && v.class_stride != (ptrdiff_t)size))
        return 0;
    if (rows == 1)
        return columns;
    return v.row_stride >= (ptrdiff_t)(columns * size) ? (size_t)v.row_stride / size : 0;
}

static size_t describe_operand(view v, size_t rows, size_t columns, int32_t *transposes)
{
    const size_t leading = leading_dimension(v, rows, columns);
    *transposes = leading == 0;
    return leading ? leading : leading_dimension(transposed(v), columns, rows);
}

static bool describe_gemm(const product *given, loss_gemm_job *job)
{
    const product p = leading_dimension(given->c, given->m, given->n) ? *given : flipped(*given);
    *job = (loss_gemm_job){.size = sizeof *job,
                           .type = p.c.type,
                           .alpha = 1,
                           .beta = p.adds,
                           .m = p.m,
                           .n = p.n,
                           .k = p.k,
                           .a = p.a.data,
                           .b = p.b.data,
                           .c = p.c.data,
                           .ldc = leading_dimension(p.c, p.m, p.n)};
    job->lda = describe_operand(p.a, p.m, p.k, &job->transpose_a);
    job->ldb = describe_operand(p.b, p.k, p.n, &job->transpose_b);
    return job->lda && job->ldb && job->ldc;
}

loss_status loss_linear_multiply(const model *m, const product *p)
{
    loss_gemm_job job;
    if (p->n == 0)
        return LOSS_OK;
    if (!m->wide) {
        m->kernels->multiply(p);
    } else if (m->uses_gemm && p->n > 1 && describe_gemm(p, &job)) {
        loss_cpu_restore_mode(m->caller_mode);
        const int result = m->job->gemm(m->job->gemm_context, &job);
        loss_cpu_enter_kernel_mode();
        if (result)
            return FAIL(LOSS_GEMM_FAILED, NULL, "gemm returned %d for m = %zu, n = %zu and k = %zu",
                        result, job.m, job.n, job.k);
    } else {
        share_product(m, p);
    }
    return LOSS_OK;
}
