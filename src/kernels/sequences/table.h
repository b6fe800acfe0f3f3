/* The kernel of connectionist temporal classification. A batch's rows are its sequences. */
#ifndef LOSS_KERNELS_SEQUENCES_TABLE_H
#define LOSS_KERNELS_SEQUENCES_TABLE_H

#include "core/kernels.h"

enum ctc_role {
    CTC_PREDICTION,
    CTC_FRAME_COUNT,
    CTC_LABEL,
    CTC_LABEL_COUNT,
    CTC_WEIGHT,
    CTC_TERMS,
    CTC_GRADIENT,
    CTC_ROLES
};

/* A plan's state. The survey has checked every count and label. */
typedef struct ctc_state {
    size_t scratch_bytes;
    size_t chunk_rows;
    size_t *first_label; /* of each chunk, among concatenated labels */
} ctc_state;

typedef struct sequences_kernels {
    kernel *ctc;
    size_t (*scratch_bytes)(const plan *p, size_t frames, size_t labels); /* for one sequence */
} sequences_kernels;

/* A sequence's frames or labels. */
static inline int64_t ctc_count(const plan *p, int which, size_t sequence, size_t otherwise)
{
    const view *v = &p->batch.array[which];
    return plan_has(p, which) ? loss_read_integer(view_at(v, sequence, 0), v->type)
                              : (int64_t)otherwise;
}

/* Label j of a sequence, before which the others have `earlier` labels. */
static inline int64_t ctc_label(const plan *p, size_t sequence, size_t earlier, size_t j)
{
    const view *v = &p->batch.array[CTC_LABEL];
    const bool concatenated = ((const loss_ctc_job *)p->job)->concatenated;
    return loss_read_integer(concatenated ? view_at(v, earlier + j, 0) : view_at(v, sequence, j),
                             v->type);
}

/* One sequence's matrix of frames by classes. The array's own axes are frames, sequences and
 * classes. */
static inline view ctc_frames(const plan *p, int which, size_t sequence)
{
    const view *v = &p->batch.array[which];
    return matrix_at(v->data + (ptrdiff_t)sequence * v->class_stride, (size_t)v->outer_stride,
                     (size_t)v->row_stride, v->type);
}

#endif
