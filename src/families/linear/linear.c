/* The entry points of linear models, and their schedule. Chunks run in rounds, each chunk with sums
 * of its own, which are folded in order into a compensated total: the error does not grow with the
 * rows, and the bits do not depend on the threads or on the size of a round. */
#include "core/kahan.h"
#include "core/system.h"
#include "families/linear/row_tile.h"
#include "runtime/cpu.h"

#define SMALL_SCRATCH 4096  /* bytes, which lie on the stack */
#define FOLDED_RUN (2 * KB) /* of each chunk's sums at a time, for the CPU to fetch ahead */

typedef struct chunk_round {
    const pipeline *pipeline;
    size_t count;
    model_chunk chunks[MOST_WORKSPACES];
} chunk_round;

typedef struct progress {
    size_t next_row;
    bool overwrites;
    double sum, compensation;
} progress;

static void run_chunks(void *context, size_t begin, size_t end)
{
    chunk_round *r = context;
    for (size_t i = begin; i < end; i++) {
        model_chunk c = r->chunks[i];
        c.workspace = r->chunks[begin].workspace; /* whose tiles are in this thread's cache */
        loss_linear_run_chunk(r->pipeline, &c);
        r->chunks[i] = c;
    }
}

static model_chunk chunk_from(const pipeline *p, size_t row, size_t i, bool overwrites)
{
    return (model_chunk){row, row + smaller(p->route.chunk_rows, p->model->rows - row),
                         sums_at(p, i), sums_at(p, i) + p->bytes[IN_SUMS],
                         .overwrites = overwrites};
}

/* Threads share the places in the sums, and each takes the chunks in order. */
static void fold_runs(void *context, size_t begin, size_t end)
{
    const chunk_round *r = context;
    const pipeline *p = r->pipeline;
    const size_t first = begin * FOLDED_RUN;
    const size_t bytes = smaller(end * FOLDED_RUN, p->bytes[IN_SUMS]) - first;
    for (const model_chunk *c = r->chunks; c < r->chunks + r->count; c++)
        p->model->kernels->fold(p->scratch + p->total + first, p->scratch + p->compensation + first,
                                c->sums + first, bytes);
}

static loss_status run_rounds(const pipeline *p, progress *done)
{
    const model *m = p->model;
    chunk_round r;
    r.pipeline = p;
    *done = (progress){.overwrites = !m->job->accumulate};
    while (done->next_row < m->rows) {
        r.count = 0;
        for (size_t row = done->next_row; row < m->rows && r.count < p->workspaces; r.count++) {
            r.chunks[r.count] = chunk_from(p, row, r.count, done->overwrites);
            row = r.chunks[r.count].end_row;
        }
        loss_linear_parallel_for(m, r.count, run_chunks, &r);
        for (model_chunk *c = r.chunks; c < r.chunks + r.count; c++) {
            if (c->status != LOSS_OK && r.count > 1) { /* the message belongs on this thread */
                *c = chunk_from(p, done->next_row, (size_t)(c - r.chunks), done->overwrites);
                loss_linear_run_chunk(p, c);
            }
            TRY(c->status);
            done->next_row = c->next_row;
            done->overwrites = c->overwrites;
            add_compensated(&done->sum, &done->compensation, c->sum);
        }
        if (p->route.most_chunks > 1 && !p->checks_only)
            loss_linear_share(m, divide_up(p->bytes[IN_SUMS], FOLDED_RUN), r.count * FOLDED_RUN,
                              fold_runs, &r);
    }
    return LOSS_OK;
}

static bool adds_by_tile(const pipeline *p)
{
    for (int which = 0; which < DERIVATIVES; which++)
        if (p->model->derivative[which].by[BY_WEIGHT].data &&
            p->sums[which][BY_WEIGHT].area == IN_CALLER)
            return true;
    return p->model->x_gradient.data;
}

