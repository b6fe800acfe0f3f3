/* Cuts a batch into chunks for the threads. The cuts depend on the shape alone, and the chunks'
 * sums are added in a fixed order, so that any number of threads gives the same bits. */
#include "cpu.h"
#include "pipeline.h"

#define MOST_CHUNKS 256
#define CHUNK_ELEMENTS 16384 /* at least: some microseconds of work */
#define CHUNK_GRAIN 512      /* long cuts are multiples of this, so that tiles stay whole */

typedef struct schedule {
    const plan *plan;
    kernel kernel;
    size_t rows, classes; /* of a chunk */
    size_t chunks_across;
    outcome outcomes[MOST_CHUNKS];
} schedule;

static void run_chunks(void *context, size_t begin, size_t end)
{
    schedule *s = context;
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    for (size_t i = begin; i < end; i++) {
        const size_t row = i / s->chunks_across * s->rows;
        const size_t first_class = i % s->chunks_across * s->classes;
        s->outcomes[i] =
            s->kernel(s->plan, (block){row, smaller(s->rows, s->plan->rows - row), first_class,
                                       smaller(s->classes, s->plan->classes - first_class)});
    }
    loss_cpu_restore_mode(mode);
}

static outcome run_whole(const plan *p, kernel k)
{
    if (p->rows == 0)
        return (outcome){0};
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    const outcome result = k(p, (block){0, p->rows, 0, p->classes});
    loss_cpu_restore_mode(mode);
    return result;
}

static outcome run_cut(const plan *p, kernel k, size_t rows, size_t classes)
{
    schedule s;
    s.plan = p;
    s.kernel = k;
    s.rows = rows;
    s.classes = classes;
    s.chunks_across = divide_up(p->classes, classes);
    const size_t count = divide_up(p->rows, rows) * s.chunks_across;
    if (p->parallel_for && count > 1)
        p->parallel_for(p->parallel_context, count, run_chunks, &s);
    else
        run_chunks(&s, 0, count);

    for (size_t width = 1; width < count; width *= 2)
        for (size_t i = 0; i + width < count; i += 2 * width) {
            s.outcomes[i].sum += s.outcomes[i + width].sum;
            s.outcomes[i].bad_data |= s.outcomes[i + width].bad_data;
        }
    return s.outcomes[0]; /* NOLINT(clang-analyzer-core.uninitialized.UndefReturn): count > 0 */
}

/* The length of a chunk along an axis of `extent`, each index of which costs `cost` elements. */
static size_t cut(size_t extent, size_t cost, size_t most_chunks, size_t least_length)
{
    const size_t length = larger(larger(divide_up(CHUNK_ELEMENTS, cost), least_length),
                                 divide_up(extent, most_chunks));
    const size_t grain = length >= CHUNK_GRAIN ? CHUNK_GRAIN : least_length;
    return round_up(length, grain);
}

outcome loss_run_on_rows(const plan *p, kernel k, size_t row_cost)
{
    if (p->rows * row_cost < 2 * CHUNK_ELEMENTS)
        return run_whole(p, k);
    /* Class-major rows are read many at a time, and others finish best a vector at a time. */
    const size_t least_rows = view_is_class_major(&p->array[PREDICTION]) ? 128
                              : row_cost <= 1024                         ? 16
                                                                         : 1;
    return run_cut(p, k, cut(p->rows, row_cost, MOST_CHUNKS, least_rows), p->classes);
}

/* Makes `inner` the classes, and each class of each slab a row. */
static void swap_axes(plan *p)
{
    const size_t inner = p->inner == 1 ? p->rows : p->inner;
    const size_t slabs = p->rows / inner;
    for (unsigned roles = p->roles; roles;) {
        view *v = &p->array[take_role(&roles)];
        const ptrdiff_t row_stride = v->row_stride;
        v->row_stride = v->class_stride;
        v->class_stride = row_stride;
        view_join_slabs(v, slabs, p->classes);
    }
    p->rows = slabs * p->classes;
    p->classes = inner;
}

/* Makes each element a row, if all arrays then still have evenly spaced rows. */
static void flatten(plan *p)
{
    for (unsigned roles = p->roles; roles && p->rows > 1;) {
        const view *v = &p->array[take_role(&roles)];
        if (v->slab_rows != SIZE_MAX ||
            (size_t)v->row_stride != p->classes * (size_t)v->class_stride)
            return;
    }
    for (unsigned roles = p->roles; roles;) {
        view *v = &p->array[take_role(&roles)];
        *v = (view){v->data, v->class_stride, 0, 0, SIZE_MAX, v->type};
    }
    p->rows *= p->classes;
    p->classes = 1;
}

outcome loss_run_on_elements(const plan *p, kernel k)
{
    plan arranged;
    if (p->classes > 1 && p->rows > 0) {
        arranged = *p;
        if (view_is_class_major(&p->array[PREDICTION]))
            swap_axes(&arranged);
        flatten(&arranged);
        p = &arranged;
    }
    if (p->rows * p->classes < 2 * CHUNK_ELEMENTS)
        return run_whole(p, k);
    const size_t rows = cut(p->rows, p->classes, MOST_CHUNKS, 1);
    const size_t across = MOST_CHUNKS / divide_up(p->rows, rows);
    return run_cut(p, k, rows, rows > 1 ? p->classes : cut(p->classes, 1, across, 1));
}

outcome loss_run(const plan *p)
{
    if (p->program == BY_ELEMENTS)
        return loss_run_on_elements(p, p->kernels->elements);
    return loss_run_on_rows(p, p->program == BY_LABELS ? p->kernels->labels : p->kernels->rows,
                            p->classes);
}
