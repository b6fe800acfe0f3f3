/* Products that go to the caller's GEMM. It takes A and B in the type that they may be rounded to,
 * and C in the compute type. Where a matrix has another, the product goes in slices, which pass
 * through the scratch. */
#include "families/linear/pipeline.h"
#include "runtime/cpu.h"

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

static bool describe(const product *given, loss_gemm_job *job)
{
    const product p = leading_dimension(given->c, given->m, given->n) ? *given : flipped(*given);
    *job = (loss_gemm_job){.size = sizeof *job,
                           .type = p.a.type,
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

static int operand_type(const model *m, const product *p)
{
    return p->rounding == m->x.type ? p->rounding : m->type;
}

static bool needs_copies(const model *m, const product *p)
{
    return p->a.type != operand_type(m, p) || p->b.type != operand_type(m, p) ||
           p->c.type != m->type;
}

bool loss_linear_suits_gemm(const model *m, const product *p)
{
    if (needs_copies(m, p) && smaller(smaller(p->m, p->n), p->k) <= THIN_ROWS)
        return false;
    return p->n > 1 && describe(p, &(loss_gemm_job){0});
}

static loss_status run_gemm(const model *m, const product *p)
{
    loss_gemm_job job;
    describe(p, &job);
    loss_cpu_restore_mode(m->caller_mode);
    const int result = m->job->gemm(m->job->gemm_context, &job);
    loss_cpu_enter_kernel_mode();
    return result
               ? FAIL(LOSS_GEMM_FAILED, NULL, "gemm returned %d for m = %zu, n = %zu and k = %zu",
                      result, job.m, job.n, job.k)
               : LOSS_OK;
}

/* The matrix itself if it has the type, and otherwise a copy that keeps its orientation. */
static view converted(const model *m, view from, size_t rows, size_t columns, int type, char *space)
{
    if (from.type == type)
        return from;
    const bool flips = !view_is_class_major(&from);
    transfer t = flips ? (transfer){{0}, transposed(from), columns, rows, 1}
                       : (transfer){{0}, from, rows, columns, 1};
    t.to = matrix_at(space, loss_type_size(type), t.rows * loss_type_size(type), type);
    loss_linear_transfer(m, t);
    return flips ? transposed(t.to) : t.to;
}

typedef struct delivery {
    const model *model;
    const product *whole;
    block slice;
    view sums;
} delivery;

static void deliver_rows(void *context, size_t begin, size_t end)
{
    const delivery *d = context;
    const block rows = {d->slice.first_row + begin, end - begin, d->slice.first_class,
                        d->slice.classes};
    d->model->kernels->deliver(d->whole, &rows, corner(d->sums, begin, 0));
}

/* The space has three squares of this side: for C, A and B. */
static loss_status multiply_slice(const model *m, const product *whole, block slice, char *space,
                                  size_t side)
{
    char *copies = space + side * side * m->size;
    const int type = operand_type(m, whole);
    const size_t copy_bytes = side * side * loss_type_size(type);
    const bool stages = whole->c.type != m->type;
    product p = {stages ? matrix_at(space, slice.classes * m->size, m->size, m->type)
                        : corner(whole->c, slice.first_row, slice.first_class),
                 .m = slice.rows, .n = slice.classes, .adds = whole->adds && !stages};
    for (size_t k = 0; k < whole->k; k += side, p.adds = true) {
        p.k = smaller(side, whole->k - k);
        p.a = converted(m, corner(whole->a, slice.first_row, k), p.m, p.k, type, copies);
        p.b = converted(m, corner(whole->b, k, slice.first_class), p.k, p.n, type,
                        copies + copy_bytes);
        TRY(run_gemm(m, &p));
    }
    if (stages)
        loss_linear_parallel_for(m, p.m, deliver_rows, &(delivery){m, whole, slice, p.c});
    return LOSS_OK;
}

loss_status loss_linear_call_gemm(const pipeline *p, const product *given)
{
    const model *m = p->model;
    if (!needs_copies(m, given))
        return run_gemm(m, given);
    const product whole = view_is_class_major(&given->c) ? flipped(*given) : *given;
    const size_t cells = p->product_bytes / (m->size + 2 * loss_type_size(operand_type(m, &whole)));
    const size_t side = (size_t)sqrt((double)cells) / CACHE_LINE * CACHE_LINE;
    for (size_t i = 0; i < whole.m; i += side)
        for (size_t j = 0; j < whole.n; j += side) {
            const block slice = {i, smaller(side, whole.m - i), j, smaller(side, whole.n - j)};
            TRY(multiply_slice(m, &whole, slice, p->scratch + p->product_space, side));
        }
    return LOSS_OK;
}
