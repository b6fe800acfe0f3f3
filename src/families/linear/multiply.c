/* Dense products that threads share. C is cut into rectangles and, if those are few, the depth into
 * parts, whose sums are added in order. The cuts follow from the shape alone, so the bits do not
 * depend on which thread takes which task. */
#include "core/routes.h"
#include "families/linear/pipeline.h"

#define MOST_COLUMNS ((size_t)768) /* of a rectangle, whose C then stays in the cache */
#define SHALLOW_ROWS \
    ((size_t)96) /* of one with little depth, whose C is then delivered from the L2 cache */
#define LEAST_SIDE ((size_t)128)   /* of a rectangle that repays copying its operands */
#define LEAST_DEPTH ((size_t)2048) /* of a part that repays its own sums */
#define COLUMN_GRAIN ((size_t)64)  /* whole panels of the packed product */
#define DEPTH_GRAIN ((size_t)256)  /* whole blocks of its depth */
#define ENOUGH_TASKS ((size_t)16)  /* to balance the threads */
#define TASK_WORK 0x1p21           /* multiply-adds, at least: some tens of microseconds */
#define LEAST_SPACE (4 * MB)       /* holds one thread's largest rectangle */
#define MOST_SPACE (22 * MB)       /* with a wide tile, below 128 MiB of scratch */
#define WORK_PER_BYTE 64           /* multiply-adds that repay a byte of fresh memory */

/* Up to so many rows of A, a B of another type costs more to pack than to multiply. */
#define CONVERTED_ROWS 6
#define CONVERTED_LINES ((size_t)8) /* of B, which with those of A fit in the L1 cache */
#define CONVERTED_BYTES (3 * KB)    /* of a line */

typedef struct tasks {
    const model *model;
    product whole;
    size_t rows, columns, depth; /* of a task */
    size_t down, across, parts;
    bool packs, converts, in_pairs, stages;
    char *sums, *spaces; /* of the parts; of the threads */
    size_t sums_bytes, space_bytes;
} tasks;

static double work_of(size_t m, size_t n, size_t k)
{
    return (double)larger(m, THIN_ROWS) * (double)larger(n, THIN_ROWS) * (double)k;
}

/* It never shrinks as rows are added. */
size_t loss_linear_product_bytes(const model *m)
{
    const double bytes =
        work_of(m->rows, m->outputs, larger(m->features, m->job->teacher_features)) / WORK_PER_BYTE;
    return (size_t)fmin(fmax(bytes, LEAST_SPACE), MOST_SPACE) / MB * MB;
}

static size_t even_length(size_t length, size_t most, size_t grain)
{
    return smaller(length, round_up(divide_up(length, divide_up(length, most)), grain));
}

static size_t rectangles(const tasks *t)
{
    return divide_up(t->whole.m, t->rows) * divide_up(t->whole.n, t->columns);
}

static void cut(tasks *t, size_t bytes)
{
    const product *p = &t->whole;
    const size_t wanted = (size_t)fmin(work_of(p->m, p->n, p->k) / TASK_WORK + 1, ENOUGH_TASKS);
    const bool runs_along_depth = p->m <= THIN_ROWS && view_is_class_major(&p->b);
    t->rows = even_length(p->m, p->k <= THIN_ROWS ? SHALLOW_ROWS : PACKED_ROWS, 1);
    t->columns = even_length(p->n, runs_along_depth ? COLUMN_GRAIN : MOST_COLUMNS, COLUMN_GRAIN);

    t->sums_bytes = p->m * pitch_for(p->n * t->model->size);
    const size_t room = (bytes - LEAST_SPACE) * 3 / 4 + MB / 4; /* the rest is for threads */
    const size_t most_parts = larger(smaller(p->k / LEAST_DEPTH, room / t->sums_bytes), 1);
    const size_t parts = smaller(divide_up(wanted, rectangles(t)), most_parts);
    t->depth = round_up(divide_up(p->k, parts), DEPTH_GRAIN);
    t->parts = divide_up(p->k, t->depth);

    while (rectangles(t) * t->parts < wanted && larger(t->rows, t->columns) >= 2 * LEAST_SIDE)
        if (t->columns >= t->rows)
            t->columns = round_up(divide_up(t->columns, 2), COLUMN_GRAIN);
        else
            t->rows = divide_up(t->rows, 2);
    t->down = divide_up(p->m, t->rows);
    t->across = divide_up(p->n, t->columns);
}

static view sums_of(const tasks *t, size_t part)
{
    const model *m = t->model;
    return matrix_at(t->sums + part * t->sums_bytes, pitch_for(t->whole.n * m->size), m->size,
                     m->type);
}

