/* The entry points of linear models, and their schedule. Chunks run in rounds, each chunk with sums
 * of its own, which are folded in order into a compensated total: the error does not grow with the
 * rows, and the bits do not depend on the threads or on the size of a round. */
#include "core/system.h"
#include "families/linear/model.h"
#include "runtime/cpu.h"

#define SMALL_SCRATCH 4096 /* bytes, which lie on the stack */

typedef struct chunk_round {
    const model *model;
    model_chunk chunks[MOST_WORKSPACES];
} chunk_round;

typedef struct progress {
    size_t next_row;
    bool overwrites;
    double sum, excess;
} progress;

static void run_chunks(void *context, size_t begin, size_t end)
{
    chunk_round *r = context;
    for (size_t i = begin; i < end; i++) {
        model_chunk c = r->chunks[i];
        c.workspace =
            workspace_at(r->model, begin); /* whose tiles are then in this thread's cache */
        loss_linear_run_chunk(r->model, &c);
        r->chunks[i] = c;
    }
}

static model_chunk chunk_from(const model *m, size_t row, size_t i, bool overwrites)
{
    return (model_chunk){row, row + smaller(m->chunk_rows, m->rows - row), workspace_at(m, i),
                         workspace_at(m, i), .overwrites = overwrites};
}

static void fold_chunk(const model *m, const model_chunk *c, progress *done)
{
    const double corrected = c->sum - done->excess;
    const double sum = done->sum + corrected;
    *done = (progress){c->next_row, c->overwrites, sum,
                       isfinite(sum) ? (sum - done->sum) - corrected : 0};
    if (m->folds && !m->checks_only)
        m->kernels->fold(m->scratch + m->total, m->scratch + m->excess, c->sums, m->sums_bytes);
}

static loss_status run_rounds(const model *m, progress *done)
{
    chunk_round r;
    r.model = m;
    *done = (progress){.overwrites = !m->job->accumulate};
    while (done->next_row < m->rows) {
        size_t count = 0;
        for (size_t row = done->next_row; row < m->rows && count < m->workspaces; count++) {
            r.chunks[count] = chunk_from(m, row, count, done->overwrites);
            row = r.chunks[count].end_row;
        }
        loss_linear_share(m, count, run_chunks, &r);
        for (model_chunk *c = r.chunks; c < r.chunks + count; c++) {
            if (c->status != LOSS_OK && count > 1) { /* the message belongs on this thread */
                *c = chunk_from(m, done->next_row, 0, done->overwrites);
                loss_linear_run_chunk(m, c);
            }
            TRY(c->status);
            fold_chunk(m, c, done);
        }
    }
    return LOSS_OK;
}

static bool adds_by_tile(const model *m)
{
    for (const derivative *d = m->derivative; d < m->derivative + DERIVATIVES; d++)
        if (d->by[BY_WEIGHT].output.data && d->by[BY_WEIGHT].home == IN_OUTPUT)
            return true;
    return m->x_gradient.data;
}

static loss_status run(model *m)
{
    const loss_linear_job *job = m->job;
    progress done;
    if (m->format != DENSE)
        TRY(loss_linear_check_indices(m));
    loss_linear_prepare(m);
    /* Only the scores can still be bad. If tiles add to outputs as they go, look at all first. */
    m->checks_only = job->accumulate && m->loss.range[PREDICTION] != RANGE_ANY && adds_by_tile(m);
    if (m->checks_only)
        TRY(run_rounds(m, &done));
    m->checks_only = false;
    TRY(run_rounds(m, &done));

    loss_linear_deliver(m, done.overwrites);
    if (job->function)
        loss_report(&m->loss, done.sum, TOTALS_OF(job));
    if (job->value && job->l2 != 0 && m->features > 0)
        *job->value +=
            job->l2 / 2 *
            m->kernels->sum_of_squares(m->derivative[GRADIENTS].weight, m->outputs, m->features);
    return LOSS_OK;
}

static loss_status prepare(const loss_linear_job *job, const loss_options *options, job_call *c,
                           model *m)
{
    TRY(loss_read_call(c, job, sizeof *job, options));
    TRY(loss_linear_check(c->job, c->options, m));
    return loss_linear_lay_out(m);
}

loss_status loss_linear_scratch_size(const loss_linear_job *job, const loss_options *options,
                                     size_t *bytes)
{
    job_call c;
    model m;
    if (!bytes)
        return REFUSE("bytes", "is NULL");
    TRY(prepare(job, options, &c, &m));
    *bytes = m.scratch_bytes;
    return LOSS_OK;
}

loss_status loss_linear(const loss_linear_job *job, const loss_options *options)
{
    job_call c;
    model m;
    TRY(prepare(job, options, &c, &m));
    job = m.job;
    if (job->scratch && job->scratch_size < m.scratch_bytes)
        return REFUSE("scratch_size", "is %zu, but this job needs %zu bytes", job->scratch_size,
                      m.scratch_bytes);
    m.checks_columns = m.format == CSR && m.features > 0 && !job->accumulate &&
                       !job->weight_diagonal.data &&
                       (finds_scores(&m) || job->weight_direction.data);
    m.loss.batch.checks_first = job->accumulate || m.skips_rows; /* labels are then checked first */
    if (job->function && (finds_scores(&m) || m.couples))
        TRY(m.loss.family->survey(&m.loss));

    char small[SMALL_SCRATCH];
    const bool allocates = !job->scratch && m.scratch_bytes > sizeof small;
    char *own = allocates ? loss_allocate(m.scratch_bytes) : NULL;
    char *scratch = allocates ? own : job->scratch ? job->scratch : small;
    if (!scratch)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate %zu bytes of scratch",
                    m.scratch_bytes);
    m.scratch = scratch + -(uintptr_t)scratch % 64;
    m.caller_mode = loss_cpu_enter_kernel_mode();
    const loss_status status = run(&m);
    loss_cpu_restore_mode(m.caller_mode);
    loss_release(own);
    return status;
}
