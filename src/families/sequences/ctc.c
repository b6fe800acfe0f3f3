/* loss_ctc. Counts and labels are all checked before the first write, so the kernel trusts them. */
#include <inttypes.h>

#include "engine/runner.h"
#include "engine/values.h"
#include "engine/weights.h"
#include "kernels/sequences/table.h"
#include "runtime/chunks.h"

#define LATTICE_MARGIN 32 /* the most by which a lattice is wider than its labels */
#define LABEL_COST 8      /* in elements, for each frame */

static loss_status read_count(const plan *p, int which, size_t sequence, size_t most, size_t *count)
{
    const int64_t given = ctc_count(p, which, sequence, most);
    if (given < 0 || (uint64_t)given > most)
        return REJECT(role_name(p, which), at_row(sequence),
                      "is %" PRId64 ", but sequence %zu can have from 0 to %zu %s", given, sequence,
                      most, which == CTC_FRAME_COUNT ? "frames" : "labels");
    *count = (size_t)given;
    return LOSS_OK;
}

static loss_status check_labels(const plan *p, size_t sequence, size_t earlier, size_t count)
{
    const loss_ctc_job *job = p->job;
    if (plan_has(p, CTC_WEIGHT) && value_as_given(p, CTC_WEIGHT, sequence, 0) == 0)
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
    ctc_state *state = p->state;
    const loss_ctc_job *job = p->job;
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

static loss_status check(job_call *c)
{
    const loss_ctc_job *job = c->job;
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
    if (job->sequences > 0 && job->concatenated && !job->label_count.data)
        return REFUSE("label_count", "is missing, but concatenated labels need it");

    c->shape = (shape){job->sequences, 1, 1};
    c->operand[CTC_PREDICTION].shape = c->operand[CTC_GRADIENT].shape =
        (shape){job->frames, job->sequences, job->classes};
    c->operand[CTC_LABEL].shape =
        job->concatenated ? (shape){job->labels, 1, 1} : (shape){job->sequences, job->labels, 1};
    /* An empty array has nothing to point at. */
    if (job->labels == 0)
        c->required &= ~ROLE_BIT(CTC_LABEL);
    if (job->frames == 0) {
        c->required &= ~ROLE_BIT(CTC_PREDICTION);
        c->roles &= ~ROLE_BIT(CTC_GRADIENT);
    }
    return LOSS_OK;
}

loss_status loss_ctc(const loss_ctc_job *job, const loss_options *options)
{
    static const job_field fields[] = {
#include "catalogue/jobs/ctc.def"
        {0}};
    static const job_description ctc = {JOB_SIZE(loss_ctc_job),
                                        fields,
                                        {"ctc", .options = REDUCED, .traits = IS(per_row)},
                                        {survey, run},
                                        check};
    size_t first_label[MOST_CHUNKS];
    return loss_run(&ctc, job, options, &(ctc_state){.first_label = first_label});
}