static loss_status run_pipeline(pipeline *p, outcome *result)
{
    const model *m = p->model;
    const loss_linear_job *job = m->job;
    progress done;
    if (m->format != DENSE)
        TRY(loss_linear_check_sparse(p));
    loss_linear_prepare(p);
    /* Only the scores can still be bad. If tiles add to outputs as they go, look at all first. */
    p->checks_only = job->accumulate && m->loss.range[PREDICTION] != RANGE_ANY && adds_by_tile(p);
    if (p->checks_only)
        TRY(run_rounds(p, &done));
    p->checks_only = false;
    TRY(run_rounds(p, &done));

    loss_linear_deliver(p, done.overwrites);
    result->sum = done.sum;
    return LOSS_OK;
}

typedef struct linear_state {
    model model; /* first, as the steps of check.c need it */
    pipeline pipeline;
    double penalty;
    atomic_size_t most_busy;
} linear_state;

static loss_status prepare(const job_call *c, plan *p)
{
    linear_state *s = c->state;
    TRY(loss_linear_prepare_model(c, p));
    return loss_linear_lay_out(&s->model, &s->pipeline);
}

static loss_status survey(plan *p)
{
    linear_state *s = p->state;
    model *m = &s->model;
    const loss_linear_job *job = m->job;
    if (job->scratch && job->scratch_size < s->pipeline.bytes[IN_SCRATCH])
        return REFUSE("scratch_size", "is %zu, but this job needs %zu bytes", job->scratch_size,
                      s->pipeline.bytes[IN_SCRATCH]);
    /* Then the survey checks the labels. */
    m->loss.batch.checks_first = job->accumulate || s->pipeline.route.skips_rows;
    if (job->function && (finds_scores(m) || m->couples))
        TRY(m->loss.family->survey(&m->loss));
    p->reduction = m->loss.reduction;
    p->reduction.wants_sum = true; /* so that it runs, though the batch may have no output */
    return LOSS_OK;
}

static loss_status run(const plan *p, outcome *result)
{
    linear_state *s = p->state;
    model *m = &s->model;
    const loss_linear_job *job = m->job;
    const size_t bytes = s->pipeline.bytes[IN_SCRATCH];
    char small[SMALL_SCRATCH];
    const bool allocates = !job->scratch && bytes > sizeof small;
    char *own = allocates ? loss_allocate(bytes) : NULL;
    char *scratch = allocates ? own : job->scratch ? job->scratch : small;
    if (!scratch)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate %zu bytes of scratch", bytes);
    s->pipeline.scratch = scratch + -(uintptr_t)scratch % CACHE_LINE;
    atomic_init(&s->most_busy, 1);
    m->most_busy = &s->most_busy;
    m->caller_mode = loss_cpu_enter_kernel_mode();
    const loss_status status = run_pipeline(&s->pipeline, result);
    if (status == LOSS_OK && job->value && job->l2 != 0 && m->features > 0)
        s->penalty =
            job->l2 / 2 *
            m->kernels->sum_of_squares(m->derivative[GRADIENTS].weight, m->outputs, m->features);
    loss_cpu_restore_mode(m->caller_mode);
    s->pipeline.scratch = NULL;
    loss_release(own);
    return status;
}

static const job_description linear = {JOB_SIZE(loss_linear_job), loss_linear_fields,
                                       .family = {survey, run}, loss_linear_check, prepare};

loss_status loss_linear_scratch_size(const loss_linear_job *job, const loss_options *options,
                                     size_t *bytes)
{
    job_call c;
    plan p;
    linear_state s;
    if (!bytes)
        return REFUSE("bytes", "is NULL");
    TRY(loss_read_call(&c, job, sizeof *job, options));
    c.state = &s;
    TRY(loss_plan(&linear, &c, &p));
    *bytes = s.pipeline.bytes[IN_SCRATCH];
    return LOSS_OK;
}

loss_status loss_linear(const loss_linear_job *job, const loss_options *options)
{
    linear_state s;
    s.penalty = 0;
    TRY(loss_run(&linear, job, options, &s));
    if (s.penalty != 0)
        *job->value += s.penalty;
    return LOSS_OK;
}
