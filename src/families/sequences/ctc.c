/* loss_ctc. Counts and labels are all checked before the first write, so the kernel trusts them. */
#include <inttypes.h>

#include "core/structs.h"
#include "families/common/weighing.h"
#include "kernels/sequences/table.h"
#include "runtime/chunks.h"

#define LATTICE_MARGIN 32 /* the most by which a lattice is wider than its labels */
#define LABEL_COST 8      /* in elements, for each frame */

static const operand operands[CTC_ROLES] = {
    [CTC_PREDICTION] = {"prediction", FLOATS, OWN_SHAPE},
    [CTC_FRAME_COUNT] = {"frame_count", LABELS, PER_ROW},
    [CTC_LABEL] = {"label", LABELS, OWN_SHAPE},
    [CTC_LABEL_COUNT] = {"label_count", LABELS, PER_ROW},
    [CTC_WEIGHT] = {"sample_weight", NUMBERS, PER_ROW},
    [CTC_TERMS] = {"terms", FLOATS, PER_ROW, true},
    [CTC_GRADIENT] = {"gradient", FLOATS, OWN_SHAPE, true},
};

static loss_status read_count(const plan *p, int role, size_t sequence, size_t most, size_t *count)
{
    const int64_t given = ctc_count(p, role, sequence, most);
    if (given < 0 || (uint64_t)given > most)
        return REJECT(operands[role].name, at_row(sequence),
                      "is %" PRId64 ", but sequence %zu can have from 0 to %zu %s", given, sequence,
                      most, role == CTC_FRAME_COUNT ? "frames" : "labels");
    *count = (size_t)given;
    return LOSS_OK;
}

static loss_status check_labels(const plan *p, size_t sequence, size_t earlier, size_t count)
{
    const loss_ctc_job *job = ((const ctc_state *)p->state)->job;
    const view *weights = &p->batch.array[CTC_WEIGHT];
    if (plan_has(p, CTC_WEIGHT) &&
        loss_read_value(view_at(weights, sequence, 0), weights->type) == 0)
        return LOSS_OK;
    for (size_t j = 0; j < count; j++) {
        const int64_t label = ctc_label(p, sequence, earlier, j);
        const location at =
            job->concatenated ? at_row(earlier + j) : (location){(int64_t)sequence, (int64_t)j, 0};
        if (label == job->blank)
            return REJECT("label", at,
                          "is the blank, %" PRId64
                          ", but lies within the %zu labels of sequence %zu",
                          label, count, sequence);
        if (label < 0 || (uint64_t)label >= job->classes)
            return REJECT("label", at,
                          "is %" PRId64 ", but the %zu labels of sequence %zu must be in [0, %zu)",
                          label, count, sequence, job->classes);
    }
    return LOSS_OK;
}

static loss_status survey(plan *p)
{
    ctc_state *state = (ctc_state *)p->state;
    const loss_ctc_job *job = state->job;
    const size_t mean_labels = job->labels / (job->concatenated ? larger(job->sequences, 1) : 1);
    const size_t cost = job->frames * (job->classes + LABEL_COST * (mean_labels + LATTICE_MARGIN));
    state->chunk_rows = loss_chunk_length(job->sequences, larger(cost, 1), MOST_CHUNKS, 1);

    size_t earlier = 0;
    for (size_t i = 0; i < job->sequences; i++) {
        size_t frames;
        size_t labels;
        TRY(read_count(p, CTC_FRAME_COUNT, i, job->frames, &frames));
        TRY(read_count(p, CTC_LABEL_COUNT, i, job->labels - (job->concatenated ? earlier : 0),
                       &labels));
        if (larger(frames, 1) > LOSS_CTC_MOST_CELLS / (labels + LATTICE_MARGIN))
            return REFUSE(NULL,
                          "sequence %zu has %zu frames and %zu labels, but frames times (labels + "
                          "%d) must be at most %" PRIu64 "; cut it into shorter ones",
                          i, frames, labels, LATTICE_MARGIN, LOSS_CTC_MOST_CELLS);
        TRY(check_labels(p, i, earlier, labels));
        if (i % state->chunk_rows == 0)
            state->first_label[i / state->chunk_rows] = earlier;
        state->scratch_bytes =
            larger(state->scratch_bytes, p->kernels->sequences->scratch_bytes(p, frames, labels));
        earlier += labels;
    }
    if (job->concatenated && earlier != job->labels)
        return FAIL(LOSS_INVALID_DATA, "label_count",
                    "sums to %zu, but there are %zu concatenated labels", earlier, job->labels);
    return loss_weigh_terms(p, CTC_WEIGHT, CTC_TERMS);
}

