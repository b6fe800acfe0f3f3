/* A language model's head, with OpenBLAS lending its matrix product. The call never holds all the
 * logits, and without the callback it gives the same result through its own kernels. */
#include <cblas.h>
#include <loss.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 256, FEATURES = 128, VOCABULARY = 5003 };

typedef struct result {
    double loss;
    float weight_gradient[VOCABULARY * FEATURES], x_gradient[TOKENS * FEATURES];
} result;

static float x[TOKENS * FEATURES], weight[VOCABULARY * FEATURES];
static int64_t label[TOKENS];

/* The whole adapter. Its context here is a counter of calls. */
static int cblas_gemm(void *calls, const loss_gemm_job *g)
{
    const enum CBLAS_TRANSPOSE a = g->transpose_a ? CblasTrans : CblasNoTrans;
    const enum CBLAS_TRANSPOSE b = g->transpose_b ? CblasTrans : CblasNoTrans;
    if (g->type == LOSS_FLOAT32)
        cblas_sgemm(CblasRowMajor, a, b, g->m, g->n, g->k, g->alpha, g->a, g->lda, g->b, g->ldb,
                    g->beta, g->c, g->ldc);
    else
        cblas_dgemm(CblasRowMajor, a, b, g->m, g->n, g->k, g->alpha, g->a, g->lda, g->b, g->ldb,
                    g->beta, g->c, g->ldc);
    ++*(int *)calls;
    return 0;
}

static void run_head(loss_gemm gemm, void *gemm_context, result *out)
{
    const loss_linear_job job = {
        .size = sizeof job,
        .function = LOSS_CATEGORICAL_CROSS_ENTROPY,
        .activation = LOSS_SOFTMAX,
        .rows = TOKENS,
        .features = FEATURES,
        .outputs = VOCABULARY,
        .x = {.data = x, .type = LOSS_FLOAT32},
        .weight.data = weight,
        .label.data = label,
        .value = &out->loss,
        .weight_gradient.data = out->weight_gradient,
        .x_gradient.data = out->x_gradient,
        .gemm = gemm,
        .gemm_context = gemm_context,
    };
    if (loss_linear(&job, NULL) != LOSS_OK) {
        fprintf(stderr, "loss_linear: %s\n", loss_last_error());
        exit(EXIT_FAILURE);
    }
}

/* |a - b| / |b| in the Euclidean norm. */
static double relative_distance(size_t n, const float *a, const float *b)
{
    double difference = 0, size = 0;
    for (size_t i = 0; i < n; i++) {
        difference += pow(a[i] - b[i], 2);
        size += pow(b[i], 2);
    }
    return sqrt(difference / size);
}

int main(void)
{
    for (int i = 0; i < TOKENS * FEATURES; i++)
        x[i] = sin((double)i * i);
    for (int i = 0; i < VOCABULARY * FEATURES; i++)
        weight[i] = cos((double)i * i) / 4;
    for (int i = 0; i < TOKENS; i++)
        label[i] = i * 389 % VOCABULARY;

    static result lent, own;
    int calls = 0;
    run_head(cblas_gemm, &calls, &lent);
    run_head(NULL, NULL, &own);

    const double by_weight =
        relative_distance(VOCABULARY * FEATURES, lent.weight_gradient, own.weight_gradient);
    const double by_x = relative_distance(TOKENS * FEATURES, lent.x_gradient, own.x_gradient);
    printf("loss %.6f with %d OpenBLAS products, %.6f without\n", lent.loss, calls, own.loss);
    printf("the gradients differ by %.1e (W) and %.1e (X)\n", by_weight, by_x);
    const int same = fabs(lent.loss - own.loss) < 1e-5 && by_weight < 1e-5 && by_x < 1e-5;
    return calls > 0 && same ? EXIT_SUCCESS : EXIT_FAILURE;
}
