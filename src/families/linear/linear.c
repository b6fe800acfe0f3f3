/* The entry points of linear models, and their schedule. Chunks run in waves, each chunk with sums
 * of its own, which are folded in order into a compensated total: the error does not grow with the
 * rows, and the bits do not depend on the threads or on the size of a wave. */
#include <stdlib.h>

#include "families/linear/model.h"
#include "runtime/cpu.h"

typedef struct wave {
    const model *model;
    model_chunk chunks[MOST_SLOTS];
} wave;

typedef struct progress {
    size_t next_row;
    bool overwrites;
    double sum, excess;
} progress;

static void run_chunks(void *context, size_t begin, size_t end)
{
    wave *w = context;
    for (size_t i = begin; i < end; i++) {
        model_chunk c = w->chunks[i];
        c.slot = slot_at(w->model, begin); /* whose tiles are then in this thread's cache */
        loss_linear_run_chunk(w->model, &c);
        w->chunks[i] = c;
    }
}

static model_chunk chunk_from(const model *m, size_t row, size_t slot, bool overwrites)
{
    return (model_chunk){row, row + smaller(m->chunk_rows, m->rows - row), slot_at(m, slot),
                         slot_at(m, slot), .overwrites = overwrites};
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

static loss_status run_waves(const model *m, progress *done)
{
    wave w;
    w.model = m;
    *done = (progress){.overwrites = !m->job->accumulate};
    while (done->next_row < m->rows) {
        size_t count = 0;
        for (size_t row = done->next_row; row < m->rows && count < m->slots; count++) {
            w.chunks[count] = chunk_from(m, row, count, done->overwrites);
            row = w.chunks[count].end_row;
        }
        loss_linear_share(m, count, run_chunks, &w);
        for (model_chunk *c = w.chunks; c < w.chunks + count; c++) {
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

static void prepare_scratch(const model *m)
{
    double one = 1;
    m->kernels->transfer(matrix_at(m->scratch + m->ones, 0, m->size, m->type),
                         matrix_at(&one, 0, 0, LOSS_FLOAT64), 1, smaller(m->rows, m->tile_rows), 1,
                         false);
    memset(m->scratch + m->total, 0, m->first_slot - m->total);
    for (const side *s = m->side; s < m->side + SIDES; s++) {
        if (!s->packs || m->features == 0)
            continue;
        if (m->sparse) /* which computes with the padding */
            memset(weights_of(m, s).data, 0, m->features * m->score_row);
        m->kernels->transfer(weights_of(m, s), s->weight, m->outputs, m->features, 1, false);
    }
}

static void write_derivatives(const model *m, const side *s, bool direct_is_unwritten)
{
    const bool accumulates = m->job->accumulate;
    char *sums = m->folds ? m->scratch + m->total : slot_at(m, 0);
    for (const derivative *d = s->by; d < s->by + DERIVATIVES; d++) {
        if (!d->output.data || d->columns == 0)
            continue;
        if (d->direct ? direct_is_unwritten : m->rows == 0 && !accumulates)
            m->kernels->clear(&d->output, &(block){0, m->outputs, 0, d->columns});
        else if (!d->direct && m->rows > 0)
            m->kernels->transfer(d->output, derivative_in(m, d, sums), m->outputs, d->columns, 1,
                                 accumulates);
        if (d == &s->by[BY_WEIGHT] && s->weight.data && m->job->l2 != 0)
            m->kernels->transfer(d->output, s->weight, m->outputs, d->columns,
                                 m->job->l2 * m->loss.parameters.gradient_scale, true);
    }
}

static loss_status run(model *m)
{
    const loss_linear_job *job = m->job;
    progress done;
    if (m->rows > 0)
        prepare_scratch(m);
    /* Only the scores can still be bad. If tiles add to outputs as they go, look at all first. */
    m->checks_only = job->accumulate && m->loss.range[PREDICTION] != RANGE_ANY &&
                     (m->x_gradient.data || m->side[PARAMETERS].by[BY_WEIGHT].direct);
    if (m->checks_only)
        TRY(run_waves(m, &done));
    m->checks_only = false;
    TRY(run_waves(m, &done));

    for (const side *s = m->side; s < m->side + SIDES; s++)
        write_derivatives(m, s, done.overwrites);
    if (job->function)
        loss_report(&m->loss, done.sum, TOTALS_OF(job));
    if (job->value && job->l2 != 0 && m->features > 0)
        *job->value +=
            job->l2 / 2 *
            m->kernels->sum_of_squares(m->side[PARAMETERS].weight, m->outputs, m->features);
    return LOSS_OK;
}

static loss_status prepare(const loss_linear_job *job, const loss_options *options,
                           loss_linear_job *spare_job, model *m)
{
    loss_options spare_options;
    TRY(READ_STRUCT(job, *spare_job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(loss_linear_check(job, options, m));
    return loss_linear_lay_out(m);
}

loss_status loss_linear_scratch_size(const loss_linear_job *job, const loss_options *options,
                                     size_t *bytes)
{
    loss_linear_job spare_job;
    model m;
    if (!bytes)
        return REFUSE("bytes", "is NULL");
    TRY(prepare(job, options, &spare_job, &m));
    *bytes = m.scratch_bytes;
    return LOSS_OK;
}

loss_status loss_linear(const loss_linear_job *job, const loss_options *options)
{
    loss_linear_job spare_job;
    model m;
    TRY(prepare(job, options, &spare_job, &m));
    job = m.job;
    if (job->scratch && job->scratch_size < m.scratch_bytes)
        return REFUSE("scratch_size", "is %zu, but this job needs %zu bytes", job->scratch_size,
                      m.scratch_bytes);
    if (m.sparse)
        TRY(loss_linear_check_indices(&m));
    m.loss.batch.checks_first = job->accumulate || m.skips_rows; /* labels are then checked first */
    if (job->function)
        TRY(m.loss.family->survey(&m.loss));

    char *own = job->scratch ? NULL : malloc(m.scratch_bytes);
    char *scratch = job->scratch ? job->scratch : own;
    if (!scratch)
        return FAIL(LOSS_OUT_OF_MEMORY, NULL, "could not allocate %zu bytes of scratch",
                    m.scratch_bytes);
    m.scratch = scratch + -(uintptr_t)scratch % 64;
    m.caller_mode = loss_cpu_enter_kernel_mode();
    const loss_status status = run(&m);
    loss_cpu_restore_mode(m.caller_mode);
    free(own);
    return status;
}
