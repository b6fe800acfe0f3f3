#include "runtime/chunks.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "core/crossing.h"
#include "core/status.h"
#include "runtime/cpu.h"

#define CHUNK_GRAIN 512 /* long cuts are multiples of this, so that tiles stay whole */

typedef struct schedule {
    const plan *plan;
    const work *work;
    size_t chunks_across;
    double *sums; /* for each chunk */
    atomic_bool lacks_memory;
    outcome outcomes[MOST_CHUNKS];
} schedule;

static void run_chunks(void *context, size_t begin, size_t end)
{
    schedule *s = context;
    const work *w = s->work;
    const batch *b = &s->plan->batch;
    void *scratch = w->scratch_bytes ? loss_allocate(w->scratch_bytes) : NULL;
    if (w->scratch_bytes && !scratch) {
        s->lacks_memory = true;
        return;
    }
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    for (size_t i = begin; i < end; i++) {
        const size_t row = i / s->chunks_across * w->rows;
        const size_t first_class = i % s->chunks_across * w->classes;
        const chunk c = {{row, smaller(w->rows, b->rows - row), first_class,
                          smaller(w->classes, b->classes - first_class)},
                         scratch,
                         s->sums ? s->sums + i * w->sum_count : NULL};
        s->outcomes[i] = w->kernel(s->plan, &c);
    }
    loss_cpu_restore_mode(mode);
    loss_release(scratch);
}

/* Pairwise, into the first chunk's. */
static void add_chunks(schedule *s, size_t count)
{
    const size_t n = s->work->sum_count;
    for (size_t width = 1; width < count; width *= 2)
        for (size_t i = 0; i + width < count; i += 2 * width) {
            s->outcomes[i].sum += s->outcomes[i + width].sum;
            s->outcomes[i].bad_data |= s->outcomes[i + width].bad_data;
            for (size_t k = 0; k < n; k++)
                s->sums[i * n + k] += s->sums[(i + width) * n + k];
        }
}

loss_status loss_run_work(const plan *p, const work *w, outcome *result)
{
    schedule s;
    s.plan = p;
    s.work = w;
    s.chunks_across = p->batch.rows ? divide_up(p->batch.classes, w->classes) : 0;
    s.outcomes[0] = (outcome){0};
    const size_t count = p->batch.rows ? divide_up(p->batch.rows, w->rows) * s.chunks_across : 0;
    s.sums = w->sum_count ? calloc(larger(count, 1) * w->sum_count, sizeof(double)) : NULL;
    if (w->sum_count && !s.sums)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate %zu sums", count * w->sum_count);
    atomic_init(&s.lacks_memory, false);
    if (p->threads.parallel_for && count > 1)
        p->threads.parallel_for(p->threads.context, count, run_chunks, &s);
    else if (count > 0)
        run_chunks(&s, 0, count);

    if (!s.lacks_memory)
        add_chunks(&s, count);
    *result = s.outcomes[0];
    if (s.sums)
        memcpy(w->sums, s.sums, w->sum_count * sizeof(double));
    free(s.sums);
    return s.lacks_memory ? FAIL(LOSS_OUT_OF_MEMORY, NULL,
                                 "could not allocate %zu bytes of scratch", w->scratch_bytes)
                          : LOSS_OK;
}

static outcome run_whole(const plan *p, kernel *k)
{
    if (p->batch.rows == 0)
        return (outcome){0};
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    const outcome result = k(p, &(chunk){.part = {0, p->batch.rows, 0, p->batch.classes}});
    loss_cpu_restore_mode(mode);
    return result;
}

static outcome run_cut(const plan *p, kernel *k, size_t rows, size_t classes)
{
    outcome result = {0};
    (void)loss_run_work(p, &(work){.kernel = k, .rows = rows, .classes = classes}, &result);
    return result;
}

size_t loss_chunk_length(size_t extent, size_t cost, size_t most_chunks, size_t least_length)
{
    const size_t length = larger(larger(divide_up(CHUNK_ELEMENTS, cost), least_length),
                                 divide_up(extent, most_chunks));
    const size_t grain = length >= CHUNK_GRAIN ? CHUNK_GRAIN : least_length;
    return round_up(length, grain);
}

#define CLASS_MAJOR_ROWS 128 /* in a chunk, so that a class is read in runs of cache lines */
#define SHORT_ROW 1024       /* elements, beside which the work on a row's statistics matters */
#define VECTOR_OF_ROWS 16    /* fill the lanes of that work */

outcome loss_run_on_rows(const plan *p, kernel *k, size_t row_cost)
{
    if (p->batch.rows * row_cost < 2 * CHUNK_ELEMENTS)
        return run_whole(p, k);
    const size_t least_rows = view_is_class_major(leading_view(p)) ? CLASS_MAJOR_ROWS
                              : row_cost <= SHORT_ROW              ? VECTOR_OF_ROWS
                                                                   : 1;
    return run_cut(p, k, loss_chunk_length(p->batch.rows, row_cost, MOST_CHUNKS, least_rows),
                   p->batch.classes);
}

/* Makes `inner` the classes, and each (outer, class) a row. */
static void swap_axes(plan *p)
{
    const size_t inner = p->batch.inner == 1 ? p->batch.rows : p->batch.inner;
    const size_t outer = p->batch.rows / inner;
    for (unsigned roles = p->batch.roles; roles;) {
        view *v = &p->batch.array[take_role(&roles)];
        const ptrdiff_t row_stride = v->row_stride;
        v->row_stride = v->class_stride;
        v->class_stride = row_stride;
        view_join_outer(v, outer, p->batch.classes);
    }
    p->batch.rows = outer * p->batch.classes;
    p->batch.classes = inner;
}

/* Makes each element a row, if all arrays then still have evenly spaced rows. */
static void flatten(plan *p)
{
    for (unsigned roles = p->batch.roles; roles && p->batch.rows > 1;) {
        const view *v = &p->batch.array[take_role(&roles)];
        if (v->even_rows != SIZE_MAX ||
            (size_t)v->row_stride != p->batch.classes * (size_t)v->class_stride)
            return;
    }
    for (unsigned roles = p->batch.roles; roles;) {
        view *v = &p->batch.array[take_role(&roles)];
        v->row_stride = v->class_stride;
        v->class_stride = v->outer_stride = 0;
        v->even_rows = SIZE_MAX;
    }
    p->batch.rows *= p->batch.classes;
    p->batch.classes = 1;
}

outcome loss_run_on_elements(const plan *p, kernel *k)
{
    plan arranged;
    if (p->batch.classes > 1 && p->batch.rows > 0) {
        arranged = *p;
        if (view_is_class_major(leading_view(p)))
            swap_axes(&arranged);
        flatten(&arranged);
        p = &arranged;
    }
    if (p->batch.rows * p->batch.classes < 2 * CHUNK_ELEMENTS)
        return run_whole(p, k);
    const size_t together = crossed_rows(p);
    const size_t rows = loss_chunk_length(p->batch.rows, p->batch.classes, MOST_CHUNKS, together);
    const size_t across = MOST_CHUNKS / divide_up(p->batch.rows, rows);
    return run_cut(p, k, rows,
                   rows > together ? p->batch.classes
                                   : loss_chunk_length(p->batch.classes, together, across, 1));
}
