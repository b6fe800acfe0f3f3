/* loss-cores [WORD]: the speed-up that each large job's structure allows on 16 and 64 cores, as a
 * Markdown table. A word picks the jobs whose names have it. */
#include <malloc.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

typedef enum job_kind { ELEMENTWISE, SOFTMAX, DICE, CTC, DENSE, CSR, CSR_AND_CSC, COO } job_kind;

typedef struct job_case {
    const char *name;
    job_kind kind;
    size_t shape[3];
    size_t entries; /* in a sparse row; or CTC's labels */
    bool has_hessian, is_head, in_bfloat16;
} job_case;

static const job_case cases[] = {
    {"elementwise: logistic", ELEMENTWISE, {4096, 4096, 1}},
    {"softmax", SOFTMAX, {1024, 32000, 1}},
    {"Dice", DICE, {16, 8, 65536}},
    {"CTC", CTC, {400, 128, 64}, 80},
    {"dense, tall", DENSE, {1000000, 100, 1}},
    {"dense, tall", DENSE, {4000000, 7, 1}},
    {"dense, tall", DENSE, {60000, 784, 10}},
    {"dense, tall", DENSE, {50000, 512, 100}},
    {"dense, with the Hessian", DENSE, {200000, 100, 1}, .has_hessian = true},
    {"dense, with the Hessian", DENSE, {50000, 300, 1}, .has_hessian = true},
    {"dense, with the Hessian", DENSE, {20000, 64, 10}, .has_hessian = true},
    {"dense, with the Hessian", DENSE, {8000, 1500, 1}, .has_hessian = true},
    {"head", DENSE, {512, 768, 50257}, .is_head = true},
    {"head, bfloat16", DENSE, {1024, 768, 50257}, .is_head = true, .in_bfloat16 = true},
    {"head, bfloat16", DENSE, {1, 768, 50257}, .is_head = true, .in_bfloat16 = true},
    {"sparse: CSR", CSR, {200000, 47236, 1}, 74},
    {"sparse: CSR", CSR, {100000, 100000, 24}, 91},
    {"sparse: CSR and CSC", CSR_AND_CSC, {100000, 100000, 24}, 91},
    {"sparse: unsorted COO", COO, {200000, 47236, 1}, 74},
};

/* ---- Data, which lives until its job has been timed ---- */

static void *blocks[16];
static size_t block_count;

static void *take(size_t count, size_t size)
{
    return blocks[block_count++] = allocate(count, size);
}

static double uniform(void)
{
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (double)(state >> 11) * 0x1p-53;
}

static loss_input numbers(size_t count, double scale, bool in_bfloat16)
{
    void *data = take(count, in_bfloat16 ? sizeof(uint16_t) : sizeof(float));
    for (size_t i = 0; i < count; i++) {
        const union {
            float value;
            uint32_t bits;
        } x = {(float)(scale * (2 * uniform() - 1))};
        if (in_bfloat16)
            ((uint16_t *)data)[i] = (uint16_t)(x.bits >> 16);
        else
            ((float *)data)[i] = x.value;
    }
    return (loss_input){data, in_bfloat16 ? LOSS_BFLOAT16 : LOSS_FLOAT32};
}

