/* libloss: loss functions and their derivatives on the CPU. SPDX-License-Identifier: MIT
 *
 * Most losses are one pipeline, run in a single pass (the last sections have the others):
 *
 *     z (given, or X W' + b)  ->  h = activation(z)  ->  function(h, target)  ->  weight  -> reduce
 *
 * There is no set-up call, and any number of threads may call at once. The library never prints or
 * aborts, starts no thread unasked, and leaves the floating-point mode as it found it. On one
 * instruction set, results have the same bits for any thread count and buffer alignment.
 */
#ifndef LOSS_H
#define LOSS_H

#include <stddef.h>
#include <stdint.h>

#define LOSS_VERSION_MAJOR 1
#define LOSS_VERSION_MINOR 2
#define LOSS_VERSION_PATCH 0

#if !defined(LOSS_EXPORTS) /* which the build of a shared libloss defines */
#define LOSS_API
#elif defined(_WIN32)
#define LOSS_API __declspec(dllexport)
#else
#define LOSS_API __attribute__((visibility("default")))
#endif

/* Options and jobs start with their size, and zero is every other field's default:
 *
 *     loss_options options = LOSS_INIT(loss_options);
 *
 * They only grow at the end. A shorter struct is zero-extended, and a longer one is accepted if
 * the bytes that this version does not know are zero. */
#ifdef __cplusplus
#define LOSS_INIT(type)              \
    ([] {                            \
        type loss_s = {};            \
        loss_s.size = sizeof loss_s; \
        return loss_s;               \
    }())
