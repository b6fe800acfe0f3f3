/* A checked linear job. It says what is asked for, and nothing of how it will run. */
#ifndef LOSS_LINEAR_MODEL_H
#define LOSS_LINEAR_MODEL_H

#include "families/general/planner.h"
#include "kernels/linear/table.h"

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define MANY_OUTPUTS 64 /* below this, packing X costs a product more than its kernel gains */

/* The loss turns a tile's scores into their gradient, the scores of a direction into their product
 * with its Hessian, and gives that Hessian's diagonal. Products with X take each to the model. */
enum { GRADIENTS, PRODUCTS, DIAGONALS, DERIVATIVES };
enum { BY_WEIGHT, BY_BIAS, PARAMETERS };

typedef struct derivative {
    view weight, bias;   /* that give its scores: the model's, a direction's, or none */
    view by[PARAMETERS]; /* the results, with a row for each output; no data: not wanted */
    bool wanted;         /* from the loss */
} derivative;

/* The Hessian has a block for each pair of outputs that the loss couples: (k, k) alone, or (k, l)
 * for l <= k, which is number k (k + 1) / 2 + l. */
typedef struct hessian {
    view output;
    size_t pairs, order; /* of a block: the features, and the bias if there is one */
} hessian;

/* A second model, whose scores are the loss's target. */
typedef struct teacher {
    view x, weight, bias;
} teacher;

typedef enum x_format { DENSE, CSR, CSC, COO } x_format;

typedef struct model {
    const loss_linear_job *job;
    const linear_kernels *kernels;
    int type;    /* of the arithmetic */
    size_t size; /* of a value */
    size_t rows, features, outputs;
    x_format format;
    view x, center;
    sparse_lines x_rows, x_columns; /* a sparse X as CSR and as CSC; COO serves as both */
    view offset, scores, prediction, x_gradient, curvature, known_curvature;
    derivative derivative[DERIVATIVES];
    hessian hessian;
    teacher teacher;
    plan loss;                /* without a function, only its threads are set */
    plan activation;          /* for predictions */
    bool couples;             /* the loss has second derivatives across a row's outputs */
    uint64_t caller_mode;     /* of floating point, in which callbacks run */
    atomic_size_t *most_busy; /* if set, threads are counted there */
} model;

/* Whether the scores come from X, and not from a known curvature. */
static inline bool finds_scores(const model *m) { return !m->known_curvature.data; }

/* The derivative whose scores are the first to read X. */
static inline int first_scores(const model *m) { return finds_scores(m) ? GRADIENTS : PRODUCTS; }

/* Whether a tile has a matrix for a derivative by the scores. */
static inline bool holds_scores(const model *m, int which)
{
    return which == GRADIENTS || m->derivative[which].wanted ||
           (which == DIAGONALS && !finds_scores(m) && !m->couples);
}

static inline bool reads_weights(const model *m, int which)
{
    return m->derivative[which].weight.data && which >= first_scores(m);
}

static inline bool has_teacher(const model *m) { return m->teacher.weight.data; }

static inline bool has_short_indices(const model *m)
{
    return larger(m->rows, m->features) <= INT32_MAX;
}

static inline size_t hessian_bytes(const model *m)
{
    const hessian *h = &m->hessian;
    return h->output.data ? h->pairs * h->order * h->order * m->size : 0;
}

/* What the products with an X of some type may round their operands to. */
static inline int rounding_for(const model *m, int x_type)
{
    const bool is_short = x_type == LOSS_BFLOAT16 || x_type == LOSS_FLOAT16;
    const bool is_head = m->format == DENSE && !m->center.data && m->outputs >= MANY_OUTPUTS;
    return is_short && is_head && m->type == LOSS_FLOAT32 ? x_type : 0;
}

/* ---- check.c ---- */

/* The first steps of a job whose state is a model. The runner's plan becomes the model's loss. */
loss_status loss_linear_check(job_call *c);
loss_status loss_linear_prepare_model(const job_call *c, plan *p);

/* ---- arrays.c ---- */

extern const job_field loss_linear_fields[];

/* Of a JOB_MATRIX. A floating one that gives no type has the usual one. */
loss_status loss_linear_read_matrix(model *m, const job_field *f, int usual_type);

static inline const view *view_of(const model *m, const job_field *f)
{
    return (const void *)((const char *)m + f->matrix.view);
}

loss_status loss_linear_check_overlaps(const model *m);

/* ---- indices.c ---- */

/* These check the model's x_rows or x_columns: all their indices, or only the starts. */
loss_status loss_linear_check_lines(const model *m, const sparse_lines *x);
loss_status loss_linear_check_starts(const model *m, const sparse_lines *x);
/* Refuses a column that occurs twice in a row. `last_row` has room for each feature. */
loss_status loss_linear_check_repeats(const model *m, size_t *last_row);

/* ---- threads.c ---- */

/* Is called in kernel mode, and leaves it for the caller's callback. */
void loss_linear_parallel_for(const model *m, size_t count, loss_task task, void *context);
/* The most threads that this call has seen at work at once, since a parallel-for does not tell. */
size_t loss_linear_threads(const model *m);

/* Runs tasks on some workers, whose number says which memory a task may use. A worker takes tasks
 * until none is left, so a slow one holds up nobody. */
typedef void worker_task(void *context, size_t index, size_t worker);
void loss_linear_run_on_workers(const model *m, size_t count, size_t workers, worker_task *task,
                                void *context);

/* Runs a task on ranges of items that each touch so many bytes; on the threads, if that repays
 * waking them. The cuts must change no bit. */
void loss_linear_share(const model *m, size_t count, size_t item_bytes, loss_task task,
                       void *context);
void loss_linear_clear(const model *m, char *memory, size_t bytes);

/* to = scale from, or to += scale from. If `from` has no data, `to` is cleared. */
typedef struct transfer {
    view to, from;
    size_t rows, columns;
    double scale;
    bool adds;
} transfer;

/* Threads share a large one. */
void loss_linear_transfer(const model *m, transfer t);

#endif
