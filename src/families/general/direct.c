#include "families/general/direct.h"

#include "core/routes.h"
#include "engine/values.h"
#include "families/general/planner.h"
#include "kernels/pointwise/table.h"
#include "runtime/chunks.h"
#include "runtime/cpu.h"

#define INLINE static inline __attribute__((always_inline))

INLINE span span_of(const void *data, size_t bytes)
{
    return (span){(uintptr_t)data, (uintptr_t)data + bytes};
}

INLINE bool is_small_and_apart(const plain_job *job)
{
    const size_t most = 2 * CHUNK_ELEMENTS - 1; /* which the general path does not cut either */
    if (!job->prediction || job->rows - 1 >= most || job->classes - 1 >= most ||
        job->rows * job->classes > most)
        return false;
    const size_t bytes = job->rows * job->classes * loss_type_size(job->type);
    const span output = span_of(job->output, job->output ? bytes : 0);
    return !spans_meet(output, span_of(job->prediction, bytes)) &&
           !spans_meet(output, job->label ? span_of(job->label, job->rows * sizeof(int64_t))
                                          : span_of(job->second, bytes));
}

/* Plans all but the views, given the roles of the job's second input and of its output. */
INLINE bool start_plan(const plain_job *job, role second, role output, const loss_options *options,
                       plan *p)
{
    const loss_entry *loss = loss_find(job->function, job->activation);
    if (!route_is_wanted(ROUTE_DIRECT, true) || !loss || !is_small_and_apart(job) ||
        options->flags & LOSS_DOUBLE_ARITHMETIC ||
        (job->classes == 1 && job->activation >= LOSS_SOFTMAX) ||
        loss_plan_options(loss, options, p) != LOSS_OK || p->options & SURVEYED_OPTIONS)
        return false;
    batch *b = &p->batch;
    b->rows = job->rows;
    b->classes = b->vocabulary = job->classes;
    b->inner = 1;
    b->first_class = b->in_place = b->leader = 0;
    b->checks_first = b->streams = false;
    b->outputs = ROLE_BIT(output);
    b->roles = ROLE_BIT(PREDICTION) | (job->second ? ROLE_BIT(second) : 0) |
               (job->label ? ROLE_BIT(LABEL) : 0) | (job->output ? ROLE_BIT(output) : 0);
    p->kernels = loss_kernels(job->type);
    p->reduction.wants_sum = job->totals.value || job->totals.sum;
    count_terms(p);
    return p->reduction.wants_sum || job->output;
}

INLINE void plan_views(const plain_job *job, role second, role output, batch *b)
{
    const size_t size = loss_type_size(job->type);
    const size_t row_stride = job->rows > 1 ? job->classes * size : 0;
    const size_t class_stride = job->classes > 1 ? size : 0;
    b->array[PREDICTION] = matrix_at((void *)job->prediction, row_stride, class_stride, job->type);
    b->array[second] = matrix_at((void *)job->second, row_stride, class_stride, job->type);
    b->array[output] = matrix_at(job->output, row_stride, class_stride, job->type);
    b->array[LABEL] = matrix_at((void *)job->label, sizeof(int64_t), 0, LOSS_INT64);
}

bool loss_evaluate_plain(const plain_job *job, const loss_options *options)
{
    plan p;
    p.description = &loss_job_description;
    if (job->function == LOSS_NO_FUNCTION || !start_plan(job, TARGET, GRADIENT, options, &p) ||
        check_target(&p) != LOSS_OK || loss_choose_family(options, &p) != LOSS_OK)
        return false;
    if (p.family != &loss_pointwise_family) {
        plan_views(job, TARGET, GRADIENT, &p.batch);
        return loss_complete(&p, job->totals) == LOSS_OK && route_was_taken(ROUTE_DIRECT);
    }
    const uint64_t mode = loss_cpu_enter_kernel_mode();
    const outcome result = p.kernels->pointwise->evaluate_runs(
        &p, job->prediction, job->second, job->output, job->rows * job->classes);
    loss_cpu_restore_mode(mode);
    if (!result.bad_data)
        loss_report(&p, result.sum, job->totals);
    return !result.bad_data && route_was_taken(ROUTE_DIRECT);
}

/* Whether an array is absent, or row-major and of a type. */
INLINE bool is_plain(const loss_input *array, int type, size_t classes)
{
    const ptrdiff_t *stride = array->stride;
    return !array->data ||
           ((array->type == LOSS_DEFAULT_TYPE || array->type == type) &&
            (array->strided ? stride[0] == (ptrdiff_t)classes && (classes == 1 || stride[1] == 1)
                            : !(stride[0] | stride[1] | stride[2])));
}

INLINE bool are_plain(const loss_input *prediction, const loss_input *second,
                      const loss_output *output, size_t classes)
{
    const int type = prediction->type;
    const loss_input same = as_input(output);
    return (type == LOSS_FLOAT32 || type == LOSS_FLOAT64) && is_plain(prediction, type, classes) &&
           is_plain(second, type, classes) && is_plain(&same, type, classes);
}

bool loss_evaluate_if_plain(const loss_job *job, const loss_options *options)
{
    if (job->inner > 1 || job->reserved || job->accumulate || job->direction.data ||
        job->terms.data || job->hessian.data || job->log_sum_exp.data || job->arg_max.data ||
        job->entropy.data || job->target_gradient.data ||
        !are_plain(&job->prediction, &job->target, &job->gradient, job->classes) ||
        !is_plain(&job->label, LOSS_INT64, 1))
        return false;
    return loss_evaluate_plain(&(plain_job){job->function, job->activation, job->prediction.type,
                                            job->outer, job->classes, job->prediction.data,
                                            job->target.data, job->label.data, job->gradient.data,
                                            TOTALS_OF(job)},
                               options);
}

bool loss_activate_if_plain(const loss_activation_job *job, const loss_options *options)
{
    const plain_job plain = {LOSS_NO_FUNCTION, job->activation, job->logit.type,    job->outer,
                             job->classes,     job->logit.data, job->upstream.data, NULL,
                             job->output.data};
    const role output = job->upstream.data ? GRADIENT : ACTIVATION;
    plan p;
    if (job->inner > 1 || !are_plain(&job->logit, &job->upstream, &job->output, job->classes) ||
        !start_plan(&plain, UPSTREAM, output, options, &p))
        return false;
    plan_views(&plain, UPSTREAM, output, &p.batch);
    return loss_family_of(&p)->run(&p, &(outcome){0}) == LOSS_OK && route_was_taken(ROUTE_DIRECT);
}