static loss_input labels(size_t count, size_t classes)
{
    int32_t *data = take(count, sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = (int32_t)(uniform() * (double)classes);
    return (loss_input){data, LOSS_INT32};
}

static loss_input zeros_and_ones(size_t count)
{
    float *data = take(count, sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = uniform() < 0.5 ? 0 : 1;
    return (loss_input){data, LOSS_FLOAT32};
}

static loss_output result(size_t count) { return (loss_output){take(count, sizeof(float))}; }

/* Zipf's law, with the frequent columns anywhere. The multiplier is a prime. */
static int32_t word(size_t features)
{
    return (int32_t)((uint64_t)pow((double)features, uniform()) * 2654435761U % features);
}

static void add_columns(loss_linear_job *job, size_t entries)
{
    const int32_t *column = job->column.data;
    int32_t *start = take(job->features + 2, sizeof *start);
    int32_t *row = take(job->nonzeros, sizeof *row);
    float *values = take(job->nonzeros, sizeof *values);
    for (size_t i = 0; i < job->nonzeros; i++)
        start[column[i] + 2]++;
    for (size_t j = 2; j < job->features + 2; j++)
        start[j] += start[j - 1];
    for (size_t i = 0; i < job->nonzeros; i++) {
        const int32_t place = start[column[i] + 1]++;
        row[place] = (int32_t)(i / entries);
        values[place] = ((const float *)job->x.data)[i];
    }
    job->column_start = (loss_input){start, LOSS_INT32};
    job->row = (loss_input){row, LOSS_INT32};
    job->column_x.data = values;
}

/* A row has each word once. */
static void add_sparse_x(loss_linear_job *job, const job_case *c)
{
    job->nonzeros = job->rows * c->entries;
    job->x = numbers(job->nonzeros, 1, false);
    int32_t *start = take(job->rows + 1, sizeof *start);
    int32_t *column = take(job->nonzeros, sizeof *column);
    size_t *last_row = take(job->features, sizeof *last_row);
    for (size_t row = 1, i = 0; row <= job->rows; start[row++] = (int32_t)i)
        while (i < row * c->entries) {
            const int32_t j = column[i] = word(job->features);
            i += last_row[j] != row;
            last_row[j] = row;
        }
    job->column = (loss_input){column, LOSS_INT32};
    if (c->kind == COO)
        job->row = labels(job->nonzeros, job->rows);
    else
        job->row_start = (loss_input){start, LOSS_INT32};
    if (c->kind == CSR_AND_CSC)
        add_columns(job, c->entries);
}

/* ---- Jobs, each with its gradient ---- */

static double value;

static void report(const job_case *c, job_runner *run, void *job)
{
    const double measured = time_on_cores(run, job, 1).seconds;
    const estimate on_16 = time_on_cores(run, job, 16);
    const estimate on_64 = time_on_cores(run, job, 64);
    /* Noise in the measurement must not flatter the model. */
    const double alone = fmin(measured, fmin(on_16.work, on_64.work));
    printf("| %s | %zu × %zu × %zu | %.1f | %.1f%% | %zu | %.1f× | %.0f× |\n", c->name, c->shape[0],
           c->shape[1], c->shape[2], 1e3 * alone, 100 * on_16.serial / alone, on_16.loops,
           alone / on_16.seconds, alone / on_64.seconds);
    (void)fflush(stdout);
    while (block_count > 0)
        free(blocks[--block_count]);
}

static loss_status run_general(void *job, const loss_options *o) { return loss_evaluate(job, o); }
static loss_status run_dice(void *job, const loss_options *o) { return loss_dice(job, o); }
static loss_status run_ctc(void *job, const loss_options *o) { return loss_ctc(job, o); }
static loss_status run_linear(void *job, const loss_options *o) { return loss_linear(job, o); }

static void report_general(const job_case *c)
{
    const size_t count = c->shape[0] * c->shape[1];
    const bool softmax = c->kind == SOFTMAX;
    loss_job job = {.size = sizeof job,
                    .function =
                        softmax ? LOSS_CATEGORICAL_CROSS_ENTROPY : LOSS_BINARY_CROSS_ENTROPY,
                    .activation = softmax ? LOSS_SOFTMAX : LOSS_SIGMOID,
                    .outer = c->shape[0],
                    .classes = c->shape[1],
                    .prediction = numbers(count, 4, false),
                    .value = &value,
                    .gradient = result(count)};
    if (softmax)
        job.label = labels(job.outer, job.classes);
    else
        job.target = zeros_and_ones(count);
    report(c, run_general, &job);
}

static void report_dice(const job_case *c)
{
    const size_t count = c->shape[0] * c->shape[1] * c->shape[2];
    report(c, run_dice,
           &(loss_dice_job){.size = sizeof(loss_dice_job),
                            .activation = LOSS_SOFTMAX,
                            .outer = c->shape[0],
                            .classes = c->shape[1],
                            .inner = c->shape[2],
                            .prediction = numbers(count, 4, false),
                            .label = labels(count / c->shape[1], c->shape[1]),
                            .value = &value,
                            .gradient = result(count)});
}

static void report_ctc(const job_case *c)
{
    const size_t count = c->shape[0] * c->shape[1] * c->shape[2];
    report(c, run_ctc,
           &(loss_ctc_job){.size = sizeof(loss_ctc_job),
                           .activation = LOSS_SOFTMAX,
                           .blank = (int32_t)c->shape[2] - 1,
                           .frames = c->shape[0],
                           .sequences = c->shape[1],
                           .classes = c->shape[2],
                           .prediction = numbers(count, 4, false),
                           .labels = c->entries,
                           .label = labels(c->shape[1] * c->entries, c->shape[2] - 1),
                           .value = &value,
                           .gradient = result(count)});
}

static void report_linear(const job_case *c)
{
    const size_t rows = c->shape[0], features = c->shape[1], outputs = c->shape[2];
    const size_t parameters = outputs * (features + 1);
    const bool softmax = outputs > 1;
    loss_linear_job job = {.size = sizeof job,
                           .function =
                               softmax ? LOSS_CATEGORICAL_CROSS_ENTROPY : LOSS_BINARY_CROSS_ENTROPY,
                           .activation = softmax ? LOSS_SOFTMAX : LOSS_SIGMOID,
                           .rows = rows,
                           .features = features,
                           .outputs = outputs,
                           .weight = numbers(outputs * features, 0.1, c->in_bfloat16),
                           .value = &value,
                           .weight_gradient = result(outputs * features)};
    if (c->kind == DENSE) {
        job.x = numbers(rows * features, 1, c->in_bfloat16);
    } else { /* W is feature-major, as the manual advises */
        add_sparse_x(&job, c);
        job.weight = (loss_input){job.weight.data, 0, 1, {1, (ptrdiff_t)outputs}};
        job.weight_gradient =
            (loss_output){job.weight_gradient.data, 0, 1, {1, (ptrdiff_t)outputs}};
    }
    if (softmax)
        job.label = labels(rows, outputs);
    else
        job.target = zeros_and_ones(rows);
    if (c->is_head) {
        job.x_gradient = result(rows * features);
    } else {
        job.bias = numbers(outputs, 0.1, false);
        job.bias_gradient = result(outputs);
    }
    if (c->has_hessian)
        job.hessian = result(parameters * parameters);
    report(c, run_linear, &job);
}

int main(int argc, char **argv)
{
#ifdef M_MMAP_MAX /* as in bench/peers, glibc keeps its pages and nobody pays for faults */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
#endif
    puts("| job | shape | ms on one core | serial | loops | 16 cores | 64 cores |");
    puts("|---|---|---|---|---|---|---|");
    for (const job_case *c = cases; c < cases + sizeof cases / sizeof *cases; c++)
        if (argc < 2 || strstr(c->name, argv[1]))
            (c->kind >= DENSE  ? report_linear
             : c->kind == CTC  ? report_ctc
             : c->kind == DICE ? report_dice
                               : report_general)(c);
    return 0;
}
