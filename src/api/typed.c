/* The common cases, as forwards to loss_evaluate. */
#include "engine/structs.h"
#include "families/general/direct.h"

typedef struct pair {
    loss_function function;
    loss_activation activation;
} pair;

static const pair mse = {LOSS_SQUARED_ERROR, LOSS_IDENTITY};
static const pair bce = {LOSS_BINARY_CROSS_ENTROPY, LOSS_IDENTITY};
static const pair bce_logits = {LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID};
static const pair cce = {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_IDENTITY};
static const pair softmax_ce = {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX};

/* `truth` is the labels for a softmax, and otherwise the target. */
static loss_status forward(pair loss, loss_type type, size_t rows, size_t classes,
                           const void *prediction, const void *truth, double *value, void *gradient,
                           const loss_options *options)
{
    loss_options spare;
    TRY(loss_read_options(&options, &spare));
    if (value && options->reduction == LOSS_NO_REDUCTION)
        return REFUSE("reduction", "is LOSS_NO_REDUCTION, but value is one number; loss_evaluate "
                                   "gives the terms");

    const bool labelled = loss.activation == LOSS_SOFTMAX;
    if (loss_evaluate_plain(&(plain_job){loss.function,
                                         loss.activation,
                                         type,
                                         rows,
                                         classes,
                                         prediction,
                                         labelled ? NULL : truth,
                                         labelled ? truth : NULL,
                                         gradient,
                                         {value}},
                            options))
        return LOSS_OK;

    /* A copy, since GCC clears a struct this large with a slow string instruction. */
    static const loss_job blank = LOSS_INIT(loss_job);
    loss_job job = blank;
    job.function = loss.function;
    job.activation = loss.activation;
    job.outer = rows;
    job.classes = classes;
    job.prediction.data = prediction;
    job.prediction.type = type;
    (labelled ? &job.label : &job.target)->data = truth;
    job.value = value;
    job.gradient.data = gradient;
    return loss_evaluate(&job, options);
}

loss_status loss_mse_f32(size_t n, const float *prediction, const float *target, double *value,
                         float *gradient, const loss_options *options)
{
    return forward(mse, LOSS_FLOAT32, n, 1, prediction, target, value, gradient, options);
}

loss_status loss_mse_f64(size_t n, const double *prediction, const double *target, double *value,
                         double *gradient, const loss_options *options)
{
    return forward(mse, LOSS_FLOAT64, n, 1, prediction, target, value, gradient, options);
}

loss_status loss_bce_f32(size_t n, const float *probability, const float *target, double *value,
                         float *gradient, const loss_options *options)
{
    return forward(bce, LOSS_FLOAT32, n, 1, probability, target, value, gradient, options);
}

loss_status loss_bce_f64(size_t n, const double *probability, const double *target, double *value,
                         double *gradient, const loss_options *options)
{
    return forward(bce, LOSS_FLOAT64, n, 1, probability, target, value, gradient, options);
}

loss_status loss_bce_logits_f32(size_t n, const float *logit, const float *target, double *value,
                                float *gradient, const loss_options *options)
{
    return forward(bce_logits, LOSS_FLOAT32, n, 1, logit, target, value, gradient, options);
}

loss_status loss_bce_logits_f64(size_t n, const double *logit, const double *target, double *value,
                                double *gradient, const loss_options *options)
{
    return forward(bce_logits, LOSS_FLOAT64, n, 1, logit, target, value, gradient, options);
}

loss_status loss_cce_f32(size_t rows, size_t classes, const float *probability, const float *target,
                         double *value, float *gradient, const loss_options *options)
{
    return forward(cce, LOSS_FLOAT32, rows, classes, probability, target, value, gradient, options);
}

loss_status loss_cce_f64(size_t rows, size_t classes, const double *probability,
                         const double *target, double *value, double *gradient,
                         const loss_options *options)
{
    return forward(cce, LOSS_FLOAT64, rows, classes, probability, target, value, gradient, options);
}

loss_status loss_softmax_ce_f32(size_t rows, size_t classes, const float *logit,
                                const int64_t *label, double *value, float *gradient,
                                const loss_options *options)
{
    return forward(softmax_ce, LOSS_FLOAT32, rows, classes, logit, label, value, gradient, options);
}

loss_status loss_softmax_ce_f64(size_t rows, size_t classes, const double *logit,
                                const int64_t *label, double *value, double *gradient,
                                const loss_options *options)
{
    return forward(softmax_ce, LOSS_FLOAT64, rows, classes, logit, label, value, gradient, options);
}