extern "C" {
#else
#define LOSS_INIT(type)      \
    {                        \
        .size = sizeof(type) \
    }
#endif

/* ---- Status ---------------------------------------------------------------------------------- */

/* A call that fails changes no input, even one that the gradient was to overwrite, and adds
 * nothing to a gradient being accumulated. Its other outputs are unspecified. */
typedef enum loss_status {
    LOSS_OK = 0,
    LOSS_INVALID_ARGUMENT = 1, /* a parameter, pointer, type, size or overlap */
    LOSS_INVALID_DATA = 2,     /* a value in an array, such as a label out of range */
    LOSS_OUT_OF_MEMORY = 3,    /* memory or a thread could not be had */
    LOSS_GEMM_FAILED = 4 /* the caller's GEMM said so; accumulated gradients are unspecified */
} loss_status;

/* Why the calling thread's latest failed call failed: the argument, the index and the value. */
LOSS_API const char *loss_last_error(void);

/* The same in parts, for a binding that has its own names and indices. The library owns it, and the
 * calling thread's next failure overwrites it. */
typedef struct loss_error {
    int32_t status; /* a loss_status */
    int32_t reserved;
    const char *argument;     /* the field at fault, such as "label"; NULL if it is no single one */
    const char *reason;       /* the message, after the argument and its index */
    int64_t row, class_index; /* of a bad value; -1 along an axis that the argument lacks */
} loss_error;

LOSS_API const loss_error *loss_last_error_parts(void);

/* "scalar", "avx2", "avx512" or "neon": the best that the CPU has, unless the environment variable
 * LOSS_ISA names another that it has. Chosen on first use. */
LOSS_API const char *loss_isa(void);

/* The version of the library that is loaded, as "major.minor.patch". */
LOSS_API const char *loss_version(void);

/* ---- Arrays ---------------------------------------------------------------------------------- */

/* Arithmetic is in double if the prediction is LOSS_FLOAT64 and otherwise in float. Other arrays
 * are converted as they are read, and outputs are rounded once as they are written. Predictions
 * and outputs have a floating type, indices LOSS_INT32 or LOSS_INT64, labels any integer type or
 * LOSS_BOOL, and targets and weights any type. */
typedef enum loss_type {
    LOSS_DEFAULT_TYPE = 0, /* the prediction's type; LOSS_INT64 for labels and indices */
    LOSS_FLOAT32 = 1,
    LOSS_FLOAT64 = 2,
    LOSS_BFLOAT16 = 3,
    LOSS_FLOAT16 = 4,
    LOSS_INT32 = 5,
    LOSS_INT64 = 6,
    LOSS_UINT8 = 7,
    LOSS_BOOL = 8 /* a byte, which counts as 1 unless it is 0 */
} loss_type;

/* A larger batch is refused. */
#define LOSS_MOST_ELEMENTS (UINT64_C(1) << 40)

/* A batch has the shape (outer, classes, inner). A row is the `classes` values at one (outer,
 * inner): the classes or outputs of one sample. Rows are numbered outer * inner_size + inner.
 *
 *     row-major N x C   (N, C, 1)       class-major C x N   (1, C, N)       NCHW   (N, C, H * W)
 *
 * An array holds a value per element, per row or per class, as its field says, and is absent if
 * `data` is NULL. By default it is contiguous, and `stride` must be zeros. With `strided` set, the
 * value at (o, c, i) is data[o * stride[0] + c * stride[1] + i * stride[2]], whatever the array
 * holds: one per row does not use stride[1], and one per class uses nothing else. Strides may be
 * negative, and in an input zero. No alignment is needed. These two structs never grow. */
typedef struct loss_input {
    const void *data;
    int32_t type; /* a loss_type */
    int32_t strided;
    ptrdiff_t stride[3]; /* in elements */
} loss_input;

typedef struct loss_output {
    void *data;
    int32_t type;
    int32_t strided;
    ptrdiff_t stride[3];
} loss_output;

/* ---- Threads --------------------------------------------------------------------------------- */

/* A parallel-for calls task(task_context, begin, end) on ranges that cover [0, count) once, in any
 * order and on any threads, and returns when all have returned. Small jobs do not use it. */
typedef void (*loss_task)(void *task_context, size_t begin, size_t end);
typedef void (*loss_parallel_for)(void *context, size_t count, loss_task task, void *task_context);

/* A pool for callers who have no threads to lend:
 *
 *     options.parallel_for = loss_pool_parallel_for;
 *     options.parallel_context = pool;
 *
 * `threads` counts the calling thread and is from 1 to 1024. A call that finds the pool busy runs
 * on its own thread. The pool works in a forked child. */
typedef struct loss_pool loss_pool;
LOSS_API loss_status loss_pool_create(size_t threads, loss_pool **pool);
LOSS_API void loss_pool_destroy(loss_pool *pool); /* NULL is allowed */
LOSS_API void loss_pool_parallel_for(void *pool, size_t count, loss_task task, void *task_context);

/* For a framework whose `count` threads each enter an operator with their `index`. A team is a pool
 * that starts no threads, and borrows those that enter loss_team_run. Thread 0 then runs
 * call(context), whose options name the team as they would a pool, and the others help it. Each
 * returns the call's status once all have entered and the call is over; only thread 0 has its
 * message. `count` is at most `most_threads`; to change it, first let all threads return.
 * loss_pool_destroy frees a team. */
LOSS_API loss_status loss_team_create(size_t most_threads, loss_pool **team);
LOSS_API loss_status loss_team_run(loss_pool *team, size_t index, size_t count,
                                   loss_status (*call)(void *context), void *context);

/* ---- Losses and options ---------------------------------------------------------------------- */

/* One term, with h the activation's output, t the target and r = h - t. The first four functions
 * combine with every activation, and no pair passes through a rounded probability. The others take
 * LOSS_IDENTITY, except where stated. */
typedef enum loss_function {
    /* A term per element, unless marked as one per row. */
    LOSS_SQUARED_ERROR = 1,             /* r^2 */
    LOSS_HALF_SQUARED_ERROR = 2,        /* r^2 / 2 */
    LOSS_BINARY_CROSS_ENTROPY = 3,      /* -t log h - (1 - t) log(1 - h); h and t in [0, 1] */
    LOSS_CATEGORICAL_CROSS_ENTROPY = 4, /* per row: -sum t log h; h in [0, 1] */
    LOSS_NLL = 5,                       /* per row: -sum t h, on log-probabilities */
    /* Per row: sum t (log t - h), on log-probabilities, with t >= 0. With LOSS_SOFTMAX, prediction
     * and target are a student's and a teacher's logits: KL(softmax(t / T) || softmax(z / T)). */
    LOSS_KL_DIVERGENCE = 6,
    LOSS_L1 = 7,             /* |r| */
    LOSS_HUBER = 8,          /* r^2 / 2 while |r| <= delta, then delta (|r| - delta / 2) */
    LOSS_LOG_COSH = 9,       /* log cosh r */
    LOSS_QUANTILE = 10,      /* max(-level r, (1 - level) r) */
    LOSS_POISSON = 11,       /* e^h - t h; t >= 0 */
    LOSS_GAMMA = 12,         /* h + t e^-h; t > 0 */
    LOSS_TWEEDIE = 13,       /* e^((2-p) h) / (2-p) - t e^((1-p) h) / (1-p); t >= 0 if p > 0, and
                                t > 0 if p >= 2; Poisson at p = 1 and gamma at p = 2 */
    LOSS_HINGE = 14,         /* max(0, 1 - y h), with y = 1 if t > 0 and otherwise -1 */
    LOSS_SQUARED_HINGE = 15, /* max(0, 1 - y h)^2 */
    /* On logits, with s = sigmoid(h) and t in [0, 1]: the binary cross-entropy of s, times
     * (s (1 - t) + (1 - s) t)^gamma, times alpha t + (1 - alpha) (1 - t) if alpha is set. */
    LOSS_SIGMOID_FOCAL = 16,
    /* (t + 1/a) log(1 + a e^h) - t h, with a the dispersion; t >= 0. Poisson at a = 0. */
    LOSS_NEGATIVE_BINOMIAL = 17,

    /* A term per row, and no Hessian. The first four take LOSS_SOFTMAX: q is the softmax of the
     * prediction, and p that of the target, a teacher's logits. The last three take labels. */
    LOSS_ENTROPY = 18,               /* -sum q log q; no target */
    LOSS_REVERSE_KL_DIVERGENCE = 19, /* KL(q || p) */
    /* beta KL(p || m) + (1 - beta) KL(q || m), with m = beta p + (1 - beta) q */
    LOSS_JS_DIVERGENCE = 20,
    LOSS_SOFTMAX_FOCAL = 21, /* -(1 - q)^gamma log q at the label */
    /* The sum of max(0, margin + h - h at the label) over the classes other than the label,
     * divided by `classes`. */
    LOSS_MULTI_MARGIN = 22,
    LOSS_SQUARED_MULTI_MARGIN = 23 /* the same, with each item squared */
} loss_function;

typedef enum loss_activation {
    LOSS_IDENTITY = 0,
    LOSS_SIGMOID = 1,
    LOSS_SOFTMAX = 2,    /* over the classes; a logit of -inf is a masked class */
    LOSS_LOG_SOFTMAX = 3 /* for loss_activate and a linear model's predictions only */
} loss_activation;

/* If the total weight is 0, a mean and its derivatives are 0. */
typedef enum loss_reduction {
    LOSS_MEAN = 0,       /* divides by the total weight of the terms */
    LOSS_BATCH_MEAN = 1, /* sums a row's terms, and divides by the total weight of the rows */
    LOSS_SUM = 2,
    LOSS_NO_REDUCTION = 3 /* as LOSS_SUM, for callers who want loss_job.terms */
} loss_reduction;

/* Bits of loss_options.flags. Each LOSS_HAS_ bit says that a field for which 0 is a meaningful
 * value is set. A nonzero value counts as set without it. */
typedef enum loss_flag {
    LOSS_HAS_IGNORE_LABEL = 1,
    LOSS_HAS_POS_WEIGHT = 2,
    LOSS_HAS_LEVEL = 4,
    LOSS_HAS_POWER = 8,
    LOSS_HAS_GAMMA = 16,
    LOSS_HAS_ALPHA = 32,
    LOSS_HAS_GRADIENT_SCALE = 64,
    LOSS_LOG_TARGET = 128, /* LOSS_KL_DIVERGENCE on log-probabilities: the target holds log t */
    LOSS_DOUBLE_ARITHMETIC = 256, /* whatever the prediction's type */
    /* Refuses what has a meaning, but hardly the one intended: a softmax over one class, a hinge's
     * target other than -1, 0 and 1, and in Dice a class weight of 0 beside a softmax's ce_weight.
     */
    LOSS_REFUSE_MISTAKES = 512,
    LOSS_HAS_DISPERSION = 1024,
    LOSS_HAS_MARGIN = 2048
} loss_flag;

/* An option that does not apply to the loss is refused, never ignored. */
typedef struct loss_options {
    uint32_t size;
    uint32_t flags;    /* loss_flag bits */
    int32_t reduction; /* a loss_reduction */
    int32_t reserved;

    loss_parallel_for parallel_for; /* NULL: the calling thread does all the work */
    void *parallel_context;

    /* A term whose weight is 0 is exactly 0, as are its derivatives, and its data is not checked.
     * Weights may be negative unless a mean has to find its divisor from them. A mean does not
     * depend on their scale, even one that the arithmetic's type cannot hold. */

    /* Per row. Per element if strided with stride[1] != 0, for a loss with a term per element and
     * a dense target. */
    loss_input sample_weight;
    /* Per class; not for KL. In the divisor of a loss with a term per row, a row counts
     * sum(w t) / sum(t) times (once if sum(t) = 0). */
    loss_input class_weight;
    int64_t ignore_label;  /* rows with this label have weight 0; default: none */
    double divisor;        /* positive: a mean divides by this instead */
    double gradient_scale; /* multiplies the derivatives only; default 1. NaN and inf spread */

    /* Cross-entropies and NLL, in [0, 1]: t becomes (1 - s) t + s / K. K is 2 for the binary one,
     * and otherwise counts the classes whose logit or log-probability is not -inf. */
    double label_smoothing;

    /* Binary cross-entropy: multiplies the t log h term; finite and >= 0; default 1. */
    double pos_weight;
    loss_input pos_weights; /* instead, per class; if strided, all three strides count */

    /* Cross-entropies on given probabilities. By default a probability is floored at the smallest
     * normal number, and weighted derivatives saturate at the largest finite one. */
    double log_floor;         /* negative: the least value of a logarithm (PyTorch: -100) */
    double denominator_floor; /* positive: the least value of h (1 - h), or for the categorical one
                                 of h, where a derivative divides by it (PyTorch: 1e-12) */

    /* Softmax cross-entropy sees the logits u = softcap tanh(z / softcap) / temperature. */
    double softcap; /* positive; default: none. -inf stays masked */
    /* Positive; default 1. Also for the entropy, and for the divergences between logits. */
    double temperature;
    double z_loss; /* >= 0: adds z_loss logsumexp(u)^2 to a row's term, before its sample weight */

    double delta;      /* Huber: positive, up to +inf; default 1 */
    double level;      /* quantile: in [0, 1]; default 0.5 */
    loss_input levels; /* instead, per class; if strided, all three strides count */
    double power;      /* Tweedie's p: finite; default 1.5 */
    double gamma;      /* focal: >= 0; default 2 */
    double alpha;      /* focal: in [0, 1]; default: none */
    double dispersion; /* negative binomial: >= 0; default 1. The variance is mean + a mean^2 */
    double beta;       /* Jensen-Shannon: the teacher's share, between 0 and 1; default 0.5 */
    double margin;     /* multi-margin: of any sign; default 1 */

    /* Softmax cross-entropy, per row: adds this times the softmax's entropy to the row's term,
     * after its sample weight. An ignored row has none. Not with a Hessian, nor for shards. */
    loss_input entropy_weight;
} loss_options;

/* ---- The common cases ------------------------------------------------------------------------ */

/* Forwards to loss_evaluate for contiguous row-major data. `value`, `gradient` and `options` may
 * each be NULL, and `gradient` may be the prediction itself. Each of `n` elements is a row. */

/* Mean squared error. */
LOSS_API loss_status loss_mse_f32(size_t n, const float *prediction, const float *target,
                                  double *value, float *gradient, const loss_options *options);
LOSS_API loss_status loss_mse_f64(size_t n, const double *prediction, const double *target,
                                  double *value, double *gradient, const loss_options *options);

/* Binary cross-entropy on probabilities. */
LOSS_API loss_status loss_bce_f32(size_t n, const float *probability, const float *target,
                                  double *value, float *gradient, const loss_options *options);
LOSS_API loss_status loss_bce_f64(size_t n, const double *probability, const double *target,
                                  double *value, double *gradient, const loss_options *options);

/* Sigmoid and binary cross-entropy. */
LOSS_API loss_status loss_bce_logits_f32(size_t n, const float *logit, const float *target,
                                         double *value, float *gradient,
                                         const loss_options *options);
LOSS_API loss_status loss_bce_logits_f64(size_t n, const double *logit, const double *target,
                                         double *value, double *gradient,
                                         const loss_options *options);

/* Categorical cross-entropy on probabilities, with dense targets. */
LOSS_API loss_status loss_cce_f32(size_t rows, size_t classes, const float *probability,
                                  const float *target, double *value, float *gradient,
                                  const loss_options *options);
LOSS_API loss_status loss_cce_f64(size_t rows, size_t classes, const double *probability,
                                  const double *target, double *value, double *gradient,
                                  const loss_options *options);

/* Softmax and categorical cross-entropy, with labels. */
LOSS_API loss_status loss_softmax_ce_f32(size_t rows, size_t classes, const float *logit,
                                         const int64_t *label, double *value, float *gradient,
                                         const loss_options *options);
LOSS_API loss_status loss_softmax_ce_f64(size_t rows, size_t classes, const double *logit,
                                         const int64_t *label, double *value, double *gradient,
                                         const loss_options *options);

/* ---- The general call ------------------------------------------------------------------------ */

/* Every output is optional, and work that is not asked for is not done. An output may be exactly
 * the prediction, the target or the direction (same address, shape, type and strides). Any other
 * overlap with an output array is refused. */
typedef struct loss_job {
    uint32_t size;
    int32_t function;   /* a loss_function */
    int32_t activation; /* a loss_activation */
    int32_t reserved;

    size_t outer;   /* 0 for an empty batch, whose arrays may be NULL */
    size_t classes; /* from 1 to 2^31 - 1 for labels, and otherwise at least 1 */
    size_t inner;   /* default 1 */

    loss_input prediction; /* z, per element; its type must be given */
    loss_input target;     /* per element, or: */
    loss_input label;      /* per row, in [0, classes): a one-hot target. Not for KL */
    loss_input direction;  /* per element: see `hessian` */

    double *value;        /* the reduced loss */
    double *sum;          /* the sum of the weighted terms */
    double *total_weight; /* what a mean divides by unless given a divisor. Parts of a batch merge
                             as sum(sum) / sum(total_weight) */
    loss_output terms; /* weighted, not divided; per element or per row, as the function has them */
    loss_output gradient; /* of `value` by z, per element */
    loss_output hessian;  /* per element: the Hessian's diagonal or, if `direction` is given, the
                             whole Hessian times that */

    /* Softmax cross-entropy only, per row, ignored rows included. */
    loss_output log_sum_exp; /* of the capped and tempered logits */
    loss_output arg_max;     /* the first class with the largest logit; an integer type */

    int64_t accumulate; /* nonzero: add to the gradient and the Hessian instead of overwriting */

    loss_output entropy;         /* of the softmax, like log_sum_exp; not for shards. A divergence
                                    between logits gives the student's */
    loss_output target_gradient; /* of `value` by a teacher's logits, per element; a gradient too,
                                    for `accumulate` */
} loss_job;

LOSS_API loss_status loss_evaluate(const loss_job *job, const loss_options *options);

/* ---- Activations ----------------------------------------------------------------------------- */

typedef struct loss_activation_job {
    uint32_t size;
    int32_t activation; /* LOSS_SIGMOID, LOSS_SOFTMAX or LOSS_LOG_SOFTMAX */

    size_t outer, classes, inner; /* as in loss_job */

    loss_input logit;    /* z, per element; its type must be given */
    loss_input upstream; /* optional, per element: a gradient by the activation's output */
    loss_output output;  /* activation(z) or, given `upstream`, the gradient by z (the
                            vector-Jacobian product). May be exactly one of the inputs */
} loss_activation_job;

/* Of the options, only the threads apply. */
LOSS_API loss_status loss_activate(const loss_activation_job *job, const loss_options *options);

/* ---- A vocabulary split over several processes ----------------------------------------------- */

/* Softmax cross-entropy where each shard holds a range of every row's classes:
 *
 *     1. each shard calls loss_shard_scan;
 *     2. the host gathers all shards' statistics, one block after another (one all-gather);
 *     3. each shard calls loss_shard_finish, and gets the whole loss and its own derivatives.
 *
 * Both calls take the same job, shard and options. The job's `classes`, prediction, target and
 * derivatives are the shard's own. Labels, class weights, smoothing and arg_max refer to the whole
 * vocabulary. The job has no direction. */
typedef struct loss_shard {
    uint32_t size;
    uint32_t reserved;
    size_t first_class; /* where this shard's classes start in the vocabulary */
    size_t vocabulary;  /* the classes of all shards together */
} loss_shard;

/* A shard's block of statistics is this many doubles for each row. Their meaning is private. */
#define LOSS_SHARD_STATISTICS 12

/* Writes one block, and none of the job's outputs. */
LOSS_API loss_status loss_shard_scan(const loss_job *job, const loss_shard *shard,
                                     double *statistics, const loss_options *options);

/* Reads `shards` blocks that cover the vocabulary once between them, in the same order on every
 * shard. They need not be cut as the finishing shards are. */
LOSS_API loss_status loss_shard_finish(const loss_job *job, const loss_shard *shard, size_t shards,
                                       const double *statistics, const loss_options *options);

/* ---- Linear models --------------------------------------------------------------------------- */

/* C = alpha op(A) op(B) + beta C on row-major matrices, as cblas_sgemm and cblas_dgemm: C is m x n,
 * and op(A) m x k. With beta = 0, C is not read. */
typedef struct loss_gemm_job {
    uint32_t size;
    int32_t type; /* of A, B and C. It has 16 bits only if X has, and C is then LOSS_FLOAT32 */
    int32_t transpose_a, transpose_b;
    double alpha, beta;
    size_t m, n, k;
    const void *a, *b;
    void *c;
    size_t lda, ldb, ldc;
} loss_gemm_job;

/* Returns 0 on success. It is called on the calling thread only, and may use threads of its own. */
typedef int (*loss_gemm)(void *context, const loss_gemm_job *job);

/* A model is refused if one product with X, or its Hessian, takes more multiply-adds. */
#define LOSS_MOST_MULTIPLY_ADDS (UINT64_C(1) << 48)

/* The loss of z = X W' + bias + offset, and its derivatives by the model, in one pass over X.
 *
 * The scores are a batch of shape (rows, outputs, 1), to which the target and all options refer.
 * A strided matrix has element (i, j) at i * stride[0] + j * stride[1], and a strided vector over
 * outputs or features uses stride[1]. X may have any type, and is converted as it is read. Its type
 * or, if that is not floating, W's has the part of the prediction's: it decides the arithmetic, and
 * is the default of the other arrays. With a 16-bit X, scores and sums are in float, but a product
 * may round its operands to X's type. Every output is optional, and overlaps nothing. */
typedef struct loss_linear_job {
    uint32_t size;
    int32_t function;   /* a loss_function; 0 for predictions alone */
    int32_t activation; /* a loss_activation */
    int32_t accumulate; /* nonzero: add to the derivatives instead of overwriting */

    size_t rows, features, outputs;

    /* X is dense (rows x features) or, if row_start is given, CSR: x holds `nonzeros` contiguous
     * values and `column` their features, and row i has entries row_start[i] to row_start[i+1] - 1.
     * Columns may be unsorted and may repeat. If x.data is NULL, every entry is 1. */
    size_t nonzeros;
    loss_input x, row_start, column;

    loss_input weight; /* W: outputs x features */
    loss_input bias;   /* optional, per output */
    loss_input offset; /* optional, rows x outputs: added to the scores (a log exposure) */
    loss_input target, label;
    double l2; /* >= 0: adds l2 |W|^2 / 2 to `value`, after the reduction; spares the bias */

    double *value, *sum, *total_weight; /* as in loss_job; `sum` has no penalty */
    loss_output terms;
    loss_output prediction; /* activation(z), capped and tempered as in the loss: rows x outputs */
    loss_output weight_gradient; /* outputs x features */
    loss_output bias_gradient;   /* per output */
    loss_output x_gradient;      /* rows x features, dense */

    /* The Hessian by (W, bias), penalty included, times a direction. An absent part is zero. */
    loss_input weight_direction, bias_direction;
    loss_output weight_product, bias_product;

    loss_gemm gemm; /* optional: used where it is likely to be faster, as for many outputs */
    void *gemm_context;
    void *scratch; /* optional: with it, the call allocates no more than loss_evaluate would */
    size_t scratch_size; /* in bytes; at least what loss_linear_scratch_size gives */

    /* Instead of CSR, X may be CSC, with column_start and row, or COO, with row and column. */
    loss_input column_start, row;
    loss_input center; /* optional, per feature: subtracted from a dense X as it is read */

    /* The Hessian by (W, bias), penalty included, for a dense or CSR X. Its rows and columns are
     * W's elements, row after row, and then the bias, if there is one. */
    loss_output hessian;
    /* Its diagonal alone, shaped like the gradients. A column must not repeat in a row of CSR. */
    loss_output weight_diagonal, bias_diagonal;
    /* Rows x outputs, whose meaning is private. Give it back as known_curvature, in a job with the
     * same data, loss and options, to get products at that point without computing its scores.
     * Such a job has no other output. */
    loss_output curvature;
    loss_input known_curvature;

    /* As in loss_job. With any of them, ignored rows are scored too. */
    loss_output log_sum_exp, arg_max, entropy;

    /* Instead of a target, for a dense X and a loss whose target may be any number: a teacher's
     * head, whose scores teacher_x teacher_weight' + teacher_bias are the target. It has the
     * model's rows and outputs, and gets no gradient. The bias is optional. */
    size_t teacher_features;
    loss_input teacher_x, teacher_weight, teacher_bias;

    /* For many passes, X may be CSR and CSC at once, with the latter's values here. Derivatives by
     * W are then faster, and the scratch grows with the rows. */
    loss_input column_x;

    /* Rows x outputs: z itself, before any activation, cap or temperature. Ignored rows too. */
    loss_output scores;
} loss_linear_job;

LOSS_API loss_status loss_linear(const loss_linear_job *job, const loss_options *options);

/* The scratch memory that loss_linear needs for this job, which is bounded whatever the rows,
 * unless X has column_start or row. */
LOSS_API loss_status loss_linear_scratch_size(const loss_linear_job *job,
                                              const loss_options *options, size_t *bytes);

/* Each feature's weighted mean and variance (which divides by the total weight), in double and
 * accurate whatever its offset. A constant feature's variance is 0. NaN or infinity in a row that
 * has weight is LOSS_INVALID_DATA. Either output may be NULL, and is written only on success.
 *
 * Of the job, only X is read: rows, features, nonzeros, x, its indices, and center. Types default
 * as in loss_linear, and W's to LOSS_FLOAT64. Of the options, the threads and sample_weight apply.
 * With a total weight of 0, all results are 0. */
LOSS_API loss_status loss_linear_moments(const loss_linear_job *job, double *mean, double *variance,
                                         const loss_options *options);

/* ---- Connectionist temporal classification --------------------------------------------------- */

/* A sequence whose frames times (labels + 32) is larger is refused. For a gradient, each thread
 * needs up to six values of scratch for each such cell of the largest sequence. */
#define LOSS_CTC_MOST_CELLS (UINT64_C(1) << 27)

/* A term per sequence: -log of the probability of all paths through its frames that spell its
 * labels once repeats are merged and blanks dropped. With no such path it is +inf, and its gradient
 * 0. LOSS_MEAN first divides each term by its labels (1 if it has none); LOSS_BATCH_MEAN does not.
 *
 * Of the options, the threads, reduction, divisor, gradient_scale and sample_weight apply. Every
 * output is optional, and overlaps nothing. */
typedef struct loss_ctc_job {
    uint32_t size;
    int32_t activation;    /* LOSS_IDENTITY for log-probabilities, or LOSS_SOFTMAX for logits */
    int32_t blank;         /* its class */
    int32_t zero_infinity; /* nonzero: a sequence without a path has a term of 0 */

    size_t frames, sequences, classes;

    /* frames x sequences x classes, and if strided with the strides in that order. Batch-major
     * data has the strides (classes, frames * classes, 1). Its type must be given. */
    loss_input prediction;
    loss_input frame_count; /* per sequence; default: `frames`. Later frames are not read */

    /* The labels are a matrix of sequences x `labels`, whose rows are padded with anything, or if
     * `concatenated` is nonzero a vector of `labels` in all. None is the blank. */
    size_t labels;
    int32_t concatenated;
    int32_t reserved;
    loss_input label;
    loss_input label_count; /* per sequence; default for a matrix: `labels` */

    double *value, *sum, *total_weight; /* as in loss_job */
    loss_output terms;                  /* per sequence */
    loss_output gradient; /* by the prediction as it was given, and shaped like it; 0 in padding */
} loss_ctc_job;

LOSS_API loss_status loss_ctc(const loss_ctc_job *job, const loss_options *options);

/* ---- Dice and Tversky ------------------------------------------------------------------------ */

/* With p = activation(z) and t the target, each class has three sums over the batch, and a term:
 *
 *     I = sum p t,   FP = sum p (1 - t),   FN = sum (1 - p) t,   E = alpha FP + beta FN,
 *     term = E / (I + E + smooth / 2), or 0 if that is 0 / 0.
 *
 * With `squared`, E is alpha sum (p - t)^2, so that Dice's term is
 * 1 - (2 I + smooth) / (sum p^2 + sum t^2 + smooth). It is 0 at p = t, for a soft target too.
 *
 * The value is the mean of the terms, plus ce_weight times the mean cross-entropy.
 *
 * Of the options, the threads and gradient_scale apply, class_weight, which weighs both means, and
 * ignore_label. A dense target that equals ignore_label leaves out its element, or under softmax
 * its row. Every output is optional, and overlaps nothing. */
typedef struct loss_dice_job {
    uint32_t size;
    int32_t activation;  /* LOSS_SOFTMAX, LOSS_SIGMOID, or LOSS_IDENTITY for z in [0, 1] */
    int32_t per_sample;  /* nonzero: each index of `outer` has sums and terms of its own */
    int32_t skip_absent; /* nonzero: the mean leaves out the terms whose sum of t is 0 */

    size_t outer, classes, inner; /* as in loss_job; at most 2^24 classes */

    loss_input prediction; /* z, per element; its type must be given */
    loss_input target;     /* per element, in [0, 1], or: */
    loss_input label;      /* per row, in [0, classes) */

    double smooth;      /* >= 0 */
    double alpha, beta; /* >= 0; if both are 0, they are Dice's 1/2 and 1/2 */
    double ce_weight;   /* >= 0; categorical under softmax, binary under sigmoid */

    double *value;
    double *terms;        /* unweighted: one per class, or with per_sample outer x classes */
    loss_output gradient; /* of `value` by z, per element */

    /* Nonzero: the mean of the terms leaves out class 0, which stays in the softmax and the
     * cross-entropy. In Python this is include_background=False. */
    int32_t exclude_background;
    int32_t squared; /* nonzero: see above; alpha and beta must be equal */
} loss_dice_job;

LOSS_API loss_status loss_dice(const loss_dice_job *job, const loss_options *options);

/* A batch that is split over several processes, each of which has all classes:
 *
 *     1. each calls loss_dice_scan, which writes none of the job's outputs;
 *     2. the host adds all their statistics, item by item (one all-reduce);
 *     3. each calls loss_dice_finish, and gets the whole batch's loss and its own part's gradient.
 *
 * Both calls take the same job and options. With per_sample, a sample must not be split. The
 * statistics are this many doubles for each class, and their meaning is private. */
#define LOSS_DICE_STATISTICS 8

LOSS_API loss_status loss_dice_scan(const loss_dice_job *job, double *statistics,
                                    const loss_options *options);
LOSS_API loss_status loss_dice_finish(const loss_dice_job *job, const double *statistics,
                                      const loss_options *options);

/* ---- Losses of several predictions ----------------------------------------------------------- */

/* These jobs have loss_job's shape and totals, and a gradient by each prediction. The first array's
 * type must be given, and decides the arithmetic. Of the options, the threads, reduction, divisor,
 * gradient_scale and sample_weight apply. Every output is optional, and overlaps nothing. */

/* A term per element: (log v + (mean - target)^2 / v) / 2, with v = max(variance, variance_floor).
 * The gradient by the variance is that by v, so it can lift a variance off the floor. */
typedef struct loss_gaussian_job {
    uint32_t size;
    int32_t full; /* nonzero: adds the constant log(2 pi) / 2 */

    size_t outer, classes, inner;
    loss_input mean, target, variance; /* per element; a stride of 0 shares a variance */
    double variance_floor;             /* >= 0. A variance is positive or, given a floor, >= 0 */

    double *value, *sum, *total_weight;
    loss_output terms, mean_gradient, target_gradient, variance_gradient; /* per element */
} loss_gaussian_job;

LOSS_API loss_status loss_gaussian_nll(const loss_gaussian_job *job, const loss_options *options);

/* A term per row, with c the cosine of the angle between two rows: 1 - c if the target is 1, and
 * max(0, c - margin) if it is -1. With a row of zeros, c and both gradients are 0. */
typedef struct loss_cosine_job {
    uint32_t size;
    int32_t reserved;

    size_t outer, classes, inner; /* `classes` is the length of a vector */
    loss_input first, second;     /* per element */
    loss_input target;            /* per row: 1 or -1; default 1 */
    double margin;                /* finite */

    double *value, *sum, *total_weight;
    loss_output terms;                           /* per row */
    loss_output first_gradient, second_gradient; /* per element */
} loss_cosine_job;

LOSS_API loss_status loss_cosine_embedding(const loss_cosine_job *job, const loss_options *options);

/* A term per row: max(0, d(anchor, positive) - d(anchor, negative) + margin), where d(x, y) is the
 * p-norm of x - y + eps. A distance of 0 has a gradient of 0. */
typedef struct loss_triplet_job {
    uint32_t size;
    int32_t swap; /* nonzero: d(positive, negative) serves where it is the smaller */

    size_t outer, classes, inner;          /* `classes` is the length of a vector */
    loss_input anchor, positive, negative; /* per element */
    double margin;                         /* >= 0 */
    double p;                              /* positive, up to +inf; default 2 */
    double eps;                            /* finite (PyTorch: 1e-6) */

    double *value, *sum, *total_weight;
    loss_output terms;                                                 /* per row */
    loss_output anchor_gradient, positive_gradient, negative_gradient; /* per element */
} loss_triplet_job;

LOSS_API loss_status loss_triplet_margin(const loss_triplet_job *job, const loss_options *options);

/* ---- Structural similarity ------------------------------------------------------------------- */

#define LOSS_SSIM_MOST_WINDOW 63

/* A term per sample: 1 - SSIM, as a mean over its channels and every position where a Gaussian
 * window fits whole. Of the options it takes reduction, divisor, sample_weight and gradient_scale.
 *
 * An image's three strides are those of the samples, the channels and the pixels, which follow one
 * another row by row, so a crop must be copied. Without strides it is (samples, channels, [depth,]
 * height, width). With the channels last they are {height * width * channels, 1, channels}. */
typedef struct loss_ssim_job {
    uint32_t size;
    int32_t window;     /* its side: odd, from 3 to LOSS_SSIM_MOST_WINDOW; default 11 */
    int32_t multiscale; /* nonzero: 1 - MS-SSIM, over five scales */
    int32_t reserved;

    size_t samples, channels;
    size_t depth, height, width; /* depth is 0 for images */
    loss_input prediction, target;
    double data_range; /* required: the largest possible value less the smallest */
    double sigma;      /* of the window; default 1.5 */
    double k1, k2;     /* C = (k data_range)^2; defaults 0.01 and 0.03 */

    double *value, *sum, *total_weight;
    loss_output terms;                     /* per sample */
    loss_output gradient, target_gradient; /* as the images */
} loss_ssim_job;

LOSS_API loss_status loss_ssim(const loss_ssim_job *job, const loss_options *options);

#ifdef __cplusplus
}
#endif

#endif