/* B is converted a few lines at a time, as they lie, and multiplied from the cache. */
static void multiply_converted(const model *m, const product *p, char *space)
{
    const bool by_depth = view_is_class_major(&p->b);
    const size_t depth = by_depth ? CONVERTED_BYTES / m->size : CONVERTED_LINES;
    const size_t width = by_depth ? CONVERTED_LINES : CONVERTED_BYTES / m->size;
    const ptrdiff_t stride = by_depth ? p->b.class_stride : p->b.row_stride;
    const view lines = matrix_at(space, pitch_for(CONVERTED_BYTES), m->size, m->type);
    product part = {.a = corner(lines, CONVERTED_LINES, 0),
                    .b = by_depth ? transposed(lines) : lines,
                    .m = p->m};
    for (size_t k = 0; k < p->k; k += depth) {
        part.k = smaller(depth, p->k - k);
        part.adds = p->adds || k > 0;
        m->kernels->transfer(part.a, corner(p->a, 0, k), p->m, part.k, 1, false);
        for (size_t j = 0; j < p->n; j += width) {
            const view b = corner(p->b, k, j);
            part.n = smaller(width, p->n - j);
            part.c = corner(p->c, 0, j);
            m->kernels->transfer(part.b, b, part.k, part.n, 1, false);
            const size_t bytes = (by_depth ? part.k : part.n) * loss_type_size(b.type);
            part.upcoming_bytes = stride == (ptrdiff_t)bytes ? CONVERTED_LINES * bytes : 0;
            part.upcoming = b.data + part.upcoming_bytes;
            m->kernels->multiply(&part);
        }
    }
    route_was_taken(ROUTE_CONVERTED);
}

static void run_task(void *context, size_t index, size_t worker)
{
    const tasks *t = context;
    char *space = t->spaces + worker * t->space_bytes;
    const model *m = t->model;
    const product *whole = &t->whole;
    const size_t part = index / (t->down * t->across);
    const size_t k = part * t->depth;
    const size_t row = index % t->down * t->rows;
    const size_t column = index / t->down % t->across * t->columns;
    const view result = t->parts > 1 ? sums_of(t, part) : whole->c;
    product p = {corner(result, row, column),
                 corner(whole->a, row, k),
                 corner(whole->b, k, column),
                 smaller(t->rows, whole->m - row),
                 smaller(t->columns, whole->n - column),
                 smaller(t->depth, whole->k - k),
                 .adds = whole->adds && t->parts == 1 && !t->stages,
                 .short_sums = whole->short_sums,
                 .in_pairs = t->in_pairs};
    if (t->stages)
        p.c = matrix_at(space + PACKED_BYTES(t->rows), pitch_for(p.n * m->size), m->size, m->type);
    if (t->converts)
        multiply_converted(m, &p, space);
    else if (t->packs)
        m->kernels->multiply_packed(&p, space);
    else
        m->kernels->multiply(&p);
    if (t->stages)
        m->kernels->deliver(whole, &(block){row, p.m, column, p.n}, p.c);
}

static void add_parts(void *context, size_t begin, size_t end)
{
    const tasks *t = context;
    const model *m = t->model;
    const size_t rows = divide_up(t->whole.m, ENOUGH_TASKS);
    for (size_t row = begin * rows; row < smaller(end * rows, t->whole.m); row++) {
        const view total = corner(sums_of(t, 0), row, 0);
        for (size_t part = 1; part < t->parts; part++)
            m->kernels->transfer(total, corner(sums_of(t, part), row, 0), 1, t->whole.n, 1, true);
        m->kernels->deliver(&t->whole, &(block){row, 1, 0, t->whole.n}, total);
    }
}

static void multiply_on_threads(const pipeline *owner, const product *given)
{
    const model *m = owner->model;
    const bool flips = given->n == 1 || (given->m > 1 && view_is_class_major(&given->c));
    tasks t = {m, flips ? flipped(*given) : *given};
    const product *p = &t.whole;
    const size_t bytes = owner->product_bytes;
    cut(&t, bytes);

    t.packs = smaller(p->m, p->n) > THIN_ROWS || p->a.type != m->type || p->b.type != m->type;
    t.converts =
        p->b.type != m->type && p->m <= CONVERTED_ROWS && route_is_wanted(ROUTE_CONVERTED, true);
    t.in_pairs = owner->route.in_pairs && p->rounding == LOSS_BFLOAT16;
    t.stages = t.parts == 1 && (p->c.type != m->type || p->c.class_stride != (ptrdiff_t)m->size);
    t.space_bytes = PACKED_BYTES(t.rows) + (t.stages ? t.rows * pitch_for(t.columns * m->size) : 0);
    const size_t taken = t.parts > 1 ? t.parts * t.sums_bytes : 0;
    t.sums = owner->scratch + owner->product_space;
    t.spaces = t.sums + taken;
    const size_t count = t.down * t.across * t.parts;
    loss_linear_run_on_workers(m, count, (bytes - taken) / t.space_bytes, run_task, &t);
    if (t.parts > 1)
        loss_linear_parallel_for(m, smaller(ENOUGH_TASKS, p->m), add_parts, &t);
}

loss_status loss_linear_multiply(const pipeline *p, const product *whole)
{
    if (whole->n == 0)
        return LOSS_OK;
    if (p->route.name == NARROW)
        p->model->kernels->multiply(whole);
    else if (p->route.name == WIDE_ON_GEMM && loss_linear_suits_gemm(p->model, whole))
        return loss_linear_call_gemm(p, whole);
    else
        multiply_on_threads(p, whole);
    return LOSS_OK;
}