static loss_status run(const plan *p, outcome *result)
{
    const ctc_state *state = p->state;
    const work w = {p->kernels->sequences->ctc, state->chunk_rows, 1, state->scratch_bytes};
    return loss_run_work(p, &w, result);
}

static const family sequences = {operands, survey, run, NULL};

static loss_status check_job(const loss_ctc_job *job)
{
    if (job->reserved)
        return REFUSE("job", ".reserved is %d, but must be 0", (int)job->reserved);
    if (job->activation != LOSS_IDENTITY && job->activation != LOSS_SOFTMAX)
        return REFUSE("activation",
                      "is %d, but must be LOSS_IDENTITY for log-probabilities or LOSS_SOFTMAX for "
                      "logits",
                      (int)job->activation);
    if (job->classes == 0 || job->classes > INT32_MAX)
        return REFUSE("classes", "is %zu, but must be from 1 to %d, the blank included",
                      job->classes, INT32_MAX);
    if (job->blank < 0 || (size_t)job->blank >= job->classes)
        return REFUSE("blank", "is %d, but must be in [0, %zu)", (int)job->blank, job->classes);
    if (job->sequences > 0 && job->labels > 0 && !job->label.data)
        return REFUSE("label", "is NULL");
    if (job->sequences > 0 && job->concatenated && !job->label_count.data)
        return REFUSE("label_count", "is missing, but concatenated labels need it");
    return LOSS_OK;
}

loss_status loss_ctc(const loss_ctc_job *job, const loss_options *options)
{
    loss_ctc_job spare_job;
    loss_options spare_options;
    TRY(READ_STRUCT(job, spare_job));
    TRY(loss_read_options(&options, &spare_options));
    TRY(check_job(job));

    const shape frames = {job->frames, job->sequences, job->classes};
    const shape shapes[CTC_ROLES] = {
        [CTC_PREDICTION] = frames,
        [CTC_LABEL] = job->concatenated ? (shape){job->labels, 1, 1}
                                        : (shape){job->sequences, job->labels, 1},
        [CTC_GRADIENT] = frames,
    };
    const void *const arrays[CTC_ROLES] = {
        [CTC_PREDICTION] = &job->prediction,
        [CTC_FRAME_COUNT] = &job->frame_count,
        [CTC_LABEL] = &job->label,
        [CTC_LABEL_COUNT] = &job->label_count,
        [CTC_WEIGHT] = &options->sample_weight,
        [CTC_TERMS] = &job->terms,
        [CTC_GRADIENT] = job->frames > 0 ? &job->gradient : NULL,
    };
    const arguments given = {{job->sequences, 1, 1}, CTC_ROLES, arrays, shapes, NULL};
    plan p;
    TRY(loss_plan(&sequences, &job_catalogue[JOB_ctc], options, &given, TOTALS_OF(job), &p));
    if (job->frames == 0) /* there is nothing to point at */
        p.batch.roles |= ROLE_BIT(CTC_PREDICTION);
    size_t first_label[MOST_CHUNKS];
    ctc_state state = {.job = job, .first_label = first_label};
    p.state = &state;
    return loss_complete(&p, TOTALS_OF(job));
}
