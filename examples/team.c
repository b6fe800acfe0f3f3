/* An operator of a framework whose threads each enter it with (index, count), as ggml's do. They
 * share the work through a team, and any number of them gives the same bits. */
#include <loss.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 512, CLASSES = 1000, MOST_THREADS = 4 };

/* ---- The operator: the backward pass of a cross-entropy -------------------------------------- */

typedef struct node {
    const float *logit;
    const int64_t *label;
    float upstream;  /* the gradient by the loss */
    float *gradient; /* by the logits, to which other nodes add too */
    loss_pool *team;
} node;

static loss_status add_gradient(void *context)
{
    const node *n = context;
    loss_options options = LOSS_INIT(loss_options);
    options.parallel_for = loss_pool_parallel_for;
    options.parallel_context = n->team;
    options.flags = LOSS_HAS_GRADIENT_SCALE; /* since it may be 0 */
    options.gradient_scale = n->upstream;
    const loss_job job = {.size = sizeof job,
                          .function = LOSS_CATEGORICAL_CROSS_ENTROPY,
                          .activation = LOSS_SOFTMAX,
                          .outer = ROWS,
                          .classes = CLASSES,
                          .prediction = {.data = n->logit, .type = LOSS_FLOAT32},
                          .label.data = n->label,
                          .gradient.data = n->gradient,
                          .accumulate = 1};
    return loss_evaluate(&job, &options);
}

/* Every thread of the framework calls this. */
static void backward(node *n, size_t index, size_t count)
{
    if (loss_team_run(n->team, index, count, add_gradient, n) != LOSS_OK && index == 0)
        fprintf(stderr, "%s\n", loss_last_error());
}

/* ---- The framework --------------------------------------------------------------------------- */

typedef struct worker {
    node *node;
    size_t index, count;
    pthread_t thread;
} worker;

static void *enter(void *context)
{
    worker *w = context;
    backward(w->node, w->index, w->count);
    return NULL;
}

static void compute(node *n, size_t count)
{
    worker workers[MOST_THREADS];
    for (size_t i = 0; i < count; i++) {
        workers[i] = (worker){.node = n, .index = i, .count = count};
        if (pthread_create(&workers[i].thread, NULL, enter, &workers[i]) != 0)
            exit(EXIT_FAILURE);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

int main(void)
{
    static float logit[ROWS * CLASSES], gradient[MOST_THREADS][ROWS * CLASSES];
    static int64_t label[ROWS];
    for (size_t i = 0; i < (size_t)ROWS * CLASSES; i++)
        logit[i] = (float)(i * 7919 % 1009) / 100;
    for (size_t i = 0; i < ROWS; i++)
        label[i] = (int64_t)(i * 31 % CLASSES);

    node n = {.logit = logit, .label = label, .upstream = 2};
    if (loss_team_create(MOST_THREADS, &n.team) != LOSS_OK)
        return EXIT_FAILURE;
    size_t different = 0;
    for (size_t count = 1; count <= MOST_THREADS; count++) {
        n.gradient = gradient[count - 1];
        compute(&n, count);
        for (size_t i = 0; i < (size_t)ROWS * CLASSES; i++)
            different += n.gradient[i] != gradient[0][i];
        printf("%zu threads: the first gradient is %.9g\n", count, n.gradient[0]);
    }
    loss_pool_destroy(n.team);
    printf("%zu elements differ\n", different);
    return different == 0 && gradient[0][0] < 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
